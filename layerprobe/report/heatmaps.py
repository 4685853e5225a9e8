"""Computes the report's heat maps: of scores, task correlations, CKA and mix weights."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from layerprobe.analysis.cells import Score
from layerprobe.analysis.cka import cka_matrix
from layerprobe.analysis.correlations import task_correlations
from layerprobe.metrics.registry import DEFAULT_METRIC
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order, is_defined
from layerprobe.report.filters import Scope
from layerprobe.report.phrases import metric_name, pooling_name, with_interval
from layerprobe.report.tables import ReportTable, TableNumber, TableValue

MIN_SCORE_SPAN = 10
"""A task whose scores span fewer points than this is not stretched over all the colours."""
CHOSEN_COLOUR = "#FFB000"
"""The colour of the box around the chosen variant."""


@dataclass(frozen=True)
class Heatmap:
    """The labels, values and shades of one heat map, which the page and the figures draw."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: NDArray[np.float64]
    """(rows, columns). NaN is a missing value."""
    shades: NDArray[np.float64]
    """(rows, columns) positions in the palette, from 0 to 1."""
    digits: int = 2
    palette: str = "Blues"
    statuses: Mapping[tuple[int, int], str] = field(default_factory=dict)
    extra_columns: Mapping[str, Sequence[TableNumber]] = field(default_factory=dict)
    """Further columns, which are not shaded."""
    hide_numbers: bool = False
    """Set for a map too large for numbers, which gets a colour bar instead."""
    scale: tuple[float, float] = (0, 1)
    """The values at the two ends of that bar, whose shades must be 0 and 1."""
    across: str = ""
    """What the columns are, if their labels do not say."""
    down: str = ""
    """What the rows are, if their labels do not say."""
    scale_label: str = ""
    """What a colour bar measures. Only a map whose squares all share `scale` can have one."""
    scores: Mapping[tuple[int, int], Score] = field(default_factory=dict)
    """The values that are test scores, with their intervals, by row and column."""
    scope: Scope = field(default_factory=Scope)
    row_scopes: Sequence[Scope] = ()
    column_scopes: Sequence[Scope] = ()
    """What the page's filters take the map, and each row and column, to be about."""

    def text(self, row: int, column: int) -> str:
        """Return a value as it is written in its square."""
        value = self.values[row, column]
        return TableNumber(value, digits=0 if value == 100 else self.digits).text

    def description(self, row: int, column: int) -> str:
        """Return a value in words, with its interval if it has one."""
        if np.isnan(self.values[row, column]):
            return "no value"
        score = self.scores.get((row, column))
        return with_interval(score) if score else self.text(row, column)

    def colours(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return (rows, columns, 3) RGB bytes, and a (rows, columns) mask of the dark squares."""
        return shade_colours(np.where(np.isnan(self.values), np.nan, self.shades), self.palette)

    def column_blocks(self, most: int) -> list[range]:
        """Divide the columns evenly into as few blocks as hold up to `most` each."""
        count = len(self.columns)
        size = math.ceil(count / math.ceil(count / most))
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def table(self, key: str, about: str) -> ReportTable:
        """Return the same numbers as a table, turned so that the longer side runs down."""
        header = [*self.columns, *self.extra_columns]
        body: list[Sequence[TableValue]] = [
            [
                *(TableNumber(v, digits=self.digits) for v in row),
                *(x[i] for x in self.extra_columns.values()),
            ]
            for i, row in enumerate(self.values)
        ]
        names = list(self.rows)
        if len(header) > len(names):
            header, names, body = names, header, list(zip(*body, strict=True))
        rows = [[name, *row] for name, row in zip(names, body, strict=True)]
        return ReportTable(
            key, self.title, about, ["", *(h.replace(" (", "\n(") for h in header)], rows
        )


def shade_colours(
    shades: NDArray[np.float64], palette: str
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return (..., 3) RGB bytes for shades from 0 to 1, and a mask of the dark ones.

    NaN is grey. Every heat map gets its colours here, on the page and in the figures.
    """
    rgb = colormaps[palette](np.nan_to_num(shades))[..., :3]
    rgb[np.isnan(shades)] = 0.95
    return (255 * rgb).round().astype(np.uint8), luminance(rgb) < 0.2


def luminance(rgb: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the luminance, from 0 to 1, of (..., 3) colours with channels from 0 to 1."""
    return np.asarray(rgb**2.2 @ [0.2126, 0.7152, 0.0722])


ABOUT = {
    "heatmap": "Test scores. Darker is better, on a scale of each task's own.",
    "heads": (
        "The test score of each attention head. Darker is better, on a scale of each task's own. "
        "The highest of so many scores is partly luck, so quote the head that dev chooses."
    ),
    "correlations": (
        "Spearman's correlation between probing tasks and downstream tasks, over the variants. "
        "Layers of one encoder are not independent, so read it as a description, not a test."
    ),
    "cka": "Linear CKA of the pooled vectors: 1 is the same geometry, and 0 an unrelated one.",
    "mix": (
        "The weight that the trained scalar mix gives each layer. The centre of gravity is the "
        "mean layer under those weights. A high weight need not mean that a layer is good alone."
    ),
}


def all_heatmaps(runs: ComparableRuns) -> dict[str, list[Heatmap]]:
    """Return the heat maps of each kind, under the keys of `ABOUT`."""
    return {
        "heatmap": list(score_heatmaps(runs)),
        "correlations": list(_correlations(runs)),
        "cka": list(_similarities(runs)),
        "mix": list(_mixes(runs)),
    }


def score_heatmaps(runs: ComparableRuns) -> Iterator[Heatmap]:
    """Yield a map of test scores for each encoder and pooling: tasks down, layers across."""
    scales = {task: colour_scale(runs, task) for task in runs.tasks}
    shown = runs.brief_cells
    for label, pooling in dict.fromkeys((cell.encoder, cell.pooling) for cell in shown):
        cells = [cell for cell in shown if (cell.encoder, cell.pooling) == (label, pooling)]
        tasks = list(dict.fromkeys(cell.task for cell in cells))
        layers = in_depth_order([cell.layers for cell in cells])
        values, statuses, scores = np.full((len(tasks), len(layers)), np.nan), {}, {}
        for cell in cells:
            position = tasks.index(cell.task), layers.index(cell.layers)
            values[position], statuses[position] = cell.test.value, runs.statuses.get(cell, "")
            scores[position] = cell.test
        low, high = np.array([scales[task] for task in tasks]).T[..., None]
        yield Heatmap(
            _title(runs, label, pooling),
            [_task_with_metric(runs, task) for task in tasks],
            layers,
            values,
            (values - low) / (high - low),
            digits=1,
            statuses=statuses,
            scores=scores,
            scope=Scope(encoders=(label,), poolings=(pooling,)),
            row_scopes=task_scopes(tasks),
            column_scopes=layer_scopes(layers),
        )


def task_scopes(tasks: Iterable[str]) -> list[Scope]:
    """Return the scope of each row of a map that has tasks down."""
    return [Scope(tasks=(task,)) for task in tasks]


def layer_scopes(layers: Iterable[str]) -> list[Scope]:
    """Return the scope of each column of a map that has layers across."""
    return [Scope(layers=(layer,)) for layer in layers]


def _task_with_metric(runs: ComparableRuns, task: str) -> str:
    metric = runs.tasks[task]["metric"]
    if metric == DEFAULT_METRIC:
        return runs.task_name(task)
    return f"{runs.task_name(task)} [{metric_name(metric)}]"


def colour_scale(runs: ComparableRuns, task: str) -> tuple[float, float]:
    """Return the scores that get the palest and the darkest colour, in all of a task's maps.

    They are at least two typical intervals apart, which keeps noise faint.
    """
    tests = [cell.test for cell in runs.cells if cell.task == task and is_defined(cell)]
    if not tests:
        return 0, 1
    low, high = min(score.value for score in tests), max(score.value for score in tests)
    noise = 2 * float(np.median(np.nan_to_num([score.high - score.low for score in tests])))
    span = max(high - low, noise, MIN_SCORE_SPAN)
    darkest = min((low + high + span) / 2, max(high, 100))
    return darkest - span, darkest


def _title(runs: ComparableRuns, label: str, pooling: str) -> str:
    return f"{runs.encoder_names[label]}, {pooling_name(pooling)}"


def _correlations(runs: ComparableRuns) -> Iterator[Heatmap]:
    found = task_correlations(runs.cells)
    if found is not None:
        rows, columns = (list(map(runs.task_name, axis)) for axis in found.axes)
        values = found.to_numpy(float)
        title = "Probing against downstream tasks"
        yield Heatmap(title, rows, columns, values, 0.5 + 0.42 * values, palette="RdBu")


def _similarities(runs: ComparableRuns) -> Iterator[Heatmap]:
    """Yield CKA maps within each encoder and pooling, and between each two encoders.

    Between encoders, each is taken at the pooling for which it has most layers.
    """
    found = cka_matrix(runs.brief_cells)
    if found is None:
        return
    positions: dict[tuple[str, str], dict[str, int]] = {}
    for position, (label, layers, pooling) in enumerate(found.index):
        positions.setdefault((label, pooling), {})[layers] = position
    fullest = [
        max(own, key=lambda key: len(positions[key]))
        for label in runs.encoder_names
        if (own := [key for key in positions if key[0] == label])
    ]
    within = [(key, key) for key in positions if len(positions[key]) > 1]
    for a, b in [*within, *combinations(fullest, 2)]:
        rows, columns = in_depth_order(list(positions[a])), in_depth_order(list(positions[b]))
        block = np.ix_([positions[a][x] for x in rows], [positions[b][x] for x in columns])
        values, title = found.to_numpy(float)[block], _title(runs, *a)
        title = title if a == b else f"{title} (down) and {_title(runs, *b)} (across)"
        if not np.isnan(values).all():
            yield Heatmap(
                title,
                rows,
                columns,
                values,
                values,
                palette="Purples",
                hide_numbers=len(columns) > 16,
                across=f"layer of {_title(runs, *b)}",
                down=f"layer of {_title(runs, *a)}",
                scale_label="linear CKA",
                scope=Scope(encoders=(a[0], b[0]), poolings=(a[1], b[1])),
                row_scopes=layer_scopes(rows),
                column_scopes=layer_scopes(columns),
            )


def _mixes(runs: ComparableRuns) -> Iterator[Heatmap]:
    """Yield a map of the trained weights of each scalar mix: tasks down, layers across."""
    mixes = [(cell, mix) for cell in runs.cells if (mix := cell.mix_weights())]
    for key in dict.fromkeys((cell.encoder, cell.pooling, cell.layers) for cell, _ in mixes):
        by_task = {
            cell.task: mix
            for cell, mix in mixes
            if (cell.encoder, cell.pooling, cell.layers) == key
        }
        layers = in_depth_order([layer for mix in by_task.values() for layer in mix.weights])
        values = np.array([[mix.weights[layer] for layer in layers] for mix in by_task.values()])
        centres = [np.nan if mix.centre is None else mix.centre for mix in by_task.values()]
        extra_columns = {
            "Centre of gravity": [TableNumber(centre, digits=2) for centre in centres],
            "Gamma": [TableNumber(mix.gamma, digits=2) for mix in by_task.values()],
        }
        encoder, pooling, mix_label = key
        title = f"{mix_label} of {_title(runs, encoder, pooling)}"
        rows = list(map(runs.task_name, by_task))
        shades = 0.85 * values / max(values.max(), 2 / len(layers))  # so equal weights look pale
        yield Heatmap(
            title,
            rows,
            layers,
            values,
            shades,
            palette="Greens",
            extra_columns=extra_columns,
            scope=Scope(encoders=(encoder,), poolings=(pooling,)),
            row_scopes=task_scopes(by_task),
            column_scopes=layer_scopes(layers),
        )
