"""Draws layers.png, the heat map of scores by layer and task that every run folder has."""

import textwrap
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.path import Path as Outline
from matplotlib.textpath import TextPath
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from layerprobe.core.files import atomic_write
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.heatmaps import CHOSEN_COLOUR, Heatmap, score_heatmaps
from layerprobe.results.ownership import FIGURE_MARK
from layerprobe.results.warnings import pointer_to_warnings

_UNDERLINE = Outline([(-10, -6), (10, -6), (10, -5.4), (-10, -5.4), (-10, -6)], closed=True)


def draw_layers_png(runs: ComparableRuns, path: Path) -> None:
    """Save the page's heat maps of scores as one figure: tasks down, layers across."""
    heatmaps = list(score_heatmaps(runs))
    longest = max(len(row) for heatmap in heatmaps for row in heatmap.rows)
    columns = max(len(heatmap.columns) for heatmap in heatmaps)
    width = max(7.5, 0.4 + max(2.8, 0.085 * longest) + 0.62 * columns)
    about = (
        f"Test scores, {runs.protocol_phrase}: accuracy, unless named. Darker is "
        "better, on a scale of each task's own. A box marks the best layer on validation data, if "
        "it stands out. Underlined scores do not differ significantly from it."
    )
    notes = [
        runs.brief_about(about),
        *runs.notes,
        *pointer_to_warnings(runs.warnings, "report.html"),
    ]
    lines = [line for note in notes for line in textwrap.wrap(note, int(15 * width))]
    heights = [0.4 * len(heatmap.rows) for heatmap in heatmaps]
    height = 0.15 * len(lines) + sum(heights) + 1.1 * len(heatmaps)
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = figure.subplots(len(heatmaps), squeeze=False, height_ratios=heights)[:, 0]
    for axes, heatmap in zip(panels, heatmaps, strict=True):
        _draw_panel(axes, heatmap)
    figure.supxlabel("\n".join(lines), fontsize=8.5, color="0.3", parse_math=False)
    with atomic_write(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # report.html shows what this font cannot
        figure.savefig(
            temporary, dpi=130, metadata={"Comment": FIGURE_MARK}, pil_kwargs={"compress_level": 1}
        )


def _draw_panel(axes: Axes, heatmap: Heatmap) -> None:
    rgb, dark = heatmap.colours()
    axes.imshow(rgb, aspect="auto", interpolation="nearest")
    _write_scores(axes, heatmap, dark)
    for (row, column), status in heatmap.statuses.items():
        if status == "chosen":
            corner = column - 0.47, row - 0.45
            axes.add_artist(Rectangle(corner, 0.94, 0.9, fill=False, color=CHOSEN_COLOUR, lw=2))
    # parse_math is off because a $ in a folder's name is not the start of a formula.
    title = "\n".join(textwrap.wrap(heatmap.title, 60, break_on_hyphens=False))
    axes.set_title(title, fontsize=11, parse_math=False)
    layers = [label.replace(":", ":\n").replace(".head", ".\nhead") for label in heatmap.columns]
    axes.set_xticks(range(len(layers)), layers, fontsize=9, parse_math=False)
    axes.set_yticks(range(len(heatmap.rows)), heatmap.rows, parse_math=False)
    axes.set_xlabel("layer")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _write_scores(axes: Axes, heatmap: Heatmap, dark: NDArray[np.bool_]) -> None:
    """Write the scores on a panel, in white on its `dark` squares, and underline the tied ones.

    They are one collection of outlines, since a thousand Text objects take seconds.
    """
    places = list(np.ndindex(dark.shape))
    outlines = []
    for row, column in places:
        outline = _outline(heatmap.text(row, column))
        if heatmap.statuses.get((row, column)) == "tied":
            outline = Outline.make_compound_path(outline, _UNDERLINE)
        outlines.append(outline)
    numbers = PathCollection(
        outlines,
        sizes=[1],
        offsets=[(column, row) for row, column in places],
        offset_transform=axes.transData,
        transform=IdentityTransform(),
        facecolors=["white" if is_dark else "black" for is_dark in dark.flat],
        linewidths=0,
    )
    axes.add_collection(numbers, autolim=False).set_in_layout(False)


@cache
def _glyph(char: str) -> TextPath:
    return TextPath((0, 0), char, size=9, prop=FontProperties("DejaVu Sans"))


def _outline(text: str) -> Outline:
    """Return the centred outline of a number, in points. The advances are the font's at size 9."""
    starts = np.cumsum([0, *(5.73 if char.isdigit() else 3 for char in text)])
    glyphs = [_glyph(char) for char in text]
    moved = [
        g.vertices + np.array([x - starts[-1] / 2, -3.3])
        for g, x in zip(glyphs, starts, strict=False)
    ]
    return Outline(np.concatenate(moved), np.concatenate([np.asarray(g.codes) for g in glyphs]))
