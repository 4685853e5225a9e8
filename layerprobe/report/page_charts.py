"""Computes what the page's templates need to draw charts as SVG: coordinates, colours and names.

The templates draw the charts themselves, since Matplotlib would take a hundred times as long.
"""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.colors import to_hex, to_rgb
from matplotlib.ticker import MaxNLocator

from layerprobe.report.charts import Curve, CurvePoint
from layerprobe.report.differences import DifferencePoint
from layerprobe.report.filters import Scope
from layerprobe.report.heatmaps import luminance

_DARKEST_ON_DARK = 0.14
"""The luminance below which a line has a contrast of less than about 3 on the dark page."""


class ChartArea:
    """Converts a chart's values to coordinates in its SVG, whose y axis runs down."""

    width, left, right, top, bottom = 300, 32, 292, 8, 158
    _INSET = 10

    def __init__(self, limits: tuple[float, float]) -> None:
        self._low, self._high = limits
        levels = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self._low, self._high)
        self.levels = [float(level) for level in levels if self._low <= level <= self._high]
        """The scores at which grid lines are drawn."""

    def x(self, share: float) -> float:
        """Return the x coordinate of a position from 0 to 1."""
        usable = self.right - self.left - 2 * self._INSET
        return round(self.left + self._INSET + share * usable, 1)

    def y(self, value: float) -> float:
        """Return the y coordinate of a score."""
        share = (value - self._low) / (self._high - self._low)
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def curve(self, points: Sequence[CurvePoint | DifferencePoint]) -> str:
        """Return the `points` attribute of the polyline through the scores."""
        return self._coordinates((point.x, point.score.value) for point in points)

    def band(self, points: Sequence[CurvePoint | DifferencePoint]) -> str:
        """Return the `points` attribute of the polygon that covers the scores' intervals."""
        known = [point for point in points if not math.isnan(point.score.low)]
        upper = [(point.x, point.score.high) for point in known]
        lower = [(point.x, point.score.low) for point in reversed(known)]
        return self._coordinates(upper + lower)

    def _coordinates(self, pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(share)},{self.y(value)}" for share, value in pairs)


def colour_style(colour: str) -> str:
    """Return the CSS variables of a curve's colour, with a paler one if the dark page needs it."""
    rgb = np.array(to_rgb(colour))
    if luminance(rgb) >= _DARKEST_ON_DARK:
        return f"--colour:{colour}"
    return f"--colour:{colour};--on-dark:{to_hex((0.25 + 0.75 * rgb).tolist())}"


def is_level(curve: Curve) -> bool:
    """Return whether a curve is that of a control with one score for all layers."""
    return not any(point.name for point in curve.points)


def point_name(point: CurvePoint, curve: Curve) -> str:
    """Return what to call a point among those of other curves."""
    # Both may name the pooling, which the point's name has in brackets.
    name = re.sub(r" \((.+?)\)", lambda x: "" if x[1] in curve.label else x[0], point.name)
    if curve.label in name:
        return name
    return f"{curve.label}, {name}" if name else curve.label


def curve_scope(curve: Curve) -> Scope:
    """Return the encoder and the pooling that a curve follows, for the filters."""
    encoders = (curve.encoder,) if curve.encoder else ()
    return Scope(encoders=encoders, poolings=(curve.pooling,) if curve.pooling else ())
