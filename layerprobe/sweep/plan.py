"""Checking a sweep's arguments and laying out its cells, before any long work."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, slug
from layerprobe.core.hashing import digest
from layerprobe.core.lists import CommaList, items
from layerprobe.datasets.catalogue import select_tasks
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import Protocol, get_protocol
from layerprobe.evaluation.variants import check_protocol
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import Job, Needs, choose_keep, keep_for, load_task
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.language import parse_poolings
from layerprobe.pooling.variants import Variant, parse_variants
from layerprobe.results.run import Cell, RunFolder

_SCORING_VERSION = 1  # raise it when a change to pooling, probes or evaluation alters scores


@dataclass(frozen=True)
class Unit:
    """One encoder's cells on one task."""

    examples: Examples
    corpus: Corpus
    cells: dict[Variant, Cell]
    pending: list[Variant]
    """Those without a saved result."""


@dataclass(frozen=True)
class Study:
    """One encoder's share of a sweep."""

    extractor: Extractor
    units: list[Unit]

    @property
    def needs(self) -> Needs:
        """What its unfinished cells need from the store."""
        return [(unit.corpus, unit.pending) for unit in self.units if unit.pending]


@dataclass(frozen=True)
class Sweep:
    """Everything that a sweep will do."""

    studies: list[Study]
    protocol: Protocol
    settings: Settings
    keep: str | None
    """'tokens' or 'pooled'; None only if there is nothing to do, and so nothing to choose."""
    folder: RunFolder
    arguments: dict[str, list[str]]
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
        return [cell for s in self.studies for unit in s.units for cell in unit.cells.values()]

    def job(self, study: Study, needs: Needs) -> Job:
        """The extraction that gives `needs`."""
        return Job(study.extractor, needs, keep_for(study.extractor, self.keep or "tokens"))

    def describe(self) -> str:
        """The plan, with its size on disk."""
        pending = sum(len(unit.pending) for study in self.studies for unit in study.units)
        lines = []
        for study in self.studies:
            lines.append(self.job(study, study.needs).describe())
            study.extractor.encoder.unload()
        summary = f"{pending} of {len(self.cells)} cells to train ({self.protocol.name})"
        return "\n".join([*lines, f"{summary} -> {self.folder.path}"])


def plan_sweep(
    encoders: Sequence[str | Path],
    tasks: CommaList,
    layers: CommaList,
    pooling: CommaList | None,
    protocol_name: str,
    out: str | Path | None,
    settings: Settings,
) -> Sweep:
    """Cheap checks come first, then the data, then the models."""
    if not encoders:
        raise LayerprobeError("No encoder given. Name one, such as elmo or bert-base-uncased.")
    protocol = get_protocol(protocol_name)
    given = {"tasks": tasks, "layers": layers, "pooling": pooling}
    arguments = {
        option: items(value, option) for option, value in given.items() if value is not None
    }
    arguments["encoders"] = [str(encoder) for encoder in encoders]
    if pooling is not None:
        parse_poolings(arguments["pooling"], settings.pooling_options)
    folder = RunFolder(
        local_path(out or _default_folder(arguments["encoders"], protocol, settings))
    )
    loaded, failures = _load(arguments["tasks"], settings)
    data = [(examples, Corpus.of_task(examples)) for examples in loaded]
    studies: dict[str, Study] = {}
    for name in encoders:
        extractor = Extractor(settings.open_encoder(name), settings)
        variants = parse_variants(
            arguments["layers"],
            arguments.get("pooling"),
            extractor.anatomy,
            settings.pooling_options,
        )
        check_protocol(variants, protocol)
        units = []
        for examples, corpus in data:
            cells = {each: _cell(extractor, examples, each, protocol) for each in variants}
            pending = [variant for variant, cell in cells.items() if not folder.result(cell)]
            units.append(Unit(examples, corpus, cells, pending))
        studies[extractor.encoder.label] = Study(extractor, units)
        if len(encoders) > 1:
            extractor.encoder.unload()
    keep = folder.earlier.get("keep") if settings.keep == "auto" else settings.keep
    if settings.keep == "auto" and any(study.needs for study in studies.values()):
        if keep is not None:
            notice(f"Keeping {keep}, as the last run in {folder.path} did.")
        needs = [(study.extractor, study.needs) for study in studies.values()]
        keep = choose_keep(keep or "auto", needs)
    return Sweep(list(studies.values()), protocol, settings, keep, folder, arguments, failures)


def _load(tasks: CommaList, settings: Settings) -> tuple[list[Examples], dict[str, str]]:
    """The tasks that can be read, and why the others cannot. If none can, that is the error."""
    loaded, failures = [], {}
    for task in select_tasks(tasks):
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


def _cell(extractor: Extractor, examples: Examples, variant: Variant, protocol: Protocol) -> Cell:
    settings = extractor.settings
    key = digest(
        {
            "version": _SCORING_VERSION,
            "store": extractor.key,
            "data": [examples.task.name, examples.key],
            "variant": [
                variant.choice.combination,
                [[each.layer, each.pooling] for each in variant.ingredients],
                variant.pooling.steps,
            ],
            "protocol": asdict(protocol),
            "seed": settings.seed,
        }
    )
    return Cell(
        key=key,
        encoder=extractor.encoder.label + settings.label_suffix,
        layers=variant.choice.label,
        pooling=variant.pooling.label,
        task=examples.task.name,
        protocol=protocol.name,
        data=examples.origin,
        limit=examples.limit,
        seed=settings.seed,
        comparable=protocol.comparable and examples.origin == "official" and not examples.limit,
    )
