"""Where things go in a chart on the page. Matplotlib would take a hundred times as long."""

import math
from collections.abc import Iterable, Sequence

from matplotlib.ticker import MaxNLocator

from layerprobe.report.curves import Chart, Point


class ChartArea:
    """A chart's coordinates in its SVG, whose y runs down."""

    width, left, right, top, bottom = 300, 32, 292, 8, 158
    _INSET = 10

    def __init__(self, chart: Chart) -> None:
        self._low, self._high = chart.limits
        levels = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self._low, self._high)
        self.levels = [float(level) for level in levels if self._low <= level <= self._high]

    def x(self, share: float) -> float:
        return round(
            self.left + self._INSET + share * (self.right - self.left - 2 * self._INSET), 1
        )

    def y(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def curve(self, points: Sequence[Point]) -> str:
        return self._path((each.x, each.score.value) for each in points)

    def band(self, points: Sequence[Point]) -> str:
        known = [each for each in points if not math.isnan(each.score.low)]
        upper = [(each.x, each.score.high) for each in known]
        return self._path([*upper, *((each.x, each.score.low) for each in reversed(known))])

    def _path(self, pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(share)},{self.y(value)}" for share, value in pairs)
