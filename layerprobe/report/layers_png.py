"""Draws layers.png, the heat map of scores by layer and task that every run folder has."""

import textwrap
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path as Outline
from matplotlib.textpath import TextPath
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from layerprobe.analysis.heads import scores_with_best_heads
from layerprobe.core.files import atomic_write
from layerprobe.metrics.registry import DEFAULT_METRIC
from layerprobe.report.heatmaps import MIN_SCORE_SPAN
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.ownership import FIGURE_MARK
from layerprobe.results.protocols import protocol_phrase
from layerprobe.results.reading import Run
from layerprobe.results.warnings import pointer_to_warnings, saved_warnings


def draw_layers_png(run: Run, path: Path) -> None:
    """Save a figure with a panel for each encoder and pooling: tasks down, layers across."""
    scores, heads_note = scores_with_best_heads(run)
    marks = task_marks(run.table)
    for task in marks:
        if (metric := run.info["tasks"][task]["metric"]) != DEFAULT_METRIC:
            marks[task] = f"[{metric}] {marks[task]}"
    span = (scores.max() - scores.min()).clip(lower=MIN_SCORE_SPAN)
    shades = 1 - (scores.max() - scores) / span
    panels = list(scores.groupby(level=["encoder", "pooling"], sort=False))
    columns = max(len(panel) for _, panel in panels)
    size = (max(7.5, 3.2 + 0.62 * columns), 0.7 + len(panels) * (1.2 + 0.4 * scores.shape[1]))
    figure = Figure(figsize=size, layout="constrained")
    for axes, (_, panel) in zip(
        figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True
    ):
        _draw_panel(axes, panel, shades.loc[panel.index], marks)
    notes = [
        f"Test scores, {protocol_phrase(run.info)}: accuracy, unless named. "
        "Brightest is the task's highest.",
        *heads_note,
        *footnotes(run.table, run.info),
        *pointer_to_warnings(saved_warnings(run.info), "report.html"),
    ]
    figure.supxlabel("\n".join(notes), fontsize=8.5, color="0.3", parse_math=False)
    with atomic_write(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # report.html shows what this font cannot
        figure.savefig(
            temporary, dpi=130, metadata={"Comment": FIGURE_MARK}, pil_kwargs={"compress_level": 1}
        )


def _draw_panel(
    axes: Axes, panel: pd.DataFrame, shades: pd.DataFrame, marks: dict[str, str]
) -> None:
    shade = shades.to_numpy().T
    axes.imshow(shade, cmap="viridis", vmin=0, vmax=1, aspect="auto")
    _write_scores(axes, panel.to_numpy().T, shade)
    encoder, _, pooling = panel.index[0]
    # parse_math is off because a $ in a folder's name is not the start of a formula.
    title = "\n".join(textwrap.wrap(f"{encoder}, {pooling} pooling", 60, break_on_hyphens=False))
    axes.set_title(title, fontsize=11, parse_math=False)
    labels = panel.index.get_level_values("layers")
    layers = [label.replace(":", ":\n").replace(".head", ".\nhead") for label in labels]
    axes.set_xticks(range(len(layers)), layers, fontsize=9, parse_math=False)
    axes.set_yticks(
        range(panel.shape[1]),
        [f"{task} {marks[task]}".strip() for task in panel.columns],
        parse_math=False,
    )
    axes.set_xlabel("layer")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _write_scores(axes: Axes, scores: NDArray[np.float64], shade: NDArray[np.float64]) -> None:
    """Write (tasks, layers) scores on a panel, in black or white to suit `shade`.

    They are one collection of outlines, since a thousand Text objects take seconds.
    """
    outlines = [_outline("-" if np.isnan(score) else f"{score:.1f}") for score in scores.flat]
    numbers = PathCollection(
        outlines,
        sizes=[1],
        offsets=[(column, row) for row, column in np.ndindex(scores.shape)],
        offset_transform=axes.transData,
        transform=IdentityTransform(),
        facecolors=["white" if value <= 0.6 else "black" for value in shade.flat],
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
