"""Builds the rows of results.csv. A control or further seed joins those of the variant it tests."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.evaluation.controls import CONTROLS, all_controls
from layerprobe.metrics.measure import Measure, fold_measures
from layerprobe.results.cell import SEED_ROLE, shared_labels

ResultRow = dict[str, Any]
CellRecord = Mapping[str, Any]
"""The content of a cell's JSON file, under the labels that the cell has in this run."""
DrawsReader = Callable[[CellRecord], NDArray[Any] | None]
"""Returns a cell's (resamples,) bootstrap test scores, or None if they are gone."""

_VARIANT = ("encoder", "layers", "pooling")


def result_rows(cells: Sequence[CellRecord], read_draws: DrawsReader) -> Iterator[ResultRow]:
    """Yield the rows. A shared control, such as the majority class, serves every variant."""
    extra_cells: defaultdict[tuple[str, ...], list[CellRecord]] = defaultdict(list)
    main_cells = []
    for cell in cells:
        if cell["role"]:
            extra_cells[cell["task"], *(cell[name] for name in _VARIANT)].append(cell)
        else:
            main_cells.append(cell)
    for cell in main_cells:
        labels = {name: cell[name] for name in _VARIANT}
        shared = extra_cells[cell["task"], *shared_labels(cell["pooling"])]
        others = shared + extra_cells[cell["task"], *labels.values()]
        fields = control_and_fold(cell["metric"], cell["metrics"])
        rows = [_row(cell, name, name) | fields.get(name, {}) for name in cell["metrics"]]
        rows += _seed_rows(cell, [other for other in others if other["role"] == SEED_ROLE])
        for other in others:
            if other["role"] in CONTROLS:
                control = {"control": other["role"]}
                rows += [row | control for row in _control_rows(cell, other, read_draws)]
        yield from (row | labels for row in rows)


def control_and_fold(main: str, names: Collection[str]) -> dict[str, ResultRow]:
    """Return the `control` or `fold` of each name that has one, for a task's main metric.

    Saved cells hold only names, so this builds every name that a control or fold could have.
    """
    fields: dict[str, ResultRow] = {m.name: {"fold": m.fold} for m in fold_measures(main, names)}
    for name, control in all_controls().items():
        fields |= {measure.name: {"control": name} for measure in control.measures(main)}
    return fields


def _row(cell: CellRecord, metric: str, name: str) -> ResultRow:
    """Return the row for one of a cell's metrics, listed under `name`."""
    low, high = cell["intervals"].get(metric, (None, None))
    return {
        **cell,
        "metric": name,
        "value": cell["metrics"][metric],
        "ci_low": low,
        "ci_high": high,
    }


def _derived_row(
    cell: CellRecord, name: str, value: float | None, interval_ends: Sequence[float] = ()
) -> ResultRow:
    """Return the row for a value that is computed from several cells, such as a mean."""
    interval = dict(zip(("ci_low", "ci_high"), interval_ends, strict=False))
    return {**cell, "metric": name, "value": value, **interval, "penalty": None}


def _seed_rows(cell: CellRecord, seeds: Sequence[CellRecord]) -> list[ResultRow]:
    """Return a row for each seed of a cell, and rows for their mean and standard deviation."""
    if not seeds:
        return []
    main = cell["metric"]
    rows = [
        _row(repeat, main, Measure(main, seed=repeat["seed"]).name) for repeat in [cell, *seeds]
    ]
    scores = [row["value"] for row in rows]
    mean = deviation = None
    if None not in scores:
        mean, deviation = round(statistics.fmean(scores), 4), round(statistics.stdev(scores), 4)
    rows.append(_derived_row(cell, Measure(main, over_seeds="mean").name, mean))
    rows.append(_derived_row(cell, Measure(main, over_seeds="sd").name, deviation))
    return rows


def _control_rows(cell: CellRecord, other: CellRecord, read_draws: DrawsReader) -> list[ResultRow]:
    """Return the rows that the cell `other`, which is a control, adds to those of `cell`."""
    main, control = cell["metric"], CONTROLS[other["role"]]
    if control.own_metrics:
        return [_row(other, name, name) for name in control.own_metrics]
    rows = [_row(other, main, control.measure(main).name)]
    if control.gap_metric:
        ours, theirs, ends = read_draws(cell), read_draws(other), []
        if ours is not None and theirs is not None and not np.isnan(ours - theirs).any():
            ends = np.percentile((ours - theirs).astype(float), [2.5, 97.5]).round(2).tolist()
        scores = cell["metrics"][main], other["metrics"][main]
        gap = None if None in scores else round(scores[0] - scores[1], 2)
        rows.append(_derived_row(cell, control.gap_metric, gap, ends))
    return rows
