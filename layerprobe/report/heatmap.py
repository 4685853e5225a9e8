"""The layer x task figure."""

import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from layerprobe.core.files import replacing
from layerprobe.results.reading import Run
from layerprobe.results.summary import footnotes, task_marks

# A task whose scores span less than this many points is not stretched over all the colours.
_LEAST_SPAN = 10


def draw_heatmap(results: Run, path: Path) -> None:
    """One panel for each encoder and pooling, with tasks down and layers across."""
    scores, marks = results.scores(), task_marks(results.table)
    for task in marks:
        if (metric := results.info["tasks"][task]["metric"]) != "acc":
            marks[task] = f"[{metric}] {marks[task]}"
    span = (scores.max() - scores.min()).clip(lower=_LEAST_SPAN)
    shades = 1 - (scores.max() - scores) / span
    panels = list(scores.groupby(level=["encoder", "pooling"], sort=False))
    columns = max(len(grid) for _, grid in panels)
    size = (max(7.5, 3.2 + 0.62 * columns), 0.7 + len(panels) * (1.2 + 0.4 * scores.shape[1]))
    figure = Figure(figsize=size, layout="constrained")
    for axes, (_, grid) in zip(
        figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True
    ):
        _draw_panel(axes, grid, shades.loc[grid.index], marks)
    notes = [
        f"Test scores under protocol {results.info['protocol']['name']}: accuracy, unless named. "
        "Brightest is the task's highest.",
        *footnotes(results.table, results.info),
    ]
    figure.supxlabel("\n".join(notes), fontsize=8.5, color="0.3")
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130)


def _draw_panel(
    axes: Axes, grid: pd.DataFrame, shades: pd.DataFrame, marks: dict[str, str]
) -> None:
    shade = shades.to_numpy().T
    axes.imshow(shade, cmap="viridis", vmin=0, vmax=1, aspect="auto")
    for (row, column), score in np.ndenumerate(grid.to_numpy().T):
        colour = "white" if shade[row, column] <= 0.6 else "black"
        text = "-" if np.isnan(score) else f"{score:.1f}"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    encoder, _, pooling = grid.index[0]
    # parse_math is off because a $ in a folder's name is not the start of a formula.
    title = "\n".join(textwrap.wrap(f"{encoder}, {pooling} pooling", 60, break_on_hyphens=False))
    axes.set_title(title, fontsize=11, parse_math=False)
    layers = [label.replace(":", ":\n") for label in grid.index.get_level_values("layers")]
    axes.set_xticks(range(len(layers)), layers, fontsize=9)
    axes.set_yticks(
        range(grid.shape[1]),
        [f"{task} {marks[task]}".strip() for task in grid.columns],
        parse_math=False,
    )
    axes.set_xlabel("layer")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
