"""Draws the heat maps and layer curves as PDF and SVG figures for a paper."""

import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from layerprobe.core.files import atomic_write
from layerprobe.report.curves import GREY, ChartGroup, Curve
from layerprobe.report.heatmaps import Heatmap
from layerprobe.report.phrases import printable, shortened

_ACROSS = 4
# Text stays text, a $ begins no formula, and fonts are the TrueType that publishers ask for.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "layerprobe",
    "pdf.fonttype": 42,
    "font.size": 8,
}


def captioned_figure(content: Heatmap | ChartGroup, caption: str) -> Figure:
    """Draw a heat map or a group of charts, with its title above and `caption` below."""
    with rc_context(_STYLE):
        figure = _draw_heatmap(content) if isinstance(content, Heatmap) else _draw_charts(content)
        width, height = figure.get_size_inches()
        title = textwrap.wrap(printable(content.title), int(12 * width))
        footer = textwrap.wrap(printable(caption), int(18 * width))
        figure.set_size_inches(width, height + 0.18 * len(title) + 0.125 * len(footer))
        figure.suptitle("\n".join(title), fontsize=10)
        figure.supxlabel("\n".join(footer), fontsize=7, color=GREY)
    return figure


def save_figure(content: Heatmap | ChartGroup, caption: str, stem: Path) -> bool:
    """Write STEM.pdf and STEM.svg, and return whether the PDF's font had every character."""
    with rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure = captioned_figure(content, caption)
        for kind, undated in (("pdf", "CreationDate"), ("svg", "Date")):
            with atomic_write(stem.with_name(f"{stem.name}.{kind}")) as temporary:
                figure.savefig(temporary, metadata={undated: None})
            figure.set_layout_engine("none")  # it is laid out now
    return not any("Glyph" in str(warning.message) for warning in caught)


def _label(text: str) -> str:
    return shortened(printable(text), 60)


def _draw_heatmap(heatmap: Heatmap) -> Figure:
    (down, across), (rgb, dark) = heatmap.values.shape, heatmap.colours()
    rows, columns = list(map(_label, heatmap.rows)), list(map(_label, heatmap.columns))
    for name, numbers in heatmap.extra_columns.items():
        rows = [f"{row}, {name.lower()} {x.text}" for row, x in zip(rows, numbers, strict=True)]
    hide_numbers = heatmap.hide_numbers
    if hide_numbers:
        cell_width, cell_height = 0.17, 0.17
    else:
        cell_width, cell_height = 0.34 if across > 16 else 0.48, 0.25
    longest = max(map(len, columns))
    slanted = longest > (2 if hide_numbers else 5)
    width = 0.4 + 0.065 * max(map(len, rows)) + cell_width * across
    height = 0.55 + cell_height * down
    if hide_numbers:
        width += 0.8  # for the colour bar
    if slanted:
        height += 0.05 * longest
    if heatmap.across:
        height += 0.15
    figure = Figure((max(4.0, width), height), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(np.arange(across + 1) - 0.5, np.arange(down + 1) - 0.5, rgb / 255)
    if hide_numbers:
        colours = ScalarMappable(Normalize(*heatmap.scale), heatmap.palette)
        figure.colorbar(colours, ax=axes, shrink=0.6)
    else:
        _write_numbers(axes, heatmap, dark)
    _mark_choice(axes, heatmap, dark)
    axes.set_xlabel(heatmap.across)
    axes.set_xticks(range(across), columns, fontsize=7)
    if slanted:
        axes.set_xticklabels(columns, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(down), rows, fontsize=7 if hide_numbers else 8)
    axes.set(xlim=(-0.5, across - 0.5), ylim=(down - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _write_numbers(axes: Axes, heatmap: Heatmap, dark: NDArray[np.bool_]) -> None:
    """Write each value in its square."""
    for row, column in np.ndindex(heatmap.values.shape):
        colour, text = "white" if dark[row, column] else "black", heatmap.text(row, column)
        axes.text(
            column, row, text, color=colour, ha="center", va="center", size=7, in_layout=False
        )


def _mark_choice(axes: Axes, heatmap: Heatmap, dark: NDArray[np.bool_]) -> None:
    """Box the chosen variant, and underline those tied with it."""
    for (row, column), status in heatmap.statuses.items():
        colour = "white" if dark[row, column] else "black"
        if status == "chosen":
            corner = column - 0.46, row - 0.45
            axes.add_patch(Rectangle(corner, 0.92, 0.9, fill=False, color="#FFB000", lw=1.4))
        elif status == "tied":
            axes.hlines(row + 0.26, column - 0.28, column + 0.28, colour, linewidth=0.6)


def _draw_charts(group: ChartGroup) -> Figure:
    across = min(_ACROSS, len(group.charts))
    down, legend = math.ceil(len(group.charts) / across), group.legend
    width = max(4.0, 2.5 * across)
    columns = max(1, int(width // (0.7 + 0.06 * max(len(_label(x.label)) for x in legend))))
    legend_height = 0.1 + 0.18 * math.ceil(len(legend) / columns)
    chart_height = 2.5 if group.slanted else 2.1
    heights = [legend_height, *[chart_height] * down]
    figure = Figure((width, sum(heights) + 0.2), layout="constrained")
    layout = figure.add_gridspec(down + 1, across, height_ratios=heights)
    top = figure.add_subplot(layout[0, :])
    top.set_axis_off()
    handles = [Line2D([], [], color=curve.colour, dashes=curve.dashes or ()) for curve in legend]
    labels = [_label(curve.label) for curve in legend]
    top.legend(handles, labels, loc="center", ncols=columns, frameon=False, handlelength=3)
    for number, chart in enumerate(group.charts):
        axes = figure.add_subplot(layout[1 + number // across, number % across])
        for curve in chart.curves:
            _draw_curve(axes, curve)
        axes.set_title(
            f"{shortened(printable(chart.task), 32)}\n{chart.mark}".strip(), fontsize=8.5
        )
        axes.set(xlim=(-0.05, 1.05), ylim=chart.limits, xlabel=group.axis, ylabel=chart.metric)
        axes.set_xticks(list(group.ticks), list(map(printable, group.ticks.values())), fontsize=7)
        for label in axes.get_xticklabels():
            if group.slanted and not label.get_text().isdecimal():
                label.set(rotation=40, ha="right", rotation_mode="anchor")
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_curve(axes: Axes, curve: Curve) -> None:
    joined, colour = [(p.x, *p.score) for p in curve.points if p.joined], curve.colour
    has_line = len(joined) > 1
    if has_line:
        x, value, low, high = np.transpose(joined)
        if curve.dashes:
            axes.plot(x, value, color=colour, dashes=curve.dashes, lw=1)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.16, lw=0)
            axes.plot(x, value, "o-", color=colour, lw=1.3, ms=1.8 if len(joined) > 16 else 3)
    for point in curve.points:
        at, score = point.x, point.score
        stands_alone = not (point.joined and has_line)
        if stands_alone and curve.dashes:
            axes.plot(
                [at - 0.04, at + 0.04], [score.value] * 2, c=colour, dashes=curve.dashes, lw=1
            )
        elif stands_alone:
            axes.vlines(at, score.low, score.high, colour, alpha=0.5)
            axes.plot(at, score.value, "o", color=colour, ms=3)
        if point.chosen:
            axes.plot(at, score.value, "o", mfc="none", mec="black", ms=7, mew=0.9)
