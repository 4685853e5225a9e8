"""Paired tests between variants, corrected for their number.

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
    """A difference of scores. The interval and p-value are corrected."""

    value: float
    low: float
    high: float
    p: float

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0


class PairedTests:
    """Among scores that were drawn from the same resamples."""

    def __init__(self, draws: Sequence[Draws]) -> None:
        values = np.stack([each.values for each in draws])
        self._scores, self._step = values[:, 0], max(each.step for each in draws)
        noise = np.nan_to_num(values[:, 1:] - values[:, :1])
        self._known = np.isnan(values).mean(1) <= 0.5
        self._errors, self._largest = np.empty((len(draws), len(draws))), np.zeros(noise.shape[1])
        for i, own in enumerate(noise):
            gaps = own - noise[i:]
            # As if one more example had split them: agreeing on a few examples proves little.
            errors = np.sqrt((gaps * gaps).mean(1) + self._step**2 + 1e-12)
            self._errors[i, i:] = self._errors[i:, i] = errors
            self._largest = np.maximum(self._largest, (np.abs(gaps) / errors[:, None]).max(0))
        self._threshold = max(np.quantile(self._largest, 0.95, method="higher"), NORMAL_95)

    def gap(self, a: int, b: int) -> Gap:
        """Score `a` less score `b`. One example's worth corrects for continuity, as in McNemar."""
        value, error = float(self._scores[a] - self._scores[b]), self._errors[a, b]
        if not (self._known[a] and self._known[b]):
            return Gap(value, np.nan, np.nan, np.nan)
        margin = float(self._step + self._threshold * error)
        size = max(abs(value) - self._step, 0) / error
        share = (np.count_nonzero(self._largest >= size) + 1) / (len(self._largest) + 1)
        return Gap(value, value - margin, value + margin, max(share, 2 * special.ndtr(-size)))


@dataclass(frozen=True)
class Comparison:
    """Variants on one task."""

    cells: list[ScoredCell]
    _tests: PairedTests

    def gap(self, a: ScoredCell, b: ScoredCell) -> Gap:
        """`a` less `b`."""
        return self._tests.gap(self.cells.index(a), self.cells.index(b))


def compare(cells: Sequence[ScoredCell], split: str = "test") -> Comparison:
    """On 'test', or on 'dev'. There, retrieval's gaps are in the mean of its six recalls."""
    if len({(cell.run.info["tasks"][cell.task]["hash"], cell.metric) for cell in cells}) > 1:
        raise LayerprobeError(
            f"The scores on {cells[0].task} come from different data or metrics, so they cannot be "
            "paired. Sweep with the same --data, --limit and --seed."
        )
    return Comparison(list(cells), PairedTests([cell.draws(split) for cell in cells]))


def against_controls(cell: ScoredCell) -> dict[str, Gap]:
    """The cell's test score less each of its controls'."""
    if not cell.controls:
        return {}
    tests = PairedTests([cell.draws("test", control) for control in ("", *cell.controls)])
    return {control: tests.gap(0, i) for i, control in enumerate(cell.controls, 1)}
