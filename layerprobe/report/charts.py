"""Defines the records of a chart, which the page and the paper figures both draw."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from layerprobe.analysis.cells import Score
from layerprobe.report.heatmaps import MIN_SCORE_SPAN


class CurvePoint(NamedTuple):
    """One variant's score on a curve."""

    x: float
    """The position along the axis, from 0 to 1."""
    score: Score
    name: str
    chosen: bool = False
    joined: bool = True
    """Whether the line passes through it. Combinations stand alone, since they have no depth."""
    seeds: int = 1
    """How many seeds its score is the mean of."""


class Curve(NamedTuple):
    """The scores of one pooling, encoder or control across layers."""

    label: str
    colour: str
    points: Sequence[CurvePoint]
    dashes: tuple[int, ...] = ()
    """The dash pattern, which only a control has."""
    marker: str = "o"
    """The shape of its points, in Matplotlib's notation. A level line has none."""
    encoder: str = ""
    """The label of the encoder that it follows, in a chart of several."""
    pooling: str = ""
    """The pooling of its points, if they have just one."""


class Chart(NamedTuple):
    """The curves of one task."""

    task: str
    mark: str
    metric: str
    curves: Sequence[Curve]
    task_name: str = ""
    """The name to show for the task."""
    shared_limits: tuple[float, float] | None = None
    """The range of the y axis, if the chart shares one with those of other encoders."""

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the y axis, which is never so tight that noise looks like a trend."""
        if self.shared_limits is not None:
            return self.shared_limits
        values = [
            value
            for curve in self.curves
            for point in curve.points
            for value in (point.score[:1] if curve.dashes else point.score)  # controls have no band
            if not math.isnan(value)
        ]
        low, high = min(values), max(values)
        margin = max(0.06 * (high - low), (MIN_SCORE_SPAN - (high - low)) / 2)
        beyond = max(0.0, high + margin - 100 - 0.05 * (high - low + 2 * margin))
        return low - margin - (beyond if high - low < MIN_SCORE_SPAN else 0), high + margin - beyond


class ChartGroup(NamedTuple):
    """Some charts, one for each task, that share an x axis and a legend."""

    title: str
    axis: str
    ticks: Mapping[float, str]
    charts: Sequence[Chart]
    encoders: Sequence[str] = ()
    """The labels of the encoders that it shows."""

    @property
    def legend(self) -> list[Curve]:
        """One curve for each label, with the controls last."""
        curves = {curve.label: curve for chart in self.charts for curve in chart.curves}.values()
        return sorted(curves, key=lambda curve: bool(curve.dashes))

    @property
    def slanted(self) -> bool:
        """Whether the tick labels are so long that they must be slanted."""
        return any(len(label) > 4 for label in self.ticks.values())


def with_shared_limits(groups: Sequence[ChartGroup]) -> list[ChartGroup]:
    """Return the groups with one y range for each task, which holds that task's curves in all."""
    merged: dict[str, Chart] = {}
    for chart in (chart for group in groups for chart in group.charts):
        earlier = merged[chart.task].curves if chart.task in merged else []
        merged[chart.task] = chart._replace(curves=[*earlier, *chart.curves])
    limits = {task: chart.limits for task, chart in merged.items()}
    return [
        group._replace(charts=[c._replace(shared_limits=limits[c.task]) for c in group.charts])
        for group in groups
    ]
