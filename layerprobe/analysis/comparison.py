"""Runs paired bootstrap tests between variants, corrected for multiple comparisons.

The largest standardised gap in each resample gives the threshold for all gaps at once (Westfall and
Young's single-step max-T). All pairs count, so it does not matter how the pair on show was picked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from layerprobe.analysis.cells import ScoredCell
from layerprobe.core.errors import LayerprobeError
from layerprobe.metrics.resampling import NORMAL_95, Draws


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
    """The tests between all pairs of some scores that were drawn from the same resamples.

    Each of `draws` holds (1 + resamples,) values: the score, and then its bootstrap draws.
    """

    def __init__(self, draws: Sequence[Draws]) -> None:
        values = np.stack([drawn.values for drawn in draws])
        self._scores, self._step = values[:, 0], max(drawn.step for drawn in draws)
        noise = np.nan_to_num(values[:, 1:] - values[:, :1])
        self._has_interval = np.isnan(values).mean(1) <= 0.5
        self._errors = np.empty((len(draws), len(draws)))
        self._max_t = np.zeros(noise.shape[1])  # the largest standardised gap in each resample
        for i, own in enumerate(noise):
            gaps = own - noise[i:]
            # As if one more example had split them: agreeing on a few examples proves little.
            errors = np.sqrt((gaps * gaps).mean(1) + self._step**2 + 1e-12)
            self._errors[i, i:] = self._errors[i:, i] = errors
            self._max_t = np.maximum(self._max_t, (np.abs(gaps) / errors[:, None]).max(0))
        self._threshold = max(np.quantile(self._max_t, 0.95, method="higher"), NORMAL_95)

    def gap(self, a: int, b: int) -> Gap:
        """Return score number `a` minus score number `b`.

        One example's worth is added to the margin, as in McNemar's continuity correction.
        """
        value, error = float(self._scores[a] - self._scores[b]), self._errors[a, b]
        if not (self._has_interval[a] and self._has_interval[b]):
            return Gap(value, np.nan, np.nan, np.nan)
        margin = float(self._step + self._threshold * error)
        size = max(abs(value) - self._step, 0) / error
        share = (np.count_nonzero(self._max_t >= size) + 1) / (len(self._max_t) + 1)
        return Gap(value, value - margin, value + margin, max(share, 2 * special.ndtr(-size)))


@dataclass(frozen=True)
class Comparison:
    """The paired tests between some variants on one task."""

    cells: list[ScoredCell]
    _tests: PairedTests

    def gap(self, a: ScoredCell, b: ScoredCell) -> Gap:
        """Return the score of `a` minus that of `b`."""
        return self._tests.gap(self.cells.index(a), self.cells.index(b))


def compare(cells: Sequence[ScoredCell], split: str = "test") -> Comparison:
    """Test all pairs of the cells of one task, on 'test' or on 'dev'.

    On dev, the gaps of a retrieval task are in the mean of its six recalls.
    """
    if len({(cell.run.info["tasks"][cell.task]["hash"], cell.metric) for cell in cells}) > 1:
        raise LayerprobeError(
            f"The scores on {cells[0].task} come from different data or metrics, so they cannot be "
            "paired. Sweep with the same --data, --limit and --seed."
        )
    return Comparison(list(cells), PairedTests([cell.draws(split) for cell in cells]))


def compare_with_controls(cell: ScoredCell) -> dict[str, Gap]:
    """Return the cell's test score minus that of each of its controls, by the control's name."""
    if not cell.controls:
        return {}
    tests = PairedTests([cell.draws("test", control) for control in ("", *cell.controls)])
    return {control: tests.gap(0, i) for i, control in enumerate(cell.controls, 1)}
