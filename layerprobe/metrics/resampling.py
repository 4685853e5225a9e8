"""Draws bootstrap resamples. Cells that share examples get the same ones, so they can be paired."""

import copy
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy  # which imports its subpackages on first use
from numpy.typing import ArrayLike, NDArray

from layerprobe.core.threads import one_blas_thread

Floats = NDArray[np.float64]

RESAMPLES = 2000
NORMAL_95 = 1.959963984540054  # the normal distribution's quantile at 0.975
# More units are merged at random into this many groups, which are resampled instead. A sum
# over independent groups varies as the sum over their units does, at a bounded cost.
_MOST_UNITS = 4096
_BLOCK_VALUES = 1 << 20
_STOPS_AT_ONCE = 16  # so that a block stays in the processor's cache


class Draws(NamedTuple):
    """A score on the data as it is, followed by that score on each resample."""

    values: Floats
    step: float = 0.0
    """For a percentage: what one example is worth."""
    bounds: tuple[float, float] = (-100, 100)

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval, stretched if need be to hold the score, or NaN if undefined."""
        score, values = self.values[0], self.values[1:]
        if np.isnan(score) or np.isnan(values).mean() > 0.5:
            return np.nan, np.nan
        if self.step:
            # Proportions use the Jeffreys prior (add 0.5 to each count), so a score of 100 still
            # has a lower bound.
            hit, miss = self.step * half_count(1), self.step * half_count(2)
            values = 100 * (values + hit) / (100 + hit + miss)
        low, high = np.nanpercentile(values, [2.5, 97.5]).clip(*self.bounds)
        return float(min(low, score)), float(max(high, score))


def without_draws(score: float) -> Draws:
    """Return a score that cannot be resampled. It has no interval, and no gap to it has one."""
    return Draws(np.r_[score, np.full(RESAMPLES, np.nan)])


@cache
def half_count(seed: int) -> Floats:
    """Return the (RESAMPLES,) quantiles of a Gamma(1/2) count, in the random order of `seed`."""
    quantiles = scipy.special.gammaincinv(0.5, (np.arange(RESAMPLES) + 0.5) / RESAMPLES)
    return np.asarray(np.random.RandomState(seed).permutation(quantiles))


@lru_cache(maxsize=2)
def _counts(units: int) -> NDArray[np.float64]:
    """Return (units, 1 + RESAMPLES): ones, and then how often each resample holds each unit."""
    picks = np.random.RandomState(0).randint(units, size=(RESAMPLES, units), dtype=np.int32)
    counts = [np.ones(units), *(np.bincount(pick, minlength=units) for pick in picks)]
    return np.stack(counts, 1)


class Resampling:
    """The bootstrap resamples of a table's rows, which draw a whole unit at a time.

    Runs keep their draws, so the resamples must never change.

    Args:
        units: (rows,) the group, sentence or image that each row belongs to.
        widening: The factor by which `draws` stretches the spread.
    """

    def __init__(self, units: ArrayLike, widening: float = 1) -> None:
        self._widening = widening
        distinct, self._unit = np.unique(units, return_inverse=True)
        if len(distinct) > _MOST_UNITS:
            self._unit = np.random.RandomState(0).permutation(len(distinct))[self._unit]
            self._unit %= _MOST_UNITS
        self._counts = _counts(min(len(distinct), _MOST_UNITS))

    def restricted_to(self, rows: NDArray[np.bool_]) -> "Resampling":
        """Return the same resamples, for a table that holds only the rows of this mask."""
        restricted = copy.copy(self)
        restricted._unit = self._unit[rows]
        return restricted

    def percentage(self, hits: ArrayLike, counted: ArrayLike) -> Draws:
        """Return 100 * sum(hits) / sum(counted) on the data and each resample. Both are (rows,)."""
        step = 100 / max(int(np.count_nonzero(counted)), 1)
        return Draws(100 * (self.sums(hits) / self.sums(counted)), step)

    def sums(self, values: ArrayLike, categories: ArrayLike | None = None) -> Floats:
        """Return the total of (rows,) `values` on the data, and then on each resample.

        The result is (1 + RESAMPLES,). With `categories`, a number from 0 for each row, it is
        (categories, 1 + RESAMPLES).
        """
        amounts, units = np.asarray(values, float), len(self._counts)
        if categories is None:
            with one_blas_thread():  # it runs between one probe and the next
                return np.asarray(np.bincount(self._unit, amounts, units) @ self._counts)
        lines = np.asarray(categories)
        table = scipy.sparse.csr_array(
            (amounts, (lines, self._unit)), (int(lines.max()) + 1, units)
        )
        return np.asarray(table @ self._counts)

    def weights(self, rows: NDArray[Any]) -> Iterator[NDArray[np.float32]]:
        """Yield how often each resample holds each of `rows`, as (rows, a few resamples)."""
        width = max(1, _BLOCK_VALUES // len(rows))
        for start in range(0, 1 + RESAMPLES, width):
            yield self._counts[:, start : start + width].astype(np.float32)[self._unit[rows]]

    def running_counts(self, rows: NDArray[Any], stops: NDArray[Any]) -> Iterator[Floats]:
        """Yield how many of `rows[:stop]` each resample holds, as (a few stops, 1 + RESAMPLES).

        `stops` must not fall.
        """
        units, total, done = self._unit[rows].tolist(), np.zeros(1 + RESAMPLES), 0
        for start in range(0, len(stops), _STOPS_AT_ONCE):
            some = stops[start : start + _STOPS_AT_ONCE].tolist()
            block = np.empty((len(some), 1 + RESAMPLES))
            for line, stop in enumerate(some):
                for unit in units[done:stop]:  # several times faster than np.cumsum down the rows
                    total += self._counts[unit]
                block[line], done = total, stop
            yield block

    def draws(self, values: Floats, step: float, bounds: tuple[float, float]) -> Draws:
        """Return `values` with their spread widened by Student's t, as few units understate it."""
        n = len(self._counts)
        factor = np.sqrt(n / (n - 1)) * scipy.special.stdtrit(n - 1, 0.975) if n > 1 else np.nan
        spread = (values[1:] - values[0]) * self._widening * factor / NORMAL_95
        return Draws(np.r_[values[0], values[0] + spread], step, bounds)
