"""Works out the warnings and notes that go with scores: on the data, vectors and training."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.layer_spec import list_layers
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.extraction.vectors import chosen_tokens, empty_rows_note
from layerprobe.pooling.dominance import describe_dominance, dominance
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.pooling.whitening import whitening_notes
from layerprobe.results.folder import RunFolder
from layerprobe.results.warnings import SavedWarning
from layerprobe.runner.sweep_plan import EncoderPlan, SweepPlan, TaskPlan
from layerprobe.store.part import Part
from layerprobe.trained.cells import token_dtypes

ENOUGH_STEPS = 1000
"""A probe that may stop sooner counts as under-trained. See the manual's method page."""


def under_training(examples: Examples, protocol: Protocol) -> str:
    """Return a warning if a probe may stop after too few steps on this task.

    SentEval's own tasks, whole, get none: there its scores are the published standard.
    """
    kind, (probe, training, _) = task_kind(examples.task), protocol.setup_for(examples.task)
    is_standard = examples.origin == "official" and not examples.limit and probe.comparable
    if is_standard or not (kind.uses_protocol_probe and probe.takes_steps):
        return ""
    rows = kind.training_sets(examples, protocol.kfold).rows
    rounds = training.tenacity + 2  # the first sets a best, and then each may fail to beat it
    steps = rounds * training.epoch_size * math.ceil(rows / training.batch_size)
    if steps >= ENOUGH_STEPS:
        return ""
    return (
        f"The probes of {examples.task.name} may be under-trained: protocol {protocol.name} can "
        f"stop after {steps} training steps here. That lowers some layers' scores far more than "
        "others'. Compare with --protocol logistic, which trains each probe to convergence."
    )


def sweep_warnings(sweep: SweepPlan) -> list[SavedWarning]:
    """Return all the warnings about a sweep's tasks and encoders, also for finished cells."""
    found = []
    for encoder_plan in sweep.encoder_plans:
        extractor, encoder = encoder_plan.extractor, encoder_plan.entry.label
        for task_plan in encoder_plan.main_plans:
            examples, task = task_plan.examples, task_plan.examples.task.name
            of_task = list(examples.warnings)
            if task_plan.transfer is None:
                of_task.append(under_training(examples, task_plan.protocol))
            found += [SavedWarning(task, "", text) for text in of_task if text]
            corpora = encoder_plan.stored_texts(task_plan).values()
            of_both = [text for corpus in corpora for text in extractor.text_warnings(corpus)]
            of_both += convergence_warnings(task_plan, encoder, sweep)
            found += [SavedWarning(task, encoder, text) for text in of_both]
        of_encoder = extractor.model_warnings() + dominance_warnings(encoder_plan, sweep.folder)
        found += [SavedWarning("", encoder, text) for text in of_encoder]
    return list(dict.fromkeys(found))


def convergence_warnings(task_plan: TaskPlan, encoder: str, sweep: SweepPlan) -> list[str]:
    """Return a warning if some of a task's finished cells stopped before they converged."""
    results = [sweep.folder.result(cell) or {} for cell in task_plan.cells.values()]
    stopped = sum(not result.get("converged", True) for result in results)
    if not stopped:
        return []
    task = task_plan.examples.task
    what = task_plan.protocol.setup_for(task).probe.unconverged_warning
    return [f"On {task.name}, {stopped} of {len(results)} variant(s) of {encoder} {what}"]


def pooling_notes(variant: Variant, part: Part) -> list[str]:
    """Return notes on rows in which the steps choose no token, and on SIF's word counts."""
    notes = []
    if note := empty_rows_note(part, variant):
        notes.append(note)
    for counts in (pooler.counts for pooler in variant.pooling.poolers if pooler.counts):
        known = np.array([word.lower() in counts.counts for word in part.index("words/vocabulary")])
        share = known[part.index("words/ids")].mean() if len(known) else 1
        if counts.custom:
            notes.append(f"SIF uses your word counts ({counts.checksum[:8]})")
        if share < 0.5:
            notes.append(f"only {share:.0%} of the words have a count")
    return notes


def step_notes(variant: Variant, part: Part, steps: list[StepParameters]) -> list[str]:
    """Return the notes on a variant's fitted steps. Of several, only the first with any counts."""
    for parameters in steps:
        if notes := whitening_notes(parameters, "float16" in token_dtypes(variant, part).values()):
            return notes
    return []


def dominance_in(
    variant: Variant, part: Part, vectors: NDArray[np.float32], by_word: bool
) -> dict[str, float]:
    """Return how far the first token, or one dimension, dominates a variant's vectors."""
    drops = any(pooler.drop_special for pooler in variant.pooling.poolers)
    unseen = by_word or (drops and bool(part.index("tokens/special")[:1].any()))
    if variant.pooling.token_steps and not unseen:
        unseen = not chosen_tokens(part, variant).has_a_first_token()
    return dominance(variant, lambda layer: 0 if unseen else part.first_ratio(layer), vectors)


def dominance_warnings(encoder_plan: EncoderPlan, folder: RunFolder) -> list[str]:
    """Return one warning for each kind of dominance and pooling, over all finished cells."""
    found: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    label = encoder_plan.extractor.encoder.label
    for cell in (cell for plan in encoder_plan.main_plans for cell in plan.cells.values()):
        for kind, size in (folder.result(cell) or {}).get("dominance", {}).items():
            layers = found[kind, cell.pooling]
            layers[cell.layers] = max(size, layers.get(cell.layers, 0))
    return [
        f"In layer(s) {list_layers(layers)} of {label}, under {pooling} "
        f"pooling, {describe_dominance(kind, max(layers.values()), pooling, 'up to ')}."
        for (kind, pooling), layers in found.items()
    ]
