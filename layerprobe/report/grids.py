"""What the heat maps hold: scores, correlations, similarities and mix weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from layerprobe.analysis.across import mix_of, task_correlations
from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.cka import cka_matrix
from layerprobe.metrics.registry import DEFAULT_METRIC
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order, is_defined
from layerprobe.report.phrases import metric_name
from layerprobe.report.tables import Number, ReportTable, TableValue

LEAST_SPAN = 10
"""A task whose scores span fewer points than this is not stretched over all the colours."""


@dataclass(frozen=True)
class Grid:
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: NDArray[np.float64]
    shades: NDArray[np.float64]
    """From 0 to 1."""
    digits: int = 2
    palette: str = "Blues"
    verdicts: Mapping[tuple[int, int], str] = field(default_factory=dict)
    beside: Mapping[str, Sequence[Number]] = field(default_factory=dict)
    """Further columns, which are not shaded."""
    bare: bool = False
    """Too large for numbers. Its shades must then be its values, for the scale to hold."""

    def text(self, row: int, column: int) -> str:
        value = self.values[row, column]
        return Number(value, digits=0 if value == 100 else self.digits).text

    def colours(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """(rows, columns, 3) bytes, and where they are dark enough to need white text."""
        rgb = colormaps[self.palette](np.nan_to_num(self.shades))[..., :3]
        rgb[np.isnan(self.values)] = 0.95
        return (255 * rgb).round().astype(np.uint8), rgb**2.2 @ [0.2126, 0.7152, 0.0722] < 0.2

    def table(self, key: str, about: str) -> ReportTable:
        """The same numbers, turned so that the longer side runs down."""
        header = [*self.columns, *self.beside]
        body: list[Sequence[TableValue]] = [
            [*(Number(v, digits=self.digits) for v in row), *(x[i] for x in self.beside.values())]
            for i, row in enumerate(self.values)
        ]
        names = list(self.rows)
        if len(header) > len(names):
            header, names, body = names, header, list(zip(*body, strict=True))
        rows = [[name, *row] for name, row in zip(names, body, strict=True)]
        return ReportTable(
            key, self.title, about, ["", *(h.replace(" (", "\n(") for h in header)], rows
        )


ABOUT = {
    "heatmap": "Test scores. Darker is better, on a scale of each task's own.",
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


def grids(study: ComparableRuns) -> dict[str, list[Grid]]:
    """By the keys of `ABOUT`."""
    return {
        "heatmap": list(score_grids(study)),
        "correlations": list(_correlations(study)),
        "cka": list(_similarities(study)),
        "mix": list(_mixes(study)),
    }


def score_grids(study: ComparableRuns) -> Iterator[Grid]:
    """One for each encoder and pooling, with tasks down and layers across."""
    scales = {task: _scale([c for c in study.cells if c.task == task]) for task in study.tasks}
    for label, pooling in dict.fromkeys((cell.encoder, cell.pooling) for cell in study.cells):
        cells = [cell for cell in study.cells if (cell.encoder, cell.pooling) == (label, pooling)]
        tasks = list(dict.fromkeys(cell.task for cell in cells))
        layers = in_depth_order([cell.layers for cell in cells])
        values, verdicts = np.full((len(tasks), len(layers)), np.nan), {}
        for cell in cells:
            place = tasks.index(cell.task), layers.index(cell.layers)
            values[place], verdicts[place] = cell.test.value, study.verdicts.get(cell, "")
        middle, width = np.array([scales[task] for task in tasks]).T[..., None]
        rows = [
            study.task_name(task) + f" [{metric_name(metric)}]" * (metric != DEFAULT_METRIC)
            for task in tasks
            for metric in [study.tasks[task]["metric"]]
        ]
        shades = 0.44 + 0.82 * (values - middle) / width
        yield Grid(
            _title(study, label, pooling), rows, layers, values, shades, 1, verdicts=verdicts
        )


def _scale(cells: Sequence[ScoredCell]) -> tuple[float, float]:
    """The middle and the span of a task's colours. A span of two intervals keeps noise faint."""
    tests = [cell.test for cell in cells if is_defined(cell)]
    if not tests:
        return 0, 1
    low, high = min(each.value for each in tests), max(each.value for each in tests)
    noise = 2 * float(np.median(np.nan_to_num([each.high - each.low for each in tests])))
    return (low + high) / 2, max(high - low, noise, LEAST_SPAN)


def _title(study: ComparableRuns, label: str, pooling: str) -> str:
    return f"{study.encoders[label]}, {'no' if pooling == 'none' else pooling} pooling"


def _correlations(study: ComparableRuns) -> Iterator[Grid]:
    found = task_correlations(study.cells)
    if found is not None:
        rows, columns = (list(map(study.task_name, axis)) for axis in found.axes)
        values = found.to_numpy(float)
        title = "Probing against downstream tasks"
        yield Grid(title, rows, columns, values, 0.5 + 0.42 * values, palette="RdBu")


def _similarities(study: ComparableRuns) -> Iterator[Grid]:
    """Within each encoder and pooling, and between encoders at the pooling with most layers."""
    found = cka_matrix(study.cells)
    if found is None:
        return
    places: dict[tuple[str, str], dict[str, int]] = {}
    for place, (label, layers, pooling) in enumerate(found.index):
        places.setdefault((label, pooling), {})[layers] = place
    fullest = [
        max(own, key=lambda key: len(places[key]))
        for label in study.encoders
        if (own := [key for key in places if key[0] == label])
    ]
    within = [(key, key) for key in places if len(places[key]) > 1]
    for a, b in [*within, *combinations(fullest, 2)]:
        rows, columns = in_depth_order(list(places[a])), in_depth_order(list(places[b]))
        block = np.ix_([places[a][x] for x in rows], [places[b][x] for x in columns])
        values, title = found.to_numpy(float)[block], _title(study, *a)
        title = title if a == b else f"{title} (down) and {_title(study, *b)} (across)"
        if not np.isnan(values).all():
            bare = len(columns) > 16
            yield Grid(title, rows, columns, values, values, palette="Purples", bare=bare)


def _mixes(study: ComparableRuns) -> Iterator[Grid]:
    mixes = [(cell, mix) for cell in study.cells if (mix := mix_of(cell))]
    for key in dict.fromkeys((cell.encoder, cell.pooling, cell.layers) for cell, _ in mixes):
        own = {c.task: mix for c, mix in mixes if (c.encoder, c.pooling, c.layers) == key}
        layers = in_depth_order([layer for mix in own.values() for layer in mix.weights])
        values = np.array([[mix.weights[layer] for layer in layers] for mix in own.values()])
        centres = [np.nan if mix.centre is None else mix.centre for mix in own.values()]
        beside = {
            "Centre of gravity": [Number(centre, digits=2) for centre in centres],
            "Gamma": [Number(mix.gamma, digits=2) for mix in own.values()],
        }
        title, rows = f"{key[2]} of {_title(study, *key[:2])}", list(map(study.task_name, own))
        shades = 0.85 * values / max(values.max(), 2 / len(layers))  # so equal weights look pale
        yield Grid(title, rows, layers, values, shades, palette="Greens", beside=beside)
