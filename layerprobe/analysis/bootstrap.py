"""The bootstrap. Cells that share examples get the same resamples, so their draws are paired."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from layerprobe.core.threads import one_blas_thread

Floats = NDArray[np.float64]

RESAMPLES = 2000
NORMAL_95 = float(special.ndtri(0.975))
# More units are dealt at random into this many piles, which are resampled in their place. A sum
# over independent piles varies as the sum over their units does, at a bounded cost.
_MOST_UNITS = 4096
_BLOCK_VALUES = 1 << 20


class Draws(NamedTuple):
    """A score on the data as it is, and then on each resample."""

    values: Floats
    step: float = 0.0
    """For a percentage: what one example is worth."""
    bounds: tuple[float, float] = (-100, 100)

    def interval(self) -> tuple[float, float]:
        """The middle 95%, stretched if need be to hold the score. NaN if that is undefined."""
        score, values = self.values[0], self.values[1:]
        if np.isnan(score) or np.isnan(values).mean() > 0.5:
            return np.nan, np.nan
        if self.step:  # Jeffreys' half a hit and half a miss, or no mistakes would mean no doubt
            hit, miss = self.step * _half_counts()
            values = 100 * (values + hit) / (100 + hit + miss)
        low, high = np.nanpercentile(values, [2.5, 97.5]).clip(*self.bounds)
        return float(min(low, score)), float(max(high, score))


@cache
def _half_counts() -> Floats:
    """(2, RESAMPLES): the quantiles of a Gamma(1/2) count, in two random orders."""
    quantiles = special.gammaincinv(0.5, (np.arange(RESAMPLES) + 0.5) / RESAMPLES)
    return np.stack([np.random.RandomState(seed).permutation(quantiles) for seed in (1, 2)])


@lru_cache(maxsize=2)
def _counts(units: int) -> NDArray[np.float64]:
    """(units, 1 + RESAMPLES): ones, and then how often each resample holds each unit."""
    picks = np.random.RandomState(0).randint(units, size=(RESAMPLES, units), dtype=np.int32)
    counts = [np.ones(units), *(np.bincount(each, minlength=units) for each in picks)]
    return np.stack(counts, 1)


class Resampling:
    """Of rows, a whole unit at a time. Runs keep their draws, so these must never change."""

    def __init__(self, units: ArrayLike, widening: float = 1) -> None:
        self._widening = widening
        distinct, self._unit = np.unique(units, return_inverse=True)
        if len(distinct) > _MOST_UNITS:
            self._unit = np.random.RandomState(0).permutation(len(distinct))[self._unit]
            self._unit %= _MOST_UNITS
        self._counts = _counts(min(len(distinct), _MOST_UNITS))

    def sums(self, values: ArrayLike, kinds: ArrayLike | None = None) -> Floats:
        """(1 + RESAMPLES,) totals of a value for each row; with `kinds`, one line for each kind."""
        amounts, units = np.asarray(values, float), len(self._counts)
        if kinds is None:
            with one_blas_thread():  # it runs between one probe and the next
                return np.asarray(np.bincount(self._unit, amounts, units) @ self._counts)
        lines = np.asarray(kinds)
        table = sparse.csr_array((amounts, (lines, self._unit)), (int(lines.max()) + 1, units))
        return np.asarray(table @ self._counts)

    def weights(self, rows: NDArray[Any]) -> Iterator[NDArray[np.float32]]:
        """How often each resample holds each of `rows`, a few columns at a time."""
        width = max(1, _BLOCK_VALUES // len(rows))
        for start in range(0, 1 + RESAMPLES, width):
            yield self._counts[:, start : start + width].astype(np.float32)[self._unit[rows]]

    def draws(
        self, values: Floats, step: float = 0.0, bounds: tuple[float, float] = (-100, 100)
    ) -> Draws:
        """With the spread widened as Student's t widens it, since few units understate it."""
        n = len(self._counts)
        factor = np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.975) if n > 1 else np.nan
        spread = (values[1:] - values[0]) * self._widening * factor / NORMAL_95
        return Draws(np.r_[values[0], values[0] + spread], step, bounds)
