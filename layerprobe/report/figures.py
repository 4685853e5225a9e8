"""The heat maps and curves as figures for a paper."""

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

from layerprobe.core.files import atomic_write
from layerprobe.report.curves import GREY, ChartGroup, Line
from layerprobe.report.grids import Grid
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


def save_figure(content: Grid | ChartGroup, caption: str, stem: Path) -> bool:
    """Write STEM.pdf and STEM.svg. Returns whether the PDF's font had every character."""
    with rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure = _heatmap(content) if isinstance(content, Grid) else _curves(content)
        width, height = figure.get_size_inches()
        title = textwrap.wrap(printable(content.title), int(12 * width))
        footer = textwrap.wrap(printable(caption), int(18 * width))
        figure.set_size_inches(width, height + 0.18 * len(title) + 0.125 * len(footer))
        figure.suptitle("\n".join(title), fontsize=10)
        figure.supxlabel("\n".join(footer), fontsize=7, color=GREY)
        for kind, undated in (("pdf", "CreationDate"), ("svg", "Date")):
            with atomic_write(stem.with_name(f"{stem.name}.{kind}")) as temporary:
                figure.savefig(temporary, metadata={undated: None})
            figure.set_layout_engine("none")  # it is laid out now
    return not any("Glyph" in str(warning.message) for warning in caught)


def _label(text: str) -> str:
    return shortened(printable(text), 60)


def _heatmap(grid: Grid) -> Figure:
    (down, across), (rgb, dark) = grid.values.shape, grid.colours()
    rows, columns = list(map(_label, grid.rows)), list(map(_label, grid.columns))
    for name, numbers in grid.beside.items():
        rows = [f"{row}, {name.lower()} {x.text}" for row, x in zip(rows, numbers, strict=True)]
    bare = grid.bare
    cell = (0.17, 0.17) if bare else (0.34 if across > 16 else 0.48, 0.25)
    longest = max(map(len, columns))
    slanted = longest > (2 if bare else 5)
    width = max(4.0, 0.4 + 0.065 * max(map(len, rows)) + cell[0] * across + 0.8 * bare)
    figure = Figure((width, 0.55 + cell[1] * down + 0.05 * longest * slanted), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(np.arange(across + 1) - 0.5, np.arange(down + 1) - 0.5, rgb / 255)
    for row, column in [] if bare else np.ndindex(down, across):
        verdict = grid.verdicts.get((row, column))
        colour, text = "white" if dark[row, column] else "black", grid.text(row, column)
        axes.text(
            column, row, text, color=colour, ha="center", va="center", size=7, in_layout=False
        )
        if verdict == "chosen":
            corner = column - 0.46, row - 0.45
            axes.add_patch(Rectangle(corner, 0.92, 0.9, fill=False, color="#FFB000", lw=1.4))
        elif verdict == "tied":
            axes.hlines(row + 0.26, column - 0.28, column + 0.28, colour, linewidth=0.6)
    if bare:
        figure.colorbar(ScalarMappable(Normalize(0, 1), grid.palette), ax=axes, shrink=0.6)
    axes.set_xticks(range(across), columns, fontsize=7)
    if slanted:
        axes.set_xticklabels(columns, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(down), rows, fontsize=7 if bare else 8)
    axes.set(xlim=(-0.5, across - 0.5), ylim=(down - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _curves(sheet: ChartGroup) -> Figure:
    across = min(_ACROSS, len(sheet.charts))
    down, legend = -(-len(sheet.charts) // across), sheet.legend
    width = max(4.0, 2.5 * across)
    columns = max(1, int(width // (0.7 + 0.06 * max(len(_label(x.label)) for x in legend))))
    key = 0.1 + 0.18 * -(-len(legend) // columns)
    heights = [key, *[2.1 + 0.4 * sheet.slanted] * down]
    figure = Figure((width, sum(heights) + 0.2), layout="constrained")
    places = figure.add_gridspec(down + 1, across, height_ratios=heights)
    top = figure.add_subplot(places[0, :])
    top.set_axis_off()
    handles = [Line2D([], [], color=line.colour, dashes=line.dashes or ()) for line in legend]
    labels = [_label(line.label) for line in legend]
    top.legend(handles, labels, loc="center", ncols=columns, frameon=False, handlelength=3)
    for place, chart in enumerate(sheet.charts):
        axes = figure.add_subplot(places[1 + place // across, place % across])
        for line in chart.lines:
            _draw_line(axes, line)
        axes.set_title(
            f"{shortened(printable(chart.task), 32)}\n{chart.mark}".strip(), fontsize=8.5
        )
        axes.set(xlim=(-0.05, 1.05), ylim=chart.limits, xlabel=sheet.axis, ylabel=chart.metric)
        axes.set_xticks(list(sheet.ticks), list(map(printable, sheet.ticks.values())), fontsize=7)
        for label in axes.get_xticklabels():
            if sheet.slanted and not label.get_text().isdecimal():
                label.set(rotation=40, ha="right", rotation_mode="anchor")
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_line(axes: Axes, line: Line) -> None:
    joined, colour = [(p.x, *p.score) for p in line.points if p.joined], line.colour
    if joined[1:]:
        x, value, low, high = np.transpose(joined)
        if line.dashes:
            axes.plot(x, value, color=colour, dashes=line.dashes, lw=1)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.16, lw=0)
            axes.plot(x, value, "o-", color=colour, lw=1.3, ms=1.8 if joined[16:] else 3)
    for point in line.points:
        at, score = point.x, point.score
        if line.dashes and not (point.joined and joined[1:]):
            axes.plot([at - 0.04, at + 0.04], [score.value] * 2, c=colour, dashes=line.dashes, lw=1)
        elif not (point.joined and joined[1:]):
            axes.vlines(at, score.low, score.high, colour, alpha=0.5)
            axes.plot(at, score.value, "o", color=colour, ms=3)
        if point.chosen:
            axes.plot(at, score.value, "o", mfc="none", mec="black", ms=7, mew=0.9)
