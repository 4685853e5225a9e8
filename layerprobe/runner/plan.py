"""Checking a sweep's arguments and laying out its cells, before any long work."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, slug
from layerprobe.core.hashing import digest, key_fields
from layerprobe.core.lists import parse_list
from layerprobe.core.messages import logger, warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.evaluation.corrections import corrections
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import check_protocol
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.job import choose_keep, load_task
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.word_vectors import suits_words
from layerprobe.pooling.language import parse_poolings
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell
from layerprobe.results.run import RunFolder
from layerprobe.runner.controls import Trial, stand_ins, trials
from layerprobe.runner.diagnostics import under_training
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.grid import EncoderPlan, SweepPlan, TaskPlan

_FOR_ALL = ("majority", "random")  # one cell serves every encoder and variant
_SCORED_BY = ("format", "scheme", "pairs", "metric", "f1", "macro_f1", "linear_only")
_SCORING_VERSION = 2  # raise it when a change to pooling, probes or evaluation alters scores


def plan_sweep(
    entries: Sequence[EncoderEntry], protocol: Protocol, out: str | Path | None
) -> SweepPlan:
    """Cheap checks come first, then the data, then the models."""
    if not entries:
        raise LayerprobeError("No encoder given. Name one, such as elmo or bert-base-uncased.")
    settings = entries[0].settings
    for entry in entries:
        parse_list(entry.layers, "layers")
        if entry.pooling is not None:
            parse_poolings(entry.pooling, entry.settings.pooling_options)
    names = list(dict.fromkeys(str(entry.encoder) for entry in entries))
    folder = RunFolder(local_path(out or _default_folder(names, protocol, settings)))
    folder.check_replaceable()
    loaded, failures = _load([task for entry in entries for task in entry.chosen_tasks], settings)
    corpora = {examples.task.name: (examples, Corpus.of_task(examples)) for examples in loaded}
    for examples in loaded:
        folder.add_texts(examples.key, examples.scored_texts)
        if warning := under_training(examples, protocol):
            warn(warning)
    studies: dict[str, EncoderPlan] = {}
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
            logger.info(f"Keeping {keep}, as the last run in {folder.path} did.")
        needs = [(study.extractor, study.needs) for study in studies.values()]
        keep = choose_keep(keep or "auto", needs)
    return SweepPlan(list(studies.values()), protocol, settings, keep, folder, entries, failures)


def _note_idle_controls(entries: Sequence[EncoderEntry], studies: Iterable[EncoderPlan]) -> None:
    roles = {unit.role for study in studies for unit in study.units}
    named = (each for entry in entries for each in parse_list(entry.controls or "all", "controls"))
    for control in {each.lower() for each in named} - roles - {"all"}:
        logger.warning(f"Control {control} has no meaning here, and is left out.")


def _add_cells(
    studies: dict[str, EncoderPlan],
    label: str,
    trial: Trial,
    corpus: Corpus,
    protocol: Protocol,
    folder: RunFolder,
) -> None:
    """`label` is the encoder under test, which the trial's own may stand in for."""
    role, entry, examples, seed = trial
    study = studies.setdefault(entry.label, EncoderPlan(entry, []))
    units = [unit for each in studies.values() for unit in each.units]
    if role in _FOR_ALL and any(unit.role == role and unit.corpus is corpus for unit in units):
        return
    alike = (u for u in study.units if u.corpus is corpus and (u.role, u.seed) == (role, seed))
    if (unit := next(alike, None)) is None:
        study.units.append(unit := TaskPlan(examples, corpus, {}, [], seed, role))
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
        logger.warning(f"{reason}; leaving those variants out.")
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
        logger.warning(f"Leaving {name} out. {reason}")
    return loaded, failures


def _default_folder(encoders: Sequence[str], protocol: Protocol, settings: Settings) -> Path:
    """The same for any tasks, layers and poolings, so that adding one reuses the finished cells."""
    pieces = [slug("+".join(Path(name).name for name in encoders)), protocol.name]
    for name in ("limit", "seed"):
        if getattr(settings, name) != getattr(Settings, name):
            pieces.append(f"{name}-{getattr(settings, name)}")
    return Path("runs", "_".join(pieces))


def _cell(
    label: str, entry: EncoderEntry, unit: TaskPlan, variant: Variant, protocol: Protocol
) -> Cell:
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
        "protocol": key_fields(protocol),
        "seed": unit.seed,
    }
    if corrected := corrections(examples):
        scoring["corrections"] = corrected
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
