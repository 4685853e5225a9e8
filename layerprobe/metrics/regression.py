"""Defines the metrics of predicted numbers: correlations and the mean squared error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy  # which imports its subpackages on first use
from numpy.typing import NDArray

from layerprobe.metrics.metric import Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import Draws, Floats

AGGREGATIONS = ("mean", "wmean", "all")
"""How papers sum up the subsets of an STS year: their mean, their mean weighted by size, or one
correlation over all their pairs."""
CORRELATION_BOUNDS = (-100.0, 100.0)
STANDARDISED = "standardised"
"""A column with each fold's predictions on one scale. Correlations use it if it is there."""


def _correlated(predictions: Predictions) -> NDArray[Any]:
    return predictions[STANDARDISED if STANDARDISED in predictions else "prediction"]


@dataclass(frozen=True)
class Correlation:
    """A correlation coefficient, from which the plain and the aggregated metrics are made."""

    title: str
    of_ranks: bool
    resampled: Callable[[Predictions], Draws]
    """Gives the coefficient on each resample, from -1 to 1."""

    def coefficient(self, found: NDArray[Any], gold: NDArray[Any]) -> float:
        """Return the coefficient, or NaN if either side is constant.

        It equals SciPy's, without the half second that importing `scipy.stats` takes.
        """
        if not (np.ptp(found) and np.ptp(gold)):
            return np.nan
        if self.of_ranks:
            found, gold = (pd.Series(side).rank().to_numpy() for side in (found, gold))
        return float(np.corrcoef(found, gold)[0, 1])

    def aggregate(self, subsets: Sequence[tuple[NDArray[Any], NDArray[Any]]], how: str) -> float:
        """Return one coefficient for several (found, gold) pairs, by one of `AGGREGATIONS`."""
        if how == "all":
            return self.coefficient(*map(np.concatenate, zip(*subsets, strict=True)))
        sizes = [len(gold) for _, gold in subsets] if how == "wmean" else None
        return float(np.average([self.coefficient(*pair) for pair in subsets], weights=sizes))

    def metric(self, how: str = "all") -> Metric:
        """Return the coefficient times 100 as a metric, summed up over subsets as `how` says."""

        def value(predictions: Predictions) -> float:
            subsets = map(predictions.subset, dict.fromkeys(predictions["split"].tolist()))
            return 100 * self.aggregate([(_correlated(s), s["label"]) for s in subsets], how)

        def resampled(predictions: Predictions) -> Draws:
            if how == "all":
                return Draws(100 * predictions.resampled(self.resampled).values)
            names, sizes = np.unique(predictions["split"], return_counts=True)
            values = [predictions.subset(name).resampled(self.resampled).values for name in names]
            return Draws(100 * np.average(values, 0, sizes if how == "wmean" else None))

        title = {"all": "{}", "mean": "mean {}", "wmean": "weighted mean {}"}[how]
        title = title.format(self.title)
        return Metric(title, value, CORRELATION_BOUNDS, resampled, inverted_below=0.0)


def _resampled_pearson(predictions: Predictions) -> Draws:
    # After this shift, a constant side has exactly no variance.
    x = _correlated(predictions) - _correlated(predictions)[0]
    y = predictions["label"] - predictions["label"][0]
    terms = np.ones(len(x)), x, y, x * x, y * y, x * y
    n, sx, sy, sxx, syy, sxy = map(predictions.resampling.sums, terms)
    return Draws(_coefficient(sxy - sx * sy / n, (sxx - sx * sx / n) * (syy - sy * sy / n)))


def _resampled_spearman(predictions: Predictions) -> Draws:
    """Rank every resample anew."""
    sides = _MidRanks(_correlated(predictions)), _MidRanks(predictions["label"])
    found = []
    for weights in predictions.resampling.weights(np.arange(len(predictions))):
        a, b = (side.centred(weights) for side in sides)
        aa, bb, ab = (
            np.einsum("ij,ij,ij->j", weights, *pair).astype(float)
            for pair in ((a, a), (b, b), (a, b))
        )
        found.append(_coefficient(ab, aa * bb))
    return Draws(np.concatenate(found))


def _coefficient(covariance: Floats, variance_product: Floats) -> Floats:
    return covariance / np.sqrt(np.where(variance_product > 0, variance_product, np.nan))


class _MidRanks:
    """Ranks one column under many resamples. Tied values share the mean of their ranks."""

    def __init__(self, values: Floats) -> None:
        _, self._level = np.unique(values, return_inverse=True)
        ones, rows = np.ones(len(values), np.float32), np.arange(len(values))
        self._members = scipy.sparse.csr_array((ones, (self._level, rows)))  # (levels, rows)

    def centred(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return twice each row's rank, less its mean. Both arrays are (rows, resamples)."""
        counts = self._members @ weights
        upto = np.cumsum(counts, 0, out=counts)
        ranks = upto - upto[-1]
        ranks[1:] += upto[:-1]
        return np.asarray(ranks[self._level])


def _squared_errors(predictions: Predictions) -> Floats:
    return np.asarray((predictions["prediction"] - predictions["label"]) ** 2)


def _mse(predictions: Predictions) -> float:
    return float(np.mean(_squared_errors(predictions)))


def _resampled_mse(predictions: Predictions) -> Draws:
    sums = predictions.resampling.sums
    return Draws(sums(_squared_errors(predictions)) / sums(np.ones(len(predictions))))


CORRELATIONS = {
    "pearson": Correlation("Pearson", of_ranks=False, resampled=_resampled_pearson),
    "spearman": Correlation("Spearman", of_ranks=True, resampled=_resampled_spearman),
}
CORRELATION_METRICS = {name: correlation.metric() for name, correlation in CORRELATIONS.items()}
STS_METRICS = {
    f"{name}_{how}": correlation.metric(how)
    for name, correlation in CORRELATIONS.items()
    for how in AGGREGATIONS
}
MSE = Metric("mean squared error", _mse, (0, np.inf), _resampled_mse)
