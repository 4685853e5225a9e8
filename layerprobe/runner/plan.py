"""Checks a sweep's arguments, and lists its cells with their keys, before any long work."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from layerprobe.core import plugins
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, slug
from layerprobe.core.hashing import digest, key_fields
from layerprobe.core.lists import parse_list
from layerprobe.core.messages import logger, warn
from layerprobe.cost.keep import choose_keep
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.evaluation.corrections import corrections
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import check_protocol
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.job import load_task
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.word_vectors import suits_words
from layerprobe.metrics.registry import get_metric, plugin_metrics
from layerprobe.pooling.language import parse_poolings
from layerprobe.pooling.variants import Variant
from layerprobe.probes.registry import PROBES
from layerprobe.results.cell import Cell
from layerprobe.results.folder import RunFolder
from layerprobe.runner.controls import Scoring, control_entries, scorings
from layerprobe.runner.diagnostics import under_training
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.grid import EncoderPlan, SweepPlan, TaskPlan

_SCORED_BY = ("format", "scheme", "pairs", "metric", "f1", "macro_f1", "linear_only")
_SCORING_VERSION = 2  # raise it when a change to pooling, probes or evaluation alters scores


def plan_sweep(
    entries: Sequence[EncoderEntry], protocol: Protocol, out: str | Path | None
) -> SweepPlan:
    """Return the plan of a sweep. Cheap checks come first, then the data, then the models."""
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
    keys = _ScoringKeys(protocol)
    for examples in loaded:
        # A task that the registries cannot score is refused now, and not after training.
        protocol.setup_for(examples.task)
        get_metric(examples.task.metric)
        folder.add_texts(examples.key, examples.scored_texts)
        if warning := under_training(examples, protocol):
            warn(warning)
    studies: dict[str, EncoderPlan] = {}
    refused: dict[str, str] = {}
    for entry in entries:
        check_protocol(entry.variants, protocol)
        controls = control_entries(entry)
        for task in (task for task in entry.chosen_tasks if task.name in corpora):
            examples, corpus = corpora[task.name]
            for scoring in scorings(entry, controls, examples):
                if obstacle := protocol.obstacle(scoring.examples.task):
                    refused[scoring.role] = obstacle
                else:
                    _add_cells(studies, entry.label, scoring, corpus, keys, folder)
        others = [other for other in controls.values() if other is not entry]
        if len(entries) > 1 or others:  # or several models would be in memory at once
            for opened in [entry, *others]:
                opened.extractor.encoder.unload()
    _note_idle_controls(entries, studies.values(), refused)
    keep = folder.earlier.get("keep") if settings.keep == "auto" else settings.keep
    if settings.keep == "auto" and any(study.needs for study in studies.values()):
        if keep is not None:
            logger.info(f"Keeping {keep}, as the last run in {folder.path} did.")
        needs = [(study.extractor, study.needs) for study in studies.values()]
        keep = choose_keep(keep or "auto", needs)
    return SweepPlan(list(studies.values()), protocol, settings, keep, folder, entries, failures)


def _note_idle_controls(
    entries: Sequence[EncoderEntry], studies: Iterable[EncoderPlan], refused: dict[str, str]
) -> None:
    """Warn of the controls that the probe cannot do, and of named ones that suit no task."""
    for control, obstacle in refused.items():
        logger.warning(f"{obstacle}, so control {control} is left out.")
    roles = {unit.role for study in studies for unit in study.units}
    named = {
        name.lower()
        for entry in entries
        for name in parse_list(entry.controls or "all", "controls")
    }
    for control in sorted(named - roles - refused.keys() - {"all"}):
        logger.warning(f"Control {control} has no meaning here, and is left out.")


class _ScoringKeys:
    """Gives the part of a cell's key that does not depend on its vectors."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self._metrics = plugin_metrics()
        self._metric_origins = plugins.origins("metrics") if self._metrics else {}
        self._probe_origin = ""
        if protocol.probe not in PROBES:
            self._probe_origin = plugins.origins("probes").get(protocol.probe, "")

    def of(self, examples: Examples, seed: int) -> dict[str, Any]:
        """Return the fields. The optional ones are left out when empty, so old keys hold."""
        fields = {
            "version": _SCORING_VERSION,
            "data": [examples.task.name, examples.key],
            "task": [getattr(examples.task, name) for name in _SCORED_BY],
            "protocol": key_fields(self.protocol),
            "seed": seed,
        }
        optional = {
            "corrections": corrections(examples),
            "probe plugin": self._probe_origin,
            "metric plugins": {
                name: self._metric_origins[name]
                for name, metric in self._metrics.items()
                if metric.applies_to(examples)
            },
        }
        return fields | {name: value for name, value in optional.items() if value}


def _is_shared(role: str) -> bool:
    """Return whether one cell in this role serves every encoder and variant."""
    return role in CONTROLS and CONTROLS[role].is_shared


def _add_cells(
    studies: dict[str, EncoderPlan],
    label: str,
    scoring: Scoring,
    corpus: Corpus,
    keys: _ScoringKeys,
    folder: RunFolder,
) -> None:
    """Add a scoring's cells to the plan. `label` is the encoder under test, also for a control."""
    role, entry, examples, seed = scoring
    study = studies.setdefault(entry.label, EncoderPlan(entry, []))
    units = [unit for other in studies.values() for unit in other.units]
    if _is_shared(role) and any(unit.role == role and unit.corpus is corpus for unit in units):
        return
    alike = (u for u in study.units if u.corpus is corpus and (u.role, u.seed) == (role, seed))
    if (unit := next(alike, None)) is None:
        study.units.append(unit := TaskPlan(examples, corpus, {}, [], seed, role))
    variants = [v for v in entry.variants if examples.words is None or suits_words(v)]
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
    for variant in variants[:1] if _is_shared(role) else variants:
        if variant not in unit.cells:
            unit.cells[variant] = cell = _cell(label, entry, unit, variant, keys)
            if not folder.result(cell):
                unit.pending.append(variant)


def _load(tasks: Sequence[Task], settings: Settings) -> tuple[list[Examples], dict[str, str]]:
    """Return the tasks that can be read, and why the others cannot. Raise if none can."""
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
    """Return a folder that ignores tasks, layers and poolings, so adding one reuses the cells."""
    pieces = [slug("+".join(Path(name).name for name in encoders)), protocol.name]
    for name in ("limit", "seed"):
        if getattr(settings, name) != getattr(Settings, name):
            pieces.append(f"{name}-{getattr(settings, name)}")
    return Path("runs", "_".join(pieces))


def _cell(
    label: str, entry: EncoderEntry, unit: TaskPlan, variant: Variant, keys: _ScoringKeys
) -> Cell:
    extractor, examples, protocol = entry.extractor, unit.examples, keys.protocol
    vectors = {
        "store": [extractor.key, extractor.part(unit.corpus).key],
        "variant": [
            variant.choice.combination,
            [[ingredient.layer, ingredient.pooling] for ingredient in variant.ingredients],
            variant.pooling.steps,
        ],
    }
    scoring = keys.of(examples, unit.seed)
    names = label, variant.choice.label, variant.pooling.label
    return Cell(
        digest(scoring | vectors if unit.kind.uses_vectors else scoring),
        *(("", "", "") if _is_shared(unit.role) else names),
        task=examples.task.name,
        protocol=protocol.name,
        metric=examples.task.metric,
        data=examples.origin,
        limit=examples.limit,
        seed=unit.seed,
        comparable=protocol.comparable and examples.origin == "official" and not examples.limit,
        role=unit.role,
    )
