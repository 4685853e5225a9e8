"""Draws a heat map at a given width. Lengths are in inches.

Numbers keep their size. If they do not fit, the map is turned, or split, or shows colours alone
above a colour bar.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from layerprobe.report.figure_text import (
    EDGE,
    LINE,
    STYLE,
    TALLEST,
    add_axes,
    line_count,
    spaced_ticks,
    text_width,
    wrap,
)
from layerprobe.report.heatmaps import Heatmap

_PAD = 0.05
_WIDEST_SQUARE, _ROW_HEIGHT = 0.6, 0.17
_LONGEST_UPRIGHT_LABEL = 1.1
_ROW_LABEL_SHARE = 0.36
_BAR_HEIGHT, _BAR_STEPS = 0.08, 48  # Matplotlib would turn a bar of 50 steps into pixels


@dataclass(frozen=True)
class MapFigure:
    """A heat map, or a part of one, as it goes into one figure."""

    heatmap: Heatmap
    width: float
    rows: Sequence[str]
    columns: Sequence[str]
    down: str
    across: str
    texts: NDArray[Any]
    """(rows, columns), like the arrays that follow."""
    rgb: NDArray[Any]
    dark: NDArray[np.bool_]
    statuses: NDArray[Any]
    has_numbers: bool = True

    def turned(self) -> "MapFigure":
        """Return it with its rows as columns."""
        names = "texts", "rgb", "dark", "statuses"
        arrays = {name: getattr(self, name).swapaxes(0, 1) for name in names}
        labels: dict[str, Any] = {"rows": self.columns, "columns": self.rows}
        return replace(self, **labels, down=self.across, across=self.down, **arrays)

    def part(self, rows: slice, columns: slice) -> "MapFigure":
        """Return some of its rows and columns."""
        names = "texts", "rgb", "dark", "statuses"
        arrays = {name: getattr(self, name)[rows, columns] for name in names}
        return replace(self, rows=self.rows[rows], columns=self.columns[columns], **arrays)

    @cached_property
    def layout(self) -> "_HeatmapLayout":
        """Its sizes and wrapped labels."""
        return _HeatmapLayout(self)


def fit_heatmap(heatmap: Heatmap, width: float) -> list[MapFigure]:
    """Return the figures that show a whole heat map at a width: one, unless it must be split.

    A map that says what its rows are is never turned, as its title may rely on that.
    """
    with rc_context(STYLE):
        whole = _whole(heatmap, width)
        ways = [whole] if heatmap.down else [whole, whole.turned()]
        if heatmap.scale_label:
            fitting = [way for way in ways if way.layout.fits]
            return fitting[:1] or [replace(whole, has_numbers=False)]
        splits = list(map(_split, ways))
        if len(splits[0]) == 1:
            return splits[0]
        # On a tie the turned map wins, as its parts each keep a task's layers together.
        return min(reversed(splits), key=len)


def _whole(heatmap: Heatmap, width: float) -> MapFigure:
    """Return a map with its extra columns as further squares, which are white."""
    (rgb, dark), extra = heatmap.colours(), heatmap.extra_columns
    texts = [
        [heatmap.text(row, column) for column in range(len(heatmap.columns))]
        + [numbers[row].text for numbers in extra.values()]
        for row in range(len(heatmap.rows))
    ]
    statuses = np.full(np.shape(texts), "", object)
    for place, status in heatmap.statuses.items():
        statuses[place] = status
    added = (0, 0), (0, len(extra))
    return MapFigure(
        heatmap,
        width,
        heatmap.rows,
        [*heatmap.columns, *map(str.lower, extra)],
        heatmap.down,
        heatmap.across,
        np.array(texts),
        np.pad(rgb, (*added, (0, 0)), constant_values=255),
        np.pad(dark, added),
        statuses,
    )


def _split(whole: MapFigure) -> list[MapFigure]:
    """Return the fewest even parts of a map that each have room for their numbers."""
    everything = slice(None)
    for count in range(1, len(whole.columns) + 1):
        columns = _even_slices(len(whole.columns), count)
        if all(whole.part(everything, some).layout.is_narrow_enough for some in columns):
            break
    for count in range(1, len(whole.rows) + 1):
        rows = _even_slices(len(whole.rows), count)
        parts = [whole.part(down, across) for across in columns for down in rows]
        if all(part.layout.height <= TALLEST for part in parts):
            break
    return parts


def _even_slices(length: int, count: int) -> list[slice]:
    size = math.ceil(length / count)
    return [slice(start, start + size) for start in range(0, length, size)]


class _HeatmapLayout:
    """The sizes and wrapped labels of a map: row labels on the left, and all else below."""

    def __init__(self, figure: MapFigure) -> None:
        inner, across = figure.width - 2 * EDGE, len(figure.columns)
        self.rows = [wrap(label, _ROW_LABEL_SHARE * inner) for label in figure.rows]
        self.row_label_width = max(map(text_width, self.rows)) + _PAD
        # The label of the rows is wrapped to this height, so its own width is not yet known.
        self.grid_height = self._grid_height(figure, inner - self.row_label_width)
        self.down = wrap(figure.down, max(self.grid_height, 2.0))
        self.left = EDGE + self.row_label_width + (LINE * line_count(self.down) if self.down else 0)
        free = figure.width - EDGE - self.left
        square = min(free / across, _WIDEST_SQUARE)
        self.grid_width = square * across

        self.columns = [wrap(label, _LONGEST_UPRIGHT_LABEL) for label in figure.columns]
        widths = [text_width(label) for label in self.columns]
        is_name = [not (label.isdecimal() and len(label) < 4) for label in self.columns]
        too_wide = any(
            name and width > square - _PAD for width, name in zip(widths, is_name, strict=True)
        )
        self.upright = [name and too_wide for name in is_name]
        self.column_sizes, heights = [], []
        for label, width, upright in zip(self.columns, widths, self.upright, strict=True):
            thickness = LINE * line_count(label)
            self.column_sizes.append(thickness if upright else width + _PAD / 2)
            heights.append(width if upright else thickness)
        longest = max(map(str, figure.texts.flat), key=len)
        self.is_narrow_enough = max(text_width(longest) + _PAD, *self.column_sizes) <= square

        # A long label of the rows overhangs a low map at both ends.
        overhang = max(0.0, text_width(self.down) - self.grid_height) / 2
        self.top = EDGE + max(overhang, 0 if figure.has_numbers else LINE / 2)
        self.across = wrap(figure.across, free)
        self.across_top = self.top + self.grid_height + _PAD + max(heights) + 0.02
        bottom = self.across_top + (LINE * line_count(self.across) if self.across else 0)
        self.bar_top = bottom + 1.5 * _PAD
        if figure.heatmap.scale_label:
            bottom = self.bar_top + _BAR_HEIGHT + 2 * (LINE + _PAD)
        self.height = max(bottom, self.top + self.grid_height + overhang) + EDGE
        self.fits = self.is_narrow_enough and self.height <= TALLEST

    def _grid_height(self, figure: MapFigure, width: float) -> float:
        down, across = len(figure.rows), len(figure.columns)
        if not figure.has_numbers:  # squares, unless a few rows can be made tall enough to label
            side = min(width / across, 0.3)
            return min(down * max(side, min(LINE, 2.5 / down)), TALLEST - 2.2)
        tallest = 0.28 if figure.heatmap.down else _ROW_HEIGHT  # a matrix looks best in squares
        low_row = min(tallest, max(LINE + 0.02, 4 / down))
        return down * max(low_row, LINE * line_count(*self.rows) + 0.015)


def draw_heatmap(content: MapFigure) -> Figure:
    """Draw a map with its labels, and with a colour bar if all its squares share a scale."""
    with rc_context(STYLE):
        layout, (down, across) = content.layout, content.texts.shape
        figure = Figure((content.width, layout.height), layout="none")  # type: ignore[arg-type]
        # A narrow map is centred, as far as the label under it leaves room.
        used = max(layout.grid_width, text_width(layout.across))
        spare = (content.width - EDGE - layout.left - used) / 2
        left = layout.left + spare + (used - layout.grid_width) / 2
        axes = add_axes(figure, left, layout.top, layout.grid_width, layout.grid_height)
        edges = np.arange(across + 1) - 0.5, np.arange(down + 1) - 0.5
        axes.pcolormesh(*edges, content.rgb / 255)
        axes.set(xlim=(-0.5, across - 0.5), ylim=(down - 0.5, -0.5))
        if content.has_numbers:
            _write_numbers(axes, content)
        _mark_choice(axes, content)
        _label_axes(axes, content)
        # The label of the rows may reach below the map, so it stays left of the label there.
        outside = layout.row_label_width + (used - layout.grid_width) / 2
        axes.yaxis.set_label_coords(-outside / layout.grid_width, 0.5)
        if content.heatmap.scale_label:
            width = min(1.8, content.width - 0.5)
            start = min(left + (layout.grid_width - width) / 2, content.width - width - 0.15)
            _draw_bar(add_axes(figure, start, layout.bar_top, width, _BAR_HEIGHT), content.heatmap)
    return figure


def _label_axes(axes: Axes, content: MapFigure) -> None:
    layout, (down, across) = content.layout, content.texts.shape
    places = [i * layout.grid_width / across for i in range(across)]
    kept = spaced_ticks(places, layout.columns, layout.column_sizes)
    axes.set_xticks(kept, [layout.columns[i] for i in kept])
    for i, label in zip(kept, axes.get_xticklabels(), strict=True):
        if layout.upright[i]:
            label.set(rotation=90, multialignment="right")
    places = [i * layout.grid_height / down for i in range(down)]
    kept = spaced_ticks(places, layout.rows, [LINE * line_count(row) for row in layout.rows])
    axes.set_yticks(kept, [layout.rows[i] for i in kept], va="center", multialignment="right")
    axes.set(xlabel=layout.across, ylabel=layout.down)
    axes.tick_params(length=0 if content.has_numbers else 1.5, pad=2 if content.has_numbers else 1)
    axes.spines[:].set_visible(False)


def _write_numbers(axes: Axes, content: MapFigure) -> None:
    """Write each value in its square."""
    for (row, column), text in np.ndenumerate(content.texts):
        colour = "white" if content.dark[row, column] else "black"
        axes.text(column, row, text, color=colour, ha="center", va="center_baseline")


def _mark_choice(axes: Axes, content: MapFigure) -> None:
    """Box the chosen variant, and underline those tied with it."""
    row_height = content.layout.grid_height / len(content.rows)
    below = min(0.4, 0.056 / row_height) if content.has_numbers else 0.25
    for (row, column), status in np.ndenumerate(content.statuses):
        colour = "white" if content.dark[row, column] else "black"
        if status == "chosen":
            box = Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color="#FFB000", lw=1.2)
            axes.add_patch(box).set(clip_on=False, zorder=4)
        elif status == "tied":
            axes.hlines(row + below, column - 0.3, column + 0.3, colour, linewidth=0.5)


def _draw_bar(axes: Axes, heatmap: Heatmap) -> None:
    """Draw the colour bar, in the colours that the map itself gives to its shades."""
    shades = (np.arange(_BAR_STEPS)[None] + 0.5) / _BAR_STEPS
    rgb, _ = replace(heatmap, values=shades, shades=shades).colours()
    colours = ScalarMappable(Normalize(*heatmap.scale), ListedColormap(rgb[0] / 255))
    Colorbar(axes, colours, orientation="horizontal", label=heatmap.scale_label)
    for steps in axes.collections:
        steps.set(edgecolor="face")  # or a PDF viewer shows seams between them
