"""Statistics of some rows of a table, under every resample at once."""

import numpy as np
from numpy.typing import NDArray

from layerprobe.analysis.bootstrap import Floats, Resampling


def pearson(resampling: Resampling, x: Floats, y: Floats, rows: NDArray[np.bool_]) -> Floats:
    """Pearson's r."""
    x, y = x - x[rows][0], y - y[rows][0]  # a constant side then has exactly no variance
    n, sx, sy, sxx, syy, sxy = (
        resampling.sums(each * rows) for each in (1, x, y, x * x, y * y, x * y)
    )
    return _ratio(sxy - sx * sy / n, (sxx - sx * sx / n) * (syy - sy * sy / n))


def spearman(resampling: Resampling, x: Floats, y: Floats, rows: NDArray[np.bool_]) -> Floats:
    """Spearman's rho, with every resample ranked anew."""
    sides, found = [_Ties(x[rows]), _Ties(y[rows])], []
    for weights in resampling.weights(np.flatnonzero(rows)):
        a, b = (side.centred_ranks(weights) for side in sides)
        aa, bb, ab = (
            np.einsum("ij,ij,ij->j", weights, *pair).astype(float)
            for pair in ((a, a), (b, b), (a, b))
        )
        found.append(_ratio(ab, aa * bb))
    return np.concatenate(found)


def median(resampling: Resampling, x: Floats, rows: NDArray[np.bool_]) -> Floats:
    """The middle value, or the mean of the middle two."""
    levels, kinds = np.unique(x, return_inverse=True)
    below = resampling.sums(rows, kinds).cumsum(0)
    half = below[-1] / 2
    middle = (levels[(below >= half).argmax(0)] + levels[(below > half).argmax(0)]) / 2
    return np.where(half > 0, middle, np.nan)


def _ratio(covariance: Floats, variances: Floats) -> Floats:
    return covariance / np.sqrt(np.where(variances > 0, variances, np.nan))


class _Ties:
    def __init__(self, values: Floats) -> None:
        self._order = np.argsort(values)
        _, self._level, sizes = np.unique(values, return_inverse=True, return_counts=True)
        self._stops = sizes.cumsum()

    def centred_ranks(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Twice each row's mid-rank, less its mean."""
        upto = weights[self._order].cumsum(0)[self._stops - 1]
        ranks = upto - upto[-1]
        ranks[1:] += upto[:-1]
        return np.asarray(ranks[self._level])
