"""Reads a paper's study file, and applies the user's changes to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from layerprobe.core.errors import LayerprobeError, check_choice, first_line, unknown_choice
from layerprobe.core.files import local_path
from layerprobe.core.textfile import read_toml
from layerprobe.datasets.catalogue import Task, select_tasks
from layerprobe.encoders.request import parse_options
from layerprobe.evaluation.protocols import Protocol, get_protocol
from layerprobe.metrics.ranking import RANKING_METRICS
from layerprobe.metrics.registry import known_metric
from layerprobe.metrics.regression import AGGREGATIONS, STS_METRICS


@dataclass(frozen=True)
class PaperEncoder:
    """An encoder as a paper uses it: its options, its weights and their sizes."""

    width: int = 0
    download_gb: float = 0
    prepared_gb: float = 0
    files: Sequence[str] = ()
    set: Mapping[str, object] = field(default_factory=dict)
    weights: str | None = None
    absent: str = ""
    """Why it cannot run, if that is known before it is opened."""


@dataclass(frozen=True)
class PaperRow:
    """One row of a paper's table: an encoder, with its layers and pooling."""

    title: str
    encoder: str
    layers: str
    pooling: str = "mean"


@dataclass(frozen=True)
class PaperTable:
    """One table of a paper: a named list of rows, scored on some tasks under one protocol."""

    name: str
    title: str
    protocol: str
    tasks: str
    rows: str = "systems"
    figure: bool = False


@dataclass(frozen=True)
class PaperSetting:
    """A setting that affects the scores, and whether the paper states it."""

    what: str
    pin: str = ""
    """The key that sets it: one of the study file's, or `ENCODER:KEY`. Empty if it is fixed."""
    value: str = ""
    stated: bool = False
    why: str = ""


@dataclass(frozen=True)
class PaperClaim:
    """A ranking that a paper states in prose, in a form that can be tested.

    It holds on a task if one of `systems` leads all but `top - 1` of its rivals by over `margin`.
    """

    says: str
    read_as: str
    """How those words are read, which the fields below must match."""
    table: str
    """The name of the study's table that has the scores."""
    tasks: str
    systems: Sequence[str]
    """Titles of that table's rows."""
    rivals: Sequence[str] = ()
    """Titles too. By default, all the other rows."""
    top: int = 1
    margin: float = 0
    at_least: int = 0
    """On how many of the tasks, or of a retrieval task's recalls, it must hold. By default, all."""


@dataclass(frozen=True)
class Paper:
    """A paper to reproduce. The fields up to `choices`, and `claims`, are its study file's keys."""

    title: str
    folds: int
    sts_aggregation: str
    data_download_gb: float
    encoders: Mapping[str, PaperEncoder]
    rows: Mapping[str, Sequence[PaperRow]]
    tables: Sequence[PaperTable]
    choices: Sequence[PaperSetting]
    path: Path
    claims: Sequence[PaperClaim] = ()
    only: str = "all"
    changed: Sequence[str] = ()
    """The `ENCODER:KEY` options that the command line changed."""

    def tasks(self, table: PaperTable) -> list[Task]:
        """Return those of a table's tasks that are to run."""
        return [task for task in select_tasks(table.tasks) if task in select_tasks(self.only)]

    def metrics(self, task: Task) -> list[str]:
        """Return the metrics that the paper's tables show for a task."""
        if task.metric in STS_METRICS:
            return [f"pearson_{self.sts_aggregation}"]
        if task.metric in RANKING_METRICS:
            return list(RANKING_METRICS)
        return [task.metric]

    def claim_metrics(self, task: Task) -> list[str]:
        """Return those of `metrics` in which more is better, which leaves out the median ranks."""
        return [name for name in self.metrics(task) if known_metric(name).bounds[1] == 100]

    def table(self, name: str) -> PaperTable:
        """Return the table of this name."""
        by_name = {table.name: table for table in self.tables}
        check_choice("table", name, by_name)
        return by_name[name]

    def claim_rows(self, claim: PaperClaim) -> tuple[list[PaperRow], list[PaperRow]]:
        """Return the rows that a claim is about, and their rivals."""
        by_title = {row.title: row for row in self.rows[self.table(claim.table).rows]}
        for title in [*claim.systems, *claim.rivals]:
            check_choice("row", title, by_title)
        rivals = claim.rivals or [title for title in by_title if title not in claim.systems]
        return [by_title[title] for title in claim.systems], [by_title[title] for title in rivals]

    def protocol(self, name: str) -> Protocol:
        """Return a protocol with the paper's folds. Other folds than its own change its name."""
        known = get_protocol(name)
        label = known.name if known.kfold == self.folds else f"{known.name}-{self.folds}-folds"
        return replace(known, name=label, kfold=self.folds)

    def value(self, choice: PaperSetting) -> str:
        """Return what a setting is set to."""
        encoder, colon, key = choice.pin.rpartition(":")
        if not colon:
            return str(getattr(self, key)) if key else choice.value
        if key == "layers":
            all_rows = (row for rows in self.rows.values() for row in rows)
            return next(row.layers for row in all_rows if row.encoder == encoder)
        return self.option(choice.pin)

    def option(self, pin: str) -> str:
        """Return the value of `ENCODER:KEY`."""
        encoder, _, key = pin.rpartition(":")
        return str(self.encoders[encoder].set[key])

    def adjusted(self, weights: Sequence[str], options: Sequence[str], tasks: str) -> "Paper":
        """Return the paper with `--weights`, `--set` and `--tasks` applied."""
        encoders, changed = dict(self.encoders), parse_options(options)
        for entry in sorted(weights, key=lambda entry: not local_path(entry).is_dir()):
            if local_path(entry).is_dir():
                encoders = {
                    name: _with_weights_from(name, encoder, local_path(entry))
                    for name, encoder in encoders.items()
                }
                continue
            name, equals, path = entry.partition("=")
            if not equals:
                raise LayerprobeError(f"--weights {entry} is no folder. Give one, or ENCODER=PATH.")
            check_choice("encoder", name, encoders)
            encoders[name] = replace(encoders[name], weights=path, absent="")
        for pin, value in changed.items():
            name, _, key = pin.rpartition(":")
            if name not in encoders:
                raise unknown_choice("encoder", name, encoders, "Write --set ENCODER:KEY=VALUE.")
            encoders[name] = replace(encoders[name], set={**encoders[name].set, key: value})
        paper = replace(self, encoders=encoders, only=tasks, changed=list(changed))
        if not any(map(paper.tasks, paper.tables)):
            raise LayerprobeError(f"The study has none of --tasks {tasks}. Leave the option out.")
        return paper


def _with_weights_from(name: str, encoder: PaperEncoder, folder: Path) -> PaperEncoder:
    """Return the encoder with its weights taken from a folder that several encoders share.

    Only official file names count there, or one model could fill another's row.
    """
    if (folder / name).exists():
        return replace(encoder, weights=str(folder / name), absent="")
    if any(any(folder.glob(pattern)) for pattern in encoder.files):
        return replace(encoder, weights=str(folder), absent="")
    wanted = " or ".join([f"{name}/", *encoder.files])
    return encoder if encoder.weights else replace(encoder, absent=f"{folder} has no {wanted}.")


def read_paper(name: str) -> Paper:
    """Read the study file of a paper that ships with layerprobe, or else the file at `name`."""
    shipped = {path.stem: path for path in Path(__file__).parent.glob("*.toml")}
    path = shipped.get(name.lower(), local_path(name))
    if not path.is_file():
        raise unknown_choice("study", name, shipped, "Or give the path of a study file.")
    content = read_toml(path)
    try:
        content["encoders"] = {
            key: PaperEncoder(**given) for key, given in content["encoders"].items()
        }
        for key, encoder in content["encoders"].items():
            if encoder.weights:
                weights = str(path.parent / local_path(encoder.weights))
                content["encoders"][key] = replace(encoder, weights=weights)
        content["rows"] = {
            key: [PaperRow(**r) for r in rows] for key, rows in content["rows"].items()
        }
        content["tables"] = [PaperTable(**given) for given in content["tables"]]
        content["choices"] = [PaperSetting(**given) for given in content["choices"]]
        content["claims"] = [PaperClaim(**given) for given in content.get("claims", [])]
        paper = Paper(**content, path=path)
        if not (isinstance(paper.folds, int) and paper.folds > 1):
            raise TypeError("folds must be a whole number above 1")
        check_choice("STS aggregation", paper.sts_aggregation, AGGREGATIONS)
        for table in paper.tables:
            paper.protocol(table.protocol)
            for row in paper.rows[table.rows]:
                check_choice("encoder", row.encoder, paper.encoders)
        for choice in paper.choices:
            paper.value(choice)  # raises if its pin names nothing
    except (KeyError, TypeError, AttributeError, StopIteration, LayerprobeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise LayerprobeError(
            f"{path} is not a study file: {problem}. Start from a copy of {shipped['perone2018']}."
        ) from error
    for claim in paper.claims:
        try:
            _check_claim(paper, claim)
        except (TypeError, LayerprobeError) as error:
            raise LayerprobeError(
                f"In {path}, the claim '{claim.says}' cannot be tested. {error} Mend it, or "
                "delete its [[claims]] entry."
            ) from error
    return paper


def _check_claim(paper: Paper, claim: PaperClaim) -> None:
    """Raise if a claim names what the study lacks, or could never hold."""
    if isinstance(claim.systems, str) or isinstance(claim.rivals, str) or not claim.systems:
        raise LayerprobeError("`systems` and `rivals` must be lists of the titles of rows.")
    systems, rivals = paper.claim_rows(claim)
    if len({*systems, *rivals}) < len(systems) + len(rivals):
        raise LayerprobeError("It names a row twice.")
    if not (isinstance(claim.top, int) and 1 <= claim.top <= len(rivals)):
        raise LayerprobeError(f"`top` must be from 1 to the number of rivals, {len(rivals)}.")
    if not isinstance(claim.margin, int | float):
        raise LayerprobeError("`margin` must be a number of points.")
    cases = sum(len(paper.claim_metrics(task)) for task in select_tasks(claim.tasks))
    if not (isinstance(claim.at_least, int) and 0 <= claim.at_least <= cases):
        raise LayerprobeError(f"`at_least` must be a whole number up to {cases}.")
