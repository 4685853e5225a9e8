"""Evaluates scored pairs by the cosine of their vectors, with nothing trained."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import EvaluationRequest, default_training_rows
from layerprobe.evaluation.outcome import Outcome
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.regression import CORRELATIONS, STS_METRICS
from layerprobe.probes.features import Features

Similarity = Callable[[NDArray[Any], NDArray[Any]], Any]

TEST_CORRELATIONS = tuple(Measure(name) for name in CORRELATIONS)
DEV_CORRELATIONS = tuple(Measure(name, "dev") for name in CORRELATIONS)


def cosine(u: NDArray[Any], v: NDArray[Any]) -> float:
    """Return the cosine of two vectors, or 0 if one is zero.

    This is SentEval's formula to the letter, since other roundings reorder near-ties.
    """
    lengths = np.linalg.norm(u) * np.linalg.norm(v)
    return float(np.dot(u, v) / lengths) if lengths else 0.0


def similarities(
    vectors: NDArray[Any], rows: NDArray[Any], measure: Similarity = cosine
) -> NDArray[np.float64]:
    """Return (rows,) similarities. Pair i is rows 2i and 2i + 1 of (sentences, width) `vectors`."""
    return np.nan_to_num([float(measure(vectors[2 * row], vectors[2 * row + 1])) for row in rows])


def noting_undefined(outcome: Outcome) -> Outcome:
    """Return the outcome with a note on any correlations that constant scores leave undefined."""
    undefined = [name for name, value in outcome.metrics.items() if np.isnan(value)]
    if not undefined:
        return outcome
    note = f"constant scores leave {', '.join(undefined)} undefined"
    return replace(outcome, notes=[*outcome.notes, note])


def evaluate_cosine(request: EvaluationRequest) -> Iterator[Outcome]:
    """Correlate cosines with the gold scores, on the test split and any dev split.

    Without training pairs, a pooling is fitted on the dev pairs.
    """
    examples, splits, measures = request.examples, ["test"], list(TEST_CORRELATIONS)
    if "dev" in examples.splits:
        splits.append("dev")
        measures += DEV_CORRELATIONS
    rows = default_training_rows(examples)
    if "dev" in examples.splits and "train" not in examples.splits:
        rows = np.flatnonzero(examples.splits == "dev")
    for outcome in _cosines(examples, request.make_features(rows), splits):
        yield noting_undefined(replace(outcome, fitted_on=rows).measured(examples, measures))


def evaluate_sts(request: EvaluationRequest) -> Iterator[Outcome]:
    """Score a year of SemEval's STS: each aggregation over its subsets, and then each subset."""
    subsets = list(dict.fromkeys(request.examples.splits.tolist()))
    measures = [Measure(name) for name in STS_METRICS]
    measures += [Measure(name, subset=subset) for subset in subsets for name in CORRELATIONS]
    for outcome in _cosines(request.examples, request.features, subsets):
        all_test = replace(outcome, dev_splits=())  # whatever the subsets are called
        yield noting_undefined(all_test.measured(request.examples, measures))


def _cosines(examples: Examples, features: Features, splits: Sequence[str]) -> Iterator[Outcome]:
    """Yield each variant's cosines on these splits, with a note on any zero vectors."""
    rows_of = {split: examples.rows(split) for split in splits}
    scored = np.concatenate(list(rows_of.values()))
    for variant, tensor in enumerate(features.vectors):
        vectors = tensor.cpu().numpy()
        found = {split: (rows, similarities(vectors, rows)) for split, rows in rows_of.items()}
        zeros = int((~vectors.any(1)).reshape(-1, 2).any(1)[scored].sum())
        notes = [f"{zeros} pair(s) have a zero vector, and so a cosine of 0"] if zeros else []
        yield Outcome(variant, found, notes=notes)
