"""What a reader of a sweep's scores must be told about the data, the vectors and the training."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.folds import training_sets
from layerprobe.evaluation.protocols import Protocol
from layerprobe.pooling.dominance import advice, dominance
from layerprobe.pooling.variants import Variant
from layerprobe.results.run import RunFolder
from layerprobe.results.warnings import SavedWarning
from layerprobe.runner.grid import EncoderPlan, SweepPlan, TaskPlan
from layerprobe.store.part import Part

ENOUGH_STEPS = 1000
"""A probe that may stop sooner counts as under-trained. See the manual's method page."""
_WITH_PROTOCOL_PROBE = (
    *("split", "snli", "kfold", "nested", "words"),
    *("regression", "regression-folds"),
)


def under_training(examples: Examples, protocol: Protocol) -> str:
    """The warning for a task on which a probe may stop after too few steps; otherwise empty.

    SentEval's own tasks, whole, get none: there its scores are the published standard.
    """
    training = protocol.training_for(examples.task)
    is_standard = examples.origin == "official" and not examples.limit
    if is_standard or not training or examples.task.scheme not in _WITH_PROTOCOL_PROBE:
        return ""
    _, rows = training_sets(examples, protocol.kfold)
    rounds = training.tenacity + 2  # the first sets a best, and then each may fail to beat it
    steps = rounds * training.epoch_size * math.ceil(rows / training.batch_size)
    if steps >= ENOUGH_STEPS:
        return ""
    return (
        f"The probes of {examples.task.name} may be under-trained: protocol {protocol.name} can "
        f"stop after {steps} training steps here. That lowers some layers' scores far more than "
        "others'. Compare with --protocol quick, which solves each probe exactly."
    )


def chance_score(examples: Examples, split: str) -> float:
    """The best constant guess's score on 'dev' or 'test': the commonest class's share, or 0."""
    if not examples.classes:
        return 0.0
    labels = examples.labels[examples.splits == split]
    if not len(labels):  # cross-validation scores all the other rows
        labels = examples.labels[examples.splits != "test"]
    return round(100 * int(np.bincount(labels).max()) / len(labels), 2)


def sweep_warnings(sweep: SweepPlan) -> list[SavedWarning]:
    """All the warnings about a sweep's tasks and encoders, also where no work was left to do."""
    found = []
    for study in sweep.studies:
        units, encoder = [unit for unit in study.units if not unit.role], study.entry.label
        for unit in units:
            examples, task = unit.examples, unit.examples.task.name
            of_task = [*examples.warnings, under_training(examples, sweep.protocol)]
            found += [SavedWarning(task, "", text) for text in of_task if text]
            of_both = study.extractor.text_warnings(unit.corpus)
            of_both += convergence_warnings(unit, encoder, sweep.folder)
            found += [SavedWarning(task, encoder, text) for text in of_both]
        of_encoder = study.extractor.model_warnings() + dominance_warnings(study, sweep.folder)
        found += [SavedWarning("", encoder, text) for text in of_encoder]
    return list(dict.fromkeys(found))


def convergence_warnings(unit: TaskPlan, encoder: str, folder: RunFolder) -> list[str]:
    """A warning if some of a task's finished cells stopped at their solver's iteration limit."""
    results = [folder.result(cell) or {} for cell in unit.cells.values()]
    stopped = sum(not result.get("converged", True) for result in results)
    if not stopped:
        return []
    return [
        f"On {unit.examples.task.name}, {stopped} of {len(results)} variant(s) of {encoder} "
        "stopped at scikit-learn's iteration limit, as they would under SentEval, and may score "
        "too low. Pooling with /standardize helps them converge."
    ]


def pooling_notes(variant: Variant, part: Part) -> list[str]:
    """Rows whose only token /skip-first takes away, and anything unusual about SIF's counts."""
    notes = []
    if any(pooler.skip_first for pooler in variant.pooling.poolers):
        count = int((np.diff(part.index("tokens/offsets"))[part.index("rows")] == 1).sum())
        notes += [f"{count} row(s) have one token only, and so pool to zeros"] * bool(count)
    for counts in (pooler.counts for pooler in variant.pooling.poolers if pooler.counts):
        known = np.array([word.lower() in counts.counts for word in part.index("words/vocabulary")])
        share = known[part.index("words/ids")].mean() if len(known) else 1
        notes += [f"SIF uses your word counts ({counts.checksum[:8]})"] * counts.custom
        notes += [f"only {share:.0%} of the words have a count"] * bool(share < 0.5)
    return notes


def dominance_in(
    variant: Variant, part: Part, vectors: NDArray[np.float32], by_word: bool
) -> dict[str, float]:
    """What dominates a variant's vectors of this text."""
    drops = any(pooler.drop_special for pooler in variant.pooling.poolers)
    unseen = by_word or (drops and bool(part.index("tokens/special")[:1].any()))
    return dominance(variant, lambda layer: 0 if unseen else part.first_ratio(layer), vectors)


def dominance_warnings(study: EncoderPlan, folder: RunFolder) -> list[str]:
    """One warning for each kind of finding and pooling, over all tasks. Saved cells count too."""
    found: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for cell in (cell for unit in study.units if not unit.role for cell in unit.cells.values()):
        for kind, size in (folder.result(cell) or {}).get("dominance", {}).items():
            layers = found[kind, cell.pooling]
            layers[cell.layers] = max(size, layers.get(cell.layers, 0))
    return [
        f"In layer(s) {', '.join(layers)} of {study.extractor.encoder.label}, under {pooling} "
        f"pooling, {advice(kind, max(layers.values()), 'up to ')}."
        for (kind, pooling), layers in found.items()
    ]
