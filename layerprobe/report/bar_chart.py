"""Draws the bar chart that compares a reproduced paper's systems, task by task."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from layerprobe.core.files import atomic_write

_PANELS_ACROSS = 5


def draw_bars(scores: pd.DataFrame, title: str, notes: Sequence[str], path: Path) -> None:
    """Save a figure of (systems, tasks) scores, with a panel for each task on a shared scale."""
    across = min(_PANELS_ACROSS, scores.shape[1])
    down = math.ceil(scores.shape[1] / across)
    size = (4.5 + 2.1 * across, 0.8 + 0.15 * len(notes) + down * (0.9 + 0.24 * len(scores)))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, squeeze=False, sharex=True, sharey=True).ravel()
    for axes, (task, column) in zip(panels, scores.items(), strict=False):
        colours = ["#E69F00" if value == column.max() else "#56B4E9" for value in column]
        bars = axes.barh(range(len(column)), column.fillna(0), color=colours)
        labels = ["-" if pd.isna(value) else f"{value:.1f}" for value in column]
        axes.bar_label(bars, labels, padding=2, fontsize=8)
        axes.set_title(str(task).replace(" (", "\n("), fontsize=10, parse_math=False)
        axes.set_yticks(range(len(column)), scores.index, fontsize=9, parse_math=False)
        axes.set_xticks([0, 50, 100])
        axes.spines[["top", "right"]].set_visible(False)
    lowest = float(scores.fillna(0).to_numpy().min())
    panels[0].set(xlim=(lowest - 25 if lowest < 0 else 0, 118), ylim=(len(scores) - 0.4, -0.6))
    for axes in panels[scores.shape[1] :]:
        axes.set_visible(False)
    figure.suptitle(title, parse_math=False)
    footer = "\n".join(["Test scores. Orange is the task's highest.", *notes])
    figure.supxlabel(footer, fontsize=8.5, color="0.3", parse_math=False)
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=120)
