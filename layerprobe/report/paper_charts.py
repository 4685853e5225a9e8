"""Draws a group of charts at a given width, with its legend above. Lengths are in inches."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from layerprobe.report.charts import Chart, ChartGroup, Curve
from layerprobe.report.curve_styles import GREY
from layerprobe.report.figure_text import (
    EDGE,
    FONT_SIZE,
    LINE,
    STYLE,
    TALLEST,
    add_axes,
    line_count,
    spaced_ticks,
    text_width,
    wrap,
)
from layerprobe.report.phrases import printable

_TITLE_SIZE = 8
_TITLE_LINE = LINE * _TITLE_SIZE / FONT_SIZE
_NARROWEST_PANEL, _WIDEST_PANEL = 1.45, 3.6
_PREFERRED_HEIGHT = 4.6
_Y_TICKS, _RIGHT, _GAP = 0.27, 0.09, 0.07
_HANDLE = 0.42  # a legend entry's line, with the space around it
_X_LIMITS = (-0.05, 1.05)
_MOST_MARKERS = 17


def split_charts(group: ChartGroup, width: float) -> list[ChartGroup]:
    """Return the group, or if it would be taller than a page, even parts of it that are not."""
    with rc_context(STYLE):
        for count in range(1, len(group.charts) + 1):
            size = math.ceil(len(group.charts) / count)
            parts = [
                group._replace(charts=group.charts[start : start + size])
                for start in range(0, len(group.charts), size)
            ]
            if all(_best_layout(part, width).height <= TALLEST for part in parts):
                break
    return parts


def draw_charts(group: ChartGroup, width: float, title: str = "", caption: str = "") -> Figure:
    """Draw the charts. A `title` goes above them and a `caption` below, if they are given."""
    with rc_context(STYLE):
        layout = _best_layout(group, width)
        title = wrap(title, width - 2 * EDGE, _TITLE_SIZE)
        caption = wrap(caption, width - 2 * EDGE)
        above = _TITLE_LINE * line_count(title) + _GAP if title else 0
        below = LINE * line_count(caption) + _GAP if caption else 0
        height = above + layout.height + below
        figure = Figure((width, height), layout="none")  # type: ignore[arg-type]
        layout.draw(figure, above + EDGE)
        if title:
            figure.suptitle(title, y=1 - EDGE / height, fontsize=_TITLE_SIZE, fontweight="normal")
        if caption:
            place = {"x": EDGE / width, "y": EDGE / height, "ha": "left"}
            figure.supxlabel(caption, fontsize=FONT_SIZE, color=GREY, **place)
    return figure


def _best_layout(group: ChartGroup, width: float) -> "_ChartLayout":
    """Return the layout with the largest panels that is not too tall, or else the lowest one."""
    narrowest = _NARROWEST_PANEL
    named = [x for x, label in group.ticks.items() if not label[:1].isdecimal()]
    if len(named) > 1:  # each name needs a line's room along the axis
        closest = min(b - a for a, b in pairwise(sorted(named)))
        narrowest = max(narrowest, 1.1 * LINE / closest + LINE + _Y_TICKS + _RIGHT + EDGE)
    most = max(1, min(len(group.charts), int(width / narrowest)))
    for across in range(min(most, math.ceil(width / _WIDEST_PANEL)), most + 1):
        layout = _ChartLayout(group, width, across)
        if layout.height <= _PREFERRED_HEIGHT:
            break
    return layout


class _ChartLayout:
    """The sizes and wrapped texts of a legend above a grid of panels, `across` to a row."""

    def __init__(self, group: ChartGroup, width: float, across: int) -> None:
        self._group, self._width, self._across = group, width, across
        inner = width - 2 * EDGE
        self._legend = [wrap(curve.label, inner - _HANDLE) for curve in group.legend]
        self._legend_columns, self._legend_height = _legend_shape(self._legend, inner)

        self._one_metric = len({chart.metric for chart in group.charts}) == 1
        self._plot_height = float(np.clip(0.52 * inner / across, 0.9, 2.4))
        self._metrics = [wrap(chart.metric, self._plot_height + LINE) for chart in group.charts]
        metric_width = LINE * line_count(*self._metrics)
        # If all panels have one metric, only those on the left name it.
        self._left = metric_width + _Y_TICKS
        self._between = _RIGHT + (_Y_TICKS if self._one_metric else self._left)
        free = inner - self._left - _RIGHT - (across - 1) * self._between
        self._plot_width = free / across

        self._titles = [
            wrap(f"{chart.task_name} {chart.mark}", self._plot_width + 2 * _RIGHT, _TITLE_SIZE)
            for chart in group.charts
        ]
        self._title_heights = [
            _TITLE_LINE * line_count(*self._titles[start : start + across]) + _GAP
            for start in range(0, len(self._titles), across)
        ]
        self._ticks, self._upright = self._fitting_ticks()
        self._tick_height = _GAP + max([LINE, *map(text_width, self._upright)])
        self._axis = wrap(group.axis, inner - self._left)
        rows = sum(x + self._plot_height + self._tick_height for x in self._title_heights)
        self.height = 2 * EDGE + self._legend_height + rows + LINE * line_count(self._axis)

    def _fitting_ticks(self) -> tuple[dict[float, str], list[str]]:
        """Return the ticks that there is room for, and those of their labels that stand upright."""
        places = sorted(self._group.ticks)
        labels = [printable(self._group.ticks[x]) for x in places]
        upright = [x for x in labels if self._group.slanted and not x.isdecimal()]
        sizes = [LINE if label in upright else text_width(label) + 0.05 for label in labels]
        scale = self._plot_width / (_X_LIMITS[1] - _X_LIMITS[0])
        kept = spaced_ticks([x * scale for x in places], labels, sizes)
        return {places[i]: labels[i] for i in kept}, upright

    def draw(self, figure: Figure, top: float) -> None:
        """Draw the legend and the panels, beginning `top` below the figure's upper edge."""
        self._draw_legend(add_axes(figure, EDGE, top, self._width - 2 * EDGE, self._legend_height))
        top += self._legend_height
        for number, chart in enumerate(self._group.charts):
            row, column = divmod(number, self._across)
            if column == 0:
                top += self._title_heights[row]
                top += self._plot_height + self._tick_height if row else 0
            left = EDGE + self._left + column * (self._plot_width + self._between)
            axes = add_axes(figure, left, top, self._plot_width, self._plot_height)
            self._draw_panel(axes, chart)
            axes.set_title(self._titles[number], fontsize=_TITLE_SIZE, pad=3)
            if column == 0 or not self._one_metric:
                axes.set_ylabel(self._metrics[number])
        middle = (self._left + self._width - _RIGHT) / 2
        top += self._plot_height + self._tick_height
        place = middle / self._width, 1 - top / figure.get_figheight()
        figure.text(*place, self._axis, ha="center", va="top")

    def _draw_legend(self, axes: Axes) -> None:
        """Draw the legend in axes of its own, where it can cover no data."""
        axes.set_axis_off()
        axes.legend(
            [Line2D([], [], **_line_style(curve)) for curve in self._group.legend],
            self._legend,
            loc="upper center",
            ncols=self._legend_columns,
            fontsize=FONT_SIZE,
            frameon=False,
            handlelength=2.8,
            handletextpad=0.5,
            columnspacing=1,
            labelspacing=0.3,
            borderpad=0,
            borderaxespad=0,
        )

    def _draw_panel(self, axes: Axes, chart: Chart) -> None:
        for curve in chart.curves:
            _draw_curve(axes, curve)
        axes.set(xlim=_X_LIMITS, ylim=chart.limits)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.set_xticks(list(self._ticks), list(self._ticks.values()))
        for label in axes.get_xticklabels():
            if label.get_text() in self._upright:
                label.set_rotation(90)
        axes.tick_params(labelsize=FONT_SIZE)
        axes.grid(axis="y", color="0.92", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)


def _legend_shape(labels: Sequence[str], width: float) -> tuple[int, float]:
    """Return the most columns in which a legend fits a width, and the height that it then has."""
    widths = np.array([text_width(label) + _HANDLE for label in labels])
    heights = np.array([LINE * line_count(label) + 0.02 for label in labels])
    for count in range(len(labels), 0, -1):
        columns = np.array_split(np.arange(len(labels)), count)  # as Matplotlib fills them
        if sum(widths[column].max() for column in columns) <= width:
            break
    return count, max(float(heights[column].sum()) for column in columns)


def _line_style(curve: Curve) -> dict[str, Any]:
    """Return the arguments with which Matplotlib draws a curve. A control's markers are hollow."""
    style = {"color": curve.colour, "marker": curve.marker, "markersize": 3}
    if curve.dashes:
        return style | {"dashes": curve.dashes, "lw": 0.8, "mfc": "white", "mew": 0.6}
    return style | {"lw": 1.1, "mew": 0.4}


def _draw_curve(axes: Axes, curve: Curve) -> None:
    joined, style = [(p.x, *p.score) for p in curve.points if p.joined], _line_style(curve)
    has_line = len(joined) > 1
    if has_line:
        x, value, low, high = np.transpose(joined)
        if not curve.dashes:
            axes.fill_between(x, low, high, color=curve.colour, alpha=0.16, lw=0)
        every = math.ceil(len(joined) / _MOST_MARKERS)
        axes.plot(x, value, markevery=every, zorder=2 if curve.dashes else 3, **style)
    for point in curve.points:
        at, score = point.x, point.score
        stands_alone = not (point.joined and has_line)
        if stands_alone and curve.dashes:
            axes.plot([at - 0.04, at, at + 0.04], [score.value] * 3, markevery=[1], **style)
        elif stands_alone:
            axes.vlines(at, score.low, score.high, curve.colour, alpha=0.5, lw=1.1)
            axes.plot(at, score.value, ls="none", **style)
        if point.chosen:
            axes.plot(at, score.value, "o", mfc="none", mec="black", ms=6, mew=0.8, zorder=4)
