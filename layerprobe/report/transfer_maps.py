"""Computes the heat maps of `--test-on`: each source on each target, layer by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.inversion import direction_metric
from layerprobe.metrics.registry import known_metric
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order
from layerprobe.report.filters import Scope
from layerprobe.report.heatmaps import Heatmap, layer_scopes
from layerprobe.report.phrases import metric_name, pooling_name

ABOUT = (
    "Each source's probe, tested on each target and on the source's own test rows. Blue is above "
    "chance, and red is below: in AUROC or a correlation, that is an inverted probe. A box marks "
    "the variant that the source's dev data prefers."
)

Squares = Mapping[tuple[str, str], ScoredCell]
"""The cell at each (row, column) of a map."""


def transfer_heatmaps(runs: ComparableRuns) -> Iterator[Heatmap]:
    """Yield the maps of each encoder, in the main metric and in the one that shows an inversion."""
    for label in runs.encoder_names:
        transfers = [cell for cell in runs.brief_cells if cell.encoder == label and cell.transfer]
        names = [name for cell in transfers for name in (direction_metric(cell), cell.metric)]
        for metric in dict.fromkeys(filter(None, names)):
            sources = {
                _source(cell)
                for cell in transfers
                if metric in (direction_metric(cell), cell.metric)
            }
            cells = [c for c in runs.brief_cells if c.encoder == label and _source(c) in sources]
            yield from _by_layer(runs, cells, metric)
            if len(sources) > 1:
                yield from _source_by_target(runs, cells, metric)


def _source(cell: ScoredCell) -> str:
    """Return the task that trained a cell's probe."""
    return cell.transfer.source if cell.transfer else cell.task


def _target(cell: ScoredCell) -> str:
    """Return the table that a cell was tested on, under its name as a source if it is one."""
    if cell.transfer is None:
        return cell.task
    return cell.transfer.target_as_source or cell.transfer.target


def _is_chosen(runs: ComparableRuns, cell: ScoredCell) -> bool:
    choice = runs.choices.get((_source(cell), cell.encoder))
    if choice is None or not choice.on_dev:
        return False
    return (choice.best.layers, choice.best.pooling) == (cell.layers, cell.pooling)


def _by_layer(runs: ComparableRuns, cells: Sequence[ScoredCell], metric: str) -> Iterator[Heatmap]:
    """Yield a map for each pooling: each source and its targets down, and layers across."""
    for pooling in dict.fromkeys(cell.pooling for cell in cells):
        squares = {(runs.task_name(c.task), c.layers): c for c in cells if c.pooling == pooling}
        layers = in_depth_order([layer for _, layer in squares])
        chosen = [place for place, cell in squares.items() if _is_chosen(runs, cell)]
        encoder = runs.encoder_names[cells[0].encoder]
        title = f"{encoder}, {pooling_name(pooling)}: {metric_name(metric)} by layer"
        heatmap = _heatmap(title, squares, layers, metric, chosen)
        yield replace(heatmap, column_scopes=layer_scopes(layers))


def _source_by_target(
    runs: ComparableRuns, cells: Sequence[ScoredCell], metric: str
) -> Iterator[Heatmap]:
    """Yield the map of sources down and targets across, each source at its chosen variant."""
    names = runs.names.tasks
    squares = {
        (f"{names[_source(cell)]}, {runs.variant_names(cell)}", names[_target(cell)]): cell
        for cell in cells
        if _is_chosen(runs, cell)
    }
    if squares:
        # The sources come first, so that their own scores lie on the diagonal.
        tables = [*map(_source, squares.values()), *map(_target, squares.values())]
        columns = [names[table] for table in tables]
        encoder = runs.encoder_names[cells[0].encoder]
        title = f"{encoder}: {metric_name(metric)} of each source (down) on each target (across)"
        heatmap = _heatmap(title, squares, list(dict.fromkeys(columns)), metric, [])
        yield replace(heatmap, down="trained on", across="tested on")


def _heatmap(
    title: str,
    squares: Squares,
    columns: Sequence[str],
    metric: str,
    chosen: Sequence[tuple[str, str]],
) -> Heatmap:
    """Return a map whose colours run from the lowest score, through chance, to 100."""
    rows, record = list(dict.fromkeys(row for row, _ in squares)), known_metric(metric)
    values, shades = np.full((2, len(rows), len(columns)), np.nan)
    scores = {}
    for (row, column), cell in squares.items():
        if metric not in cell.scores:
            continue
        position, value = (rows.index(row), columns.index(column)), cell.scores[metric].value
        chance = cell.chance() if record.inverted_below is None else record.inverted_below
        reach = 100 - chance if value > chance else chance - max(record.bounds[0], -100)
        values[position], shades[position] = value, 0.5 + 0.42 * (value - chance) / (reach or 1)
        scores[position] = cell.scores[metric]
    statuses = {(rows.index(row), columns.index(column)): "chosen" for row, column in chosen}
    row_scopes = [
        Scope.of(*(cell for place, cell in squares.items() if place[0] == row)) for row in rows
    ]
    return Heatmap(
        title,
        rows,
        columns,
        values,
        shades,
        1,
        "RdBu",
        statuses,
        scores=scores,
        row_scopes=row_scopes,
    )
