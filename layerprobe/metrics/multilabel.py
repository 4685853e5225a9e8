"""Defines the metrics of multi-label tasks: micro F1, macro F1 and average precision.

`label` and `prediction` are (rows, labels) booleans, and `scores` has the same shape. A mean over
labels covers those that the rows have an example of, so that it is the same mean for every variant.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.metrics.classification import percent
from layerprobe.metrics.metric import PERCENT, Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import RESAMPLES, Draws, Floats


def _f1_terms(predictions: Predictions) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the (rows, labels) shares of F1's numerator and of its denominator."""
    gold, found = (predictions[name].astype(np.int8) for name in ("label", "prediction"))
    return 2 * gold * found, gold + found


def _micro_f1(predictions: Predictions) -> float:
    hits, claims = _f1_terms(predictions)
    return percent(int(hits.sum()) / max(int(claims.sum()), 1))


def _resampled_micro_f1(predictions: Predictions) -> Draws:
    hits, claims = _f1_terms(predictions)
    return predictions.resampling.percentage(hits.sum(1), claims.sum(1))


def _macro_f1(predictions: Predictions) -> float:
    hits, claims = (terms.sum(0) for terms in _f1_terms(predictions))
    present = predictions["label"].any(0)
    return percent(float((hits[present] / claims[present]).mean())) if present.any() else np.nan


def _rows_reaching(gold: NDArray[np.bool_], scores: Floats) -> tuple[Ints, Ints]:
    """Return how many positive rows, and how many negative, score as high as each positive row.

    Both are (positive rows,), by falling score.
    """
    positives, negatives = np.sort(-scores[gold]), np.sort(-scores[~gold])
    return positives.searchsorted(positives, "right"), negatives.searchsorted(positives, "right")


def mean_average_precision(gold: NDArray[np.bool_], scores: Floats) -> float:
    """Return the mean over labels, from 0 to 1. Both arguments are (rows, labels)."""
    found = []
    for label in np.flatnonzero(gold.any(0)):
        true, false = _rows_reaching(gold[:, label], scores[:, label])
        found.append((true / (true + false)).mean())
    return float(np.mean(found)) if found else np.nan


def _average_precision(predictions: Predictions) -> float:
    return percent(mean_average_precision(predictions["label"], predictions["scores"]))


def _resampled_count(predictions: Predictions, rows: NDArray[np.bool_]) -> Floats:
    """Return how many of the rows in this mask the data holds, and then each resample."""
    if not rows.any():
        return np.zeros(1 + RESAMPLES)
    ones = np.ones(int(rows.sum()), int)
    return np.asarray(predictions.resampling.restricted_to(rows).sums(ones, 0 * ones)[0])


def resampled_f1_of_label(predictions: Predictions, label: int) -> Floats:
    """Return one label's (1 + RESAMPLES,) F1, from 0 to 1, or NaN where it has no example."""
    gold, found = predictions["label"][:, label], predictions["prediction"][:, label]
    hits, examples, claims = (_resampled_count(predictions, x) for x in (gold & found, gold, found))
    return np.where(examples > 0, 2 * hits / (examples + claims), np.nan)


def resampled_precision_of_label(predictions: Predictions, label: int) -> Floats:
    """Return the same for its average precision."""
    gold, scores = predictions["label"][:, label], predictions["scores"][:, label]
    order = np.argsort(-scores, kind="stable")
    true_stops, false_stops = _rows_reaching(gold, scores)
    positives, precisions = np.zeros((2, 1 + RESAMPLES))
    for true, false in zip(  # (a few thresholds, 1 + RESAMPLES) each
        predictions.resampling.running_counts(order[gold[order]], true_stops),
        predictions.resampling.running_counts(order[~gold[order]], false_stops),
        strict=True,
    ):
        gained, positives = np.diff(true, axis=0, prepend=positives[None]), true[-1]
        precisions += (gained * true / np.maximum(true + false, 1)).sum(0)
    return precisions / positives


def _resampled_mean(
    predictions: Predictions,
    of_label: Callable[[Predictions, int], Floats],
    centre: float | None = None,
) -> Draws:
    """Return a mean over labels, and its draws, moved so that their mean is `centre` or the score.

    A resample's score for a rare label is biased, and over many labels the bias stays while the
    noise averages out. So only the spread is taken from the resamples.
    """
    sizes, rng = predictions["label"].sum(0), np.random.RandomState(0)
    if not sizes.any():
        return Draws(np.full(1 + RESAMPLES, np.nan))
    total = np.zeros(1 + RESAMPLES)
    for label in np.flatnonzero(sizes):
        values = of_label(predictions, int(label))
        score = values[0]
        total += np.where(np.isnan(values), score, values)
        # Jeffreys' half a hit and half a miss: resampling two examples shows too little spread.
        hit, miss = rng.gamma(0.5, size=(2, RESAMPLES))
        total[1:] += ((1 - score) * hit - score * miss) / (sizes[label] + 1)
    means = total / np.count_nonzero(sizes)
    means[1:] += (means[0] if centre is None else centre) - means[1:].mean()
    return Draws(100 * means, 100 / int(sizes.sum()))


def _resampled_macro_f1(predictions: Predictions) -> Draws:
    return _resampled_mean(predictions, resampled_f1_of_label)


def _resampled_average_precision(predictions: Predictions) -> Draws:
    """Centre the draws on the precision among the other rows that score as high as a positive row.

    Average precision counts that row too, which flatters a label with few examples.
    """
    gold, of_others = predictions["label"], []
    for label in np.flatnonzero(gold.any(0)):
        true, false = _rows_reaching(gold[:, label], predictions["scores"][:, label])
        others = true + false - 1
        of_others.append(np.where(others > 0, (true - 1) / np.maximum(others, 1), 1).mean())
    return _resampled_mean(predictions, resampled_precision_of_label, float(np.mean(of_others)))


def _chance_of_micro_f1(shares: Floats, positive: int) -> float:
    """Return the score of giving every row the k commonest labels, for the best k."""
    hits = np.sort(shares)[::-1].cumsum()
    return float((200 * hits / (np.arange(1, len(hits) + 1) + hits[-1])).max())


MICRO_F1 = Metric(
    "micro F1",
    _micro_f1,
    PERCENT,
    _resampled_micro_f1,
    chance=_chance_of_micro_f1,
    requirement="a multi-label task",
)
# By chance, a label's F1 is highest if every row is given it.
MACRO_F1 = Metric(
    "macro F1",
    _macro_f1,
    PERCENT,
    _resampled_macro_f1,
    chance=lambda shares, positive: float((200 * shares / (1 + shares)).mean()),
)
AVERAGE_PRECISION = Metric(
    "average precision",
    _average_precision,
    PERCENT,
    _resampled_average_precision,
    chance=lambda shares, positive: float(100 * shares.mean()),
)
