"""Defines the metrics of two classes that try every threshold on a probe's margins, such as AUROC.

Rows with equal margins fall on the same side of every threshold, as in scikit-learn.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.metrics import multilabel
from layerprobe.metrics.metric import PERCENT, Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import RESAMPLES, Draws, Floats, half_count

NEGATIVES_PER_FALSE_POSITIVE = 100
"""One false positive is allowed for so many negative rows. With fewer, 1% cannot be measured."""
_AUROC, _AVERAGE_PRECISION, _RECALL = range(3)


class _Thresholds(NamedTuple):
    """The distinct margins of the positive rows, from the highest, and the rows that reach each."""

    positives: Ints
    """The positive rows, by falling margin."""
    negatives: Ints
    positives_reaching: Ints
    """(thresholds,) how many of `positives` have at least this margin."""
    negatives_reaching: Ints
    negatives_above: Ints
    """The same as `negatives_reaching`, without those that tie."""


def _thresholds(predictions: Predictions) -> _Thresholds:
    rising = -predictions["margin"]
    order = np.argsort(rising, kind="stable")
    is_positive = (predictions["label"] == predictions.positive)[order]
    positives, negatives = order[is_positive], order[~is_positive]
    levels, sizes = np.unique(rising[positives], return_counts=True)
    reaching = np.searchsorted(rising[negatives], levels, "right")
    above = np.searchsorted(rising[negatives], levels, "left")
    return _Thresholds(positives, negatives, sizes.cumsum(), reaching, above)


def _value(which: int, predictions: Predictions) -> float:
    found = _thresholds(predictions)
    positives, negatives = len(found.positives), len(found.negatives)
    if not positives or not negatives:
        return np.nan
    true, false = found.positives_reaching, found.negatives_reaching
    gained = np.diff(true, prepend=0)
    if which == _AUROC:
        hits = gained @ (1 - (false + found.negatives_above) / (2 * negatives))
    elif which == _AVERAGE_PRECISION:
        hits = gained @ (true / (true + false))
    else:
        hits = gained[NEGATIVES_PER_FALSE_POSITIVE * false <= negatives].sum()
    return round(100 * float(hits) / positives, 2)


def _resampled_together(predictions: Predictions) -> Draws:
    """Return all three metrics as (3, 1 + RESAMPLES) values, from one pass over the thresholds."""
    found, resampling = _thresholds(predictions), predictions.resampling
    negatives = resampling.sums(predictions["label"] != predictions.positive)
    # No resample holds a negative above the highest one seen, though new data may. Precision and
    # recall hang on those few rows, so each resample gets Jeffreys' half a count of them.
    unseen = np.r_[0, half_count(3)]
    allowed = negatives / NEGATIVES_PER_FALSE_POSITIVE - unseen
    # The upward bias of average precision vanishes as it nears 100, and so must this correction.
    unseen_in_precision = unseen * (1 - _value(_AVERAGE_PRECISION, predictions) / 100) + 1e-12
    has_ties = bool((found.negatives_above != found.negatives_reaching).any())
    without_ties = resampling.running_counts(found.negatives, found.negatives_above)
    positives, inversions, precisions, recalled = np.zeros((4, 1 + RESAMPLES))
    for true, false in zip(  # (a few thresholds, 1 + RESAMPLES) each
        resampling.running_counts(found.positives, found.positives_reaching),
        resampling.running_counts(found.negatives, found.negatives_reaching),
        strict=True,
    ):
        gained = np.empty_like(true)
        gained[0] = true[0] - positives
        np.subtract(true[1:], true[:-1], out=gained[1:])
        positives = true[-1].copy()
        outranking = (false + next(without_ties)) / 2 if has_ties else false
        inversions += np.einsum("ij,ij->j", gained, outranking)
        if (false[0] <= allowed).any():
            recalled += (gained * (false <= allowed)).sum(0)
        false += true
        false += unseen_in_precision  # never 0, so nothing is divided by 0
        precisions += np.einsum("ij,ij->j", gained, np.divide(true, false, out=true))
    hits = np.stack([positives - inversions / negatives, precisions, recalled])
    return Draws(np.where(negatives > 0, 100 * hits / positives, np.nan))


def _resampled(which: int, predictions: Predictions) -> Draws:
    positives = int((predictions["label"] == predictions.positive).sum())
    rarer = min(positives, len(predictions) - positives)
    # A row that moves to a random rank changes an area by about half of its class's share.
    step = (50 / max(rarer, 1), 50 / max(positives, 1), 100 / max(positives, 1))[which]
    return Draws(predictions.resampled(_resampled_together).values[which], step)


def _has_rows(least_negatives: int, examples: Examples) -> bool:
    """Return whether a task has two classes, and tests a positive row and enough negative ones."""
    if not examples.is_binary:
        return False
    is_positive = examples.scored_labels("test") == examples.classes.index(examples.positive)
    return bool(is_positive.any() and (~is_positive).sum() >= least_negatives)


def _metric(
    which: int, title: str, chance: Callable[[Floats, int], float], least_negatives: int = 1
) -> Metric:
    return Metric(
        title,
        partial(_value, which),
        PERCENT,
        partial(_resampled, which),
        applies_to=partial(_has_rows, least_negatives),
        needs_margins=True,
        chance=chance,
        inverted_below=50.0 if which == _AUROC else None,
        requirement=f"two classes, and at least 1 positive and {least_negatives} negative "
        "example(s) in both dev and test",
    )


THRESHOLD_METRICS = {
    "auroc": _metric(_AUROC, "AUROC", lambda shares, positive: 50.0),
    "average_precision": replace(
        _metric(
            _AVERAGE_PRECISION, "average precision", lambda shares, positive: 100 * shares[positive]
        ),
        multilabel=multilabel.AVERAGE_PRECISION,
    ),
    "recall_at_1pct_fpr": _metric(
        _RECALL,
        "recall at 1% false positives",
        lambda shares, positive: 100 / NEGATIVES_PER_FALSE_POSITIVE,
        NEGATIVES_PER_FALSE_POSITIVE,
    ),
}
