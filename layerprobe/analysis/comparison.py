"""Runs paired bootstrap tests between variants, corrected for multiple comparisons.

The largest standardised gap in each resample gives the threshold for all gaps at once (Westfall and
Young's single-step max-T). If all pairs count, it does not matter how the pair on show was picked.
If some variants were picked without the test data, only the pairs with those need count, as in
Dunnett's test, which gives narrower intervals. So does a list of pairs that was fixed in advance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from layerprobe.analysis.cells import ScoredCell
from layerprobe.core.errors import LayerprobeError
from layerprobe.metrics.resampling import NORMAL_95, Draws, Floats

MANY_VARIANTS = 100
"""With more variants than this, a report compares each with the chosen one only."""
_ROWS_AT_ONCE = 64  # so that a block of gaps stays in the processor's cache


class Gap(NamedTuple):
    """A difference of two scores, with its corrected 95% interval and p-value."""

    value: float
    low: float
    high: float
    p: float

    @property
    def significant(self) -> bool:
        """Whether the interval excludes zero."""
        return self.low > 0 or self.high < 0


class PairedTests:
    """The tests between pairs of some scores that were drawn from the same resamples.

    Args:
        draws: For each score, (1 + resamples,) values: the score, and then its bootstrap draws.
        references: If given, only the pairs that hold one of these scores are tested. They must
            have been picked without looking at the scores.
        pairs: If given instead, only these pairs are tested. They too must have been picked so.
    """

    def __init__(
        self,
        draws: Sequence[Draws],
        references: Sequence[int] | None = None,
        pairs: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        values = np.stack([drawn.values for drawn in draws])
        self._scores, self._step = values[:, 0], max(drawn.step for drawn in draws)
        noise = np.nan_to_num(values[:, 1:] - values[:, :1])
        self._has_interval = np.isnan(values).mean(1) <= 0.5
        self._references = references
        self._pairs = None if pairs is None else set(map(frozenset, pairs))
        products = noise @ noise.T / noise.shape[1]
        variances = (products.diagonal() + products.diagonal()[:, None] - 2 * products).clip(0)
        # As if one more example had split them: agreeing on a few examples proves little.
        self._errors = np.sqrt(variances + self._step**2 + 1e-12)
        if pairs is None:
            largest = _largest_gaps(noise, self._errors, references)
        else:
            a, b = np.transpose(pairs)
            largest = (np.abs(noise[a] - noise[b]) / self._errors[a, b, None]).max(0)
        self._max_t = np.sort(largest)
        self._threshold = max(np.quantile(self._max_t, 0.95, method="higher"), NORMAL_95)

    def gap(self, a: int, b: int) -> Gap:
        """Return score number `a` minus score number `b`.

        One example's worth is added to the margin, as in McNemar's continuity correction.
        """
        if not self._covers(a, b):
            raise ValueError(f"the correction does not cover the pair of scores {a} and {b}")
        value, error = float(self._scores[a] - self._scores[b]), self._errors[a, b]
        if not (self._has_interval[a] and self._has_interval[b]):
            return Gap(value, np.nan, np.nan, np.nan)
        margin = float(self._step + self._threshold * error)
        size = max(abs(value) - self._step, 0) / error
        as_large = len(self._max_t) - int(self._max_t.searchsorted(size))
        share = (as_large + 1) / (len(self._max_t) + 1)
        return Gap(value, value - margin, value + margin, max(share, math.erfc(size / 2**0.5)))

    def _covers(self, a: int, b: int) -> bool:
        if self._pairs is not None:
            return frozenset((a, b)) in self._pairs
        return self._references is None or a in self._references or b in self._references


def _largest_gaps(noise: Floats, errors: Floats, references: Sequence[int] | None) -> Floats:
    """Return (resamples,): the largest standardised gap in each, over the pairs that are tested.

    `noise` is (scores, resamples), and `errors` is (scores, scores). A thousand scores make a
    billion gaps, so they are worked out in place and in float32, as the draws are saved.
    """
    values, scales = noise.astype(np.float32), (1 / errors).astype(np.float32)
    largest = np.zeros(noise.shape[1])
    for own in range(len(values)) if references is None else references:
        first = own + 1 if references is None else 0
        for start in range(first, len(values), _ROWS_AT_ONCE):
            others = slice(start, start + _ROWS_AT_ONCE)
            gaps = values[others] - values[own]
            gaps *= scales[own, others, None]
            np.maximum(largest, np.abs(gaps, out=gaps).max(0), out=largest)
    return largest


@dataclass(frozen=True)
class Comparison:
    """The paired tests between some variants on one task."""

    cells: list[ScoredCell]
    _tests: PairedTests

    def gap(self, a: ScoredCell, b: ScoredCell) -> Gap:
        """Return the score of `a` minus that of `b`."""
        return self._tests.gap(self._positions[a], self._positions[b])

    @cached_property
    def _positions(self) -> dict[ScoredCell, int]:
        return {cell: position for position, cell in enumerate(self.cells)}


def compare(
    cells: Sequence[ScoredCell], split: str = "test", chosen: Sequence[ScoredCell] | None = None
) -> Comparison:
    """Test all pairs of the cells of one task, on 'test' or on 'dev'.

    On dev, the gaps of a retrieval task are in the mean of its six recalls. With `chosen`, which
    must have been picked without that split's rows, only the pairs with one of those are tested.
    """
    _check_same_data(cells)
    references = None if chosen is None else [cells.index(cell) for cell in chosen]
    return Comparison(list(cells), PairedTests([cell.draws(split) for cell in cells], references))


def compare_pairs(pairs: Sequence[tuple[ScoredCell, ScoredCell]]) -> list[Gap]:
    """Return each pair's first test score minus its second, corrected over these pairs only."""
    cells = list(dict.fromkeys(cell for pair in pairs for cell in pair))
    _check_same_data(cells)
    numbers = [(cells.index(a), cells.index(b)) for a, b in pairs]
    tests = PairedTests([cell.draws() for cell in cells], pairs=numbers)
    return [tests.gap(a, b) for a, b in numbers]


def _check_same_data(cells: Sequence[ScoredCell]) -> None:
    if len({(cell.run.info["tasks"][cell.task]["hash"], cell.metric) for cell in cells}) > 1:
        raise LayerprobeError(
            f"The scores on {cells[0].task} come from different data or metrics, so they cannot be "
            "paired. Sweep with the same --data, --limit and --seed."
        )


def compare_with_chosen(cells: Sequence[ScoredCell], chosen: Sequence[ScoredCell]) -> Comparison:
    """Test each of a task's cells against the chosen ones, on test.

    Among many variants, correcting for all pairs would hide real gaps, so only these pairs count.
    That is valid only if the choice saw no test row. It did without dev data, and with folds.
    """
    saw_test = any(cell.dev is None or cell.folds for cell in chosen)
    return compare(cells, chosen=None if saw_test or len(cells) <= MANY_VARIANTS else chosen)


def compare_with_controls(cell: ScoredCell) -> dict[str, Gap]:
    """Return the cell's test score minus that of each of its controls, by the control's name."""
    if not cell.controls:
        return {}
    tests = PairedTests([cell.draws("test", control) for control in ("", *cell.controls)])
    return {control: tests.gap(0, i) for i, control in enumerate(cell.controls, 1)}
