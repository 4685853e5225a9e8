"""Scores variants from their pooled vectors, fitting any pooling on training data only."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.core.scratch import allocate_vectors
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import DOCUMENTS_AT_ONCE, Cosines
from layerprobe.evaluation.kind import default_training_rows
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.schemes import evaluate_features, features_of
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.registry import added_metrics
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.probes.features import Features

Vectorizer = Callable[[Sequence[str], Ints, Path | None], NDArray[np.float32]]
"""Gets texts, the numbers of those to fit on, and a scratch folder. Returns (1, texts, width)."""
FITTED_DOCUMENTS = 1 << 15
"""The most documents of a corpus that a pooling is fitted on."""
MIX_NOTE = "this task has no probe that trains the mix, so the layers are averaged"
_BYTES_PER_RANKING = 2000


def group_key(variant: Variant) -> tuple[int, int, int, bool]:
    """Return what must be the same for variants to be scored together."""
    return variant.raw_width, variant.width, variant.mixed, variant.fitted


def alike_variants(variants: Iterable[Variant]) -> list[list[Variant]]:
    """Return the variants in the groups that can be scored together."""
    return [list(group) for _, group in groupby(sorted(variants, key=group_key), group_key)]


def vector_bytes(variant: Variant, examples: Examples) -> int:
    """Return the memory of a variant's vectors. A fitted pooling holds a second copy.

    A search holds its queries in float64 too, their rankings, and only some of the documents.
    """
    width = variant.raw_width + (variant.width if variant.fitted else 0)
    size = 4 * width * examples.vector_count
    if examples.documents is not None:
        size += (8 * variant.width + _BYTES_PER_RANKING) * examples.vector_count
        size += 8 * width * min(examples.document_count, DOCUMENTS_AT_ONCE)
        if variant.fitted:
            size += 4 * variant.raw_width * min(examples.document_count, FITTED_DOCUMENTS)
    return size


def check_protocol(variants: Sequence[Variant], protocol: Protocol) -> None:
    """Raise if a variant is a mix of layers, and the protocol's probe cannot learn one."""
    for variant in variants:
        if variant.mixed and not protocol.probe_record.takes_mix:
            raise LayerprobeError(
                f"Protocol {protocol.name} cannot train the weights of {variant.choice.label}. "
                "Use --protocol senteval-fast, or avg: instead of mix:."
            )


def evaluate_variants(
    raw: NDArray[np.float32],
    variants: Sequence[Variant],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    device: torch.device,
    scratch: Path,
    checkpoints: Checkpoints,
    siblings: int,
) -> Iterator[Outcome]:
    """Yield each variant's outcome once it is known, with any added metrics and mix weights.

    `raw` is (variants, sentences, raw_width), for variants of one `group_key`. `scratch` takes
    vectors that do not fit in memory. `Features` explains `checkpoints` and `siblings`.

    Further sentences may follow the task's own in `raw`. Nothing is fitted on those, but an
    outcome's `final_probe` can score them. It trains at most once, however often it is called.
    """
    kind, first, notes = task_kind(examples.task), variants[0], []
    averages_layers = bool(first.mixed) and not kind.uses_protocol_probe
    if averages_layers:
        notes.append(MIX_NOTE)
    has_own_rows = "train" in examples.splits or kind.dev_split in examples.splits
    if first.fitted and not kind.tests_every_row and not has_own_rows:
        notes.append("with no training text, the pooling is fitted on the scored sentences")

    def make_features(training: Ints) -> Features:
        vectors, mixed = raw, first.mixed
        if first.fitted:
            sentences = examples.sentence_numbers(training)
            vectors = allocate_vectors((*raw.shape[:2], first.width), scratch)
            for variant, source, target in zip(variants, raw, vectors, strict=True):
                variant.finish(source, sentences, target)
        if averages_layers:
            layers = vectors.reshape(*vectors.shape[:2], mixed, -1)
            vectors, mixed = allocate_vectors(layers[:, :, 0].shape, scratch), 0
            layers.mean(2, out=vectors)
        checked = features_of(vectors, examples, device, mixed)
        return replace(checked, checkpoints=checkpoints, siblings=siblings)

    for outcome in _complete_outcomes(make_features, examples, protocol, seed, first.fitted):
        if outcome.mix is not None:
            layers = variants[outcome.variant].choice.layers
            outcome = outcome.with_values(_mix_values(outcome.mix, layers))
        yield replace(outcome, notes=outcome.notes + notes)


def final_steps(
    variant: Variant, raw: NDArray[np.float32], examples: Examples, outcome: Outcome
) -> list[StepParameters]:
    """Return the parameters of the fitted steps that stand for a variant, or none if it has none.

    They are fitted on the rows of the evaluator's own fit, in its order. Under cross-validation
    those are the final probe's. `raw` is (sentences, raw_width).
    """
    if outcome.step_parameters or not variant.fitted:
        return list(outcome.step_parameters)
    rows = default_training_rows(examples) if outcome.fitted_on is None else outcome.fitted_on
    if outcome.final_probe is not None:
        rows = np.sort(outcome.final_probe().train)
    return variant.fit(raw, examples.sentence_numbers(rows))


def evaluate_texts(
    vectorize: Vectorizer,
    texts: Sequence[str],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    device: torch.device,
    scratch: Path,
) -> Outcome:
    """Return the outcome on vectors that are fitted to each set of training texts.

    `texts` has one for each of the task's sentences, and then any others, as `raw` has above.
    """

    def make_features(training: Ints) -> Features:
        vectors = vectorize(texts, examples.sentence_numbers(training), scratch)
        return features_of(vectors, examples, device)

    (outcome,) = _complete_outcomes(make_features, examples, protocol, seed, True)
    return outcome


def evaluate_cosines(cosines: Cosines, examples: Examples, protocol: Protocol) -> Iterator[Outcome]:
    """Yield the outcome of a search for each variant that `cosines` has."""

    def make_features(training: Ints) -> Features:
        raise AssertionError("a search has only cosines")

    return _complete_outcomes(make_features, examples, protocol, 0, False, cosines)


def _complete_outcomes(
    make_features: Callable[[Ints], Features],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    fits_pooling: bool,
    cosines: Cosines | None = None,
) -> Iterator[Outcome]:
    """Yield the evaluator's outcomes with the added metrics, and a `final_probe` that is cached."""
    added = added_metrics(examples)
    for outcome in evaluate_features(
        make_features, examples, protocol, seed, fits_pooling=fits_pooling, cosines=cosines
    ):
        measures = [
            Measure(name)
            for name, metric in added.items()
            if outcome.class_scores is not None or not metric.needs_scores
        ]
        if Measure(examples.task.metric) in outcome.values:  # an online code predicts nothing
            outcome = outcome.measured(examples, measures)
        if outcome.final_probe is not None:
            outcome = replace(outcome, final_probe=cache(outcome.final_probe))
        yield outcome


def _mix_values(mix: NDArray[np.float64], layers: Sequence[str]) -> dict[Measure, float]:
    """Return each layer's weight, summed if the layer is named twice, and then gamma."""
    measures = [*(Measure("mix_weight", layer=layer) for layer in layers), Measure("mix_gamma")]
    values: dict[Measure, float] = {}
    for measure, value in zip(measures, mix.tolist(), strict=True):
        values[measure] = values.get(measure, 0) + value
    return values
