"""Checking a sweep's arguments and laying out its cells, before any long work."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, slug
from layerprobe.core.hashing import digest
from layerprobe.core.lists import items
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.own.selection import resolve_tasks
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import check_protocol
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import Job, Needs, choose_keep, keep_for, load_task
from layerprobe.extraction.room import refuse
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.words import suits_words
from layerprobe.pooling.language import parse_poolings
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell
from layerprobe.results.run import RunFolder
from layerprobe.sweep.entries import Entry
from layerprobe.sweep.estimate import Forecast
from layerprobe.sweep.trials import Trial, stand_ins, trials

_FEW = 2000
_FOR_ALL = ("majority", "random")  # one cell serves every encoder and variant
_SCORED_BY = ("format", "scheme", "pairs", "metric", "f1", "macro_f1", "linear_only")
_SCORING_VERSION = 2  # raise it when a change to pooling, probes or evaluation alters scores


@dataclass(frozen=True)
class Unit:
    """One encoder's cells on one task."""

    examples: Examples
    corpus: Corpus
    cells: dict[Variant, Cell]
    pending: list[Variant]
    """Those without a saved result."""
    seed: int
    role: str = ""
    """As in `Cell`."""


@dataclass(frozen=True)
class Study:
    """One encoder's share of a sweep."""

    entry: Entry
    """The first that names this encoder. Its `encoder` and `settings` open it again elsewhere."""
    units: list[Unit]

    @property
    def extractor(self) -> Extractor:
        return self.entry.extractor

    @property
    def needs(self) -> Needs:
        """What its unfinished cells need from the store."""
        units = (unit for unit in self.units if unit.pending and unit.role != "majority")
        return [(unit.corpus, unit.pending) for unit in units]


@dataclass(frozen=True)
class Sweep:
    """Everything that a sweep will do."""

    studies: list[Study]
    protocol: Protocol
    settings: Settings
    """The first entry's. Entries differ only in how they open and pool their encoders."""
    keep: str | None
    """'tokens' or 'pooled'; None only if there is nothing to do, and so nothing to choose."""
    folder: RunFolder
    entries: Sequence[Entry]
    failures: dict[str, str]
    """Why each task that has failed so far did."""

    def raise_failures(self) -> None:
        """End a sweep in which some tasks failed."""
        if self.failures:
            reasons = "".join(f"\n- {task}: {reason}" for task, reason in self.failures.items())
            raise LayerprobeError(
                f"{len(self.failures)} task(s) failed. The rest are in {self.folder.path}.{reasons}"
            )

    @property
    def cells(self) -> list[Cell]:
        units = (unit for study in self.studies for unit in study.units)
        return [cell for unit in units for cell in unit.cells.values()]

    def job(self, study: Study, needs: Needs) -> Job:
        """The extraction that gives `needs`."""
        tasks = {unit.corpus.name: unit.examples for unit in study.units if not unit.role}
        return Job(study.extractor, needs, keep_for(study.extractor, self.keep or "tokens"), tasks)

    def describe(self) -> str:
        """The output of `--dry-run`."""
        return Forecast(self, self.studies).describe()

    def check(self, studies: Sequence[Study]) -> None:
        """Refuse these studies if they cannot fit the disk, or `--memory`."""
        refuse(Forecast(self, studies).refusals())


def plan_sweep(entries: Sequence[Entry], protocol: Protocol, out: str | Path | None) -> Sweep:
    """Cheap checks come first, then the data, then the models."""
    if not entries:
        raise LayerprobeError("No encoder given. Name one, such as elmo or bert-base-uncased.")
    settings = entries[0].settings
    for entry in entries:
        items(entry.layers, "layers")
        if entry.pooling is not None:
            parse_poolings(entry.pooling, entry.settings.pooling_options)
    names = list(dict.fromkeys(str(entry.encoder) for entry in entries))
    folder = RunFolder(local_path(out or _default_folder(names, protocol, settings)))
    loaded, failures = _load([task for entry in entries for task in entry.chosen_tasks], settings)
    corpora = {examples.task.name: (examples, Corpus.of_task(examples)) for examples in loaded}
    for examples in loaded:
        folder.add_texts(examples.key, examples.scored_texts)
        if examples.origin == "own" and protocol.probe == "torch" and len(examples.labels) < _FEW:
            notice(
                f"Warning: {examples.task.name} is so small that protocol {protocol.name} may stop "
                "before it has learned much. Compare with --protocol quick."
            )
    studies: dict[str, Study] = {}
    for entry in entries:
        check_protocol(entry.variants, protocol)
        others = stand_ins(entry)
        for task in (task for task in entry.chosen_tasks if task.name in corpora):
            examples, corpus = corpora[task.name]
            for trial in trials(entry, others, examples):
                _add_cells(studies, entry.label, trial, corpus, protocol, folder)
        for each in [entry, *others.values()] if len(entries) > 1 or others else []:
            each.extractor.encoder.unload()
    _note_idle_controls(entries, studies.values())
    keep = folder.earlier.get("keep") if settings.keep == "auto" else settings.keep
    if settings.keep == "auto" and any(study.needs for study in studies.values()):
        if keep is not None:
            notice(f"Keeping {keep}, as the last run in {folder.path} did.")
        needs = [(study.extractor, study.needs) for study in studies.values()]
        keep = choose_keep(keep or "auto", needs)
    return Sweep(list(studies.values()), protocol, settings, keep, folder, entries, failures)


def _note_idle_controls(entries: Sequence[Entry], studies: Iterable[Study]) -> None:
    roles = {unit.role for study in studies for unit in study.units}
    named = (each for entry in entries for each in items(entry.controls or "all", "controls"))
    for control in {each.lower() for each in named} - roles - {"all"}:
        notice(f"Control {control} has no meaning here, and is left out.")


def _add_cells(
    studies: dict[str, Study],
    label: str,
    trial: Trial,
    corpus: Corpus,
    protocol: Protocol,
    folder: RunFolder,
) -> None:
    """`label` is the encoder under test, which the trial's own may stand in for."""
    role, entry, examples, seed = trial
    study = studies.setdefault(entry.label, Study(entry, []))
    units = [unit for each in studies.values() for unit in each.units]
    if role in _FOR_ALL and any(unit.role == role and unit.corpus is corpus for unit in units):
        return
    alike = (u for u in study.units if u.corpus is corpus and (u.role, u.seed) == (role, seed))
    if (unit := next(alike, None)) is None:
        study.units.append(unit := Unit(examples, corpus, {}, [], seed, role))
    variants = [each for each in entry.variants if examples.words is None or suits_words(each)]
    if len(variants) < len(entry.variants) and not role:
        reason = (
            f"{examples.task.name} needs a vector per word, which sif, /skip-first and layers "
            "such as output do not give"
        )
        if not variants:
            raise LayerprobeError(
                f"{reason}. Use other layers, with --pooling first, last or mean."
            )
        notice(f"{reason}; leaving those variants out.")
    for variant in variants[: 1 if role in _FOR_ALL else None]:
        if variant not in unit.cells:
            unit.cells[variant] = cell = _cell(label, entry, unit, variant, protocol)
            if not folder.result(cell):
                unit.pending.append(variant)


def _load(tasks: Sequence[Task], settings: Settings) -> tuple[list[Examples], dict[str, str]]:
    """The tasks that can be read, and why the others cannot. If none can, that is the error."""
    loaded, failures = [], {}
    for task in resolve_tasks(tasks):
        try:
            loaded.append(load_task(task, settings))
        except LayerprobeError as error:
            failures[task.name] = str(error)
    if not loaded:
        raise LayerprobeError("\n".join(failures.values()))
    for name, reason in failures.items():
        notice(f"Leaving {name} out. {reason}")
    return loaded, failures


def _default_folder(encoders: Sequence[str], protocol: Protocol, settings: Settings) -> Path:
    """The same for any tasks, layers and poolings, so that adding one reuses the finished cells."""
    pieces = [slug("+".join(Path(name).name for name in encoders)), protocol.name]
    for name in ("limit", "seed"):
        if getattr(settings, name) != getattr(Settings, name):
            pieces.append(f"{name}-{getattr(settings, name)}")
    return Path("runs", "_".join(pieces))


def _cell(label: str, entry: Entry, unit: Unit, variant: Variant, protocol: Protocol) -> Cell:
    extractor, examples = entry.extractor, unit.examples
    vectors = {
        "store": [extractor.key, extractor.part(unit.corpus).key],
        "variant": [
            variant.choice.combination,
            [[each.layer, each.pooling] for each in variant.ingredients],
            variant.pooling.steps,
        ],
    }
    scoring = {
        "version": _SCORING_VERSION,
        "data": [examples.task.name, examples.key],
        "task": [getattr(examples.task, name) for name in _SCORED_BY],
        "protocol": asdict(protocol),
        "seed": unit.seed,
    }
    names = label, variant.choice.label, variant.pooling.label
    return Cell(
        digest(scoring if unit.role == "majority" else scoring | vectors),
        *(("", "", "") if unit.role in _FOR_ALL else names),
        task=examples.task.name,
        protocol=protocol.name,
        metric=examples.task.metric,
        data=examples.origin,
        limit=examples.limit,
        seed=unit.seed,
        comparable=protocol.comparable and examples.origin == "official" and not examples.limit,
        role=unit.role,
    )
