"""Computes the layer x head maps: the test scores of an encoder's attention heads on one task."""

from collections.abc import Iterator

import numpy as np

from layerprobe.analysis.cells import ScoredCell
from layerprobe.core.layer_spec import split_head
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.filters import Scope
from layerprobe.report.heatmaps import Heatmap, colour_scale, layer_scopes
from layerprobe.report.phrases import metric_name, pooling_name


def head_maps(runs: ComparableRuns) -> list[Heatmap]:
    """Return a map for each task, encoder and pooling that has heads: heads down, layers across."""
    return [heatmap for task in runs.tasks for heatmap in _maps_of_task(runs, task)]


def _maps_of_task(runs: ComparableRuns, task: str) -> Iterator[Heatmap]:
    """Yield one task's maps, which share a colour scale."""
    groups: dict[tuple[str, str], dict[tuple[int, int], ScoredCell]] = {}
    for cell in runs.cells:
        if cell.task == task and (place := split_head(cell.layers)):
            groups.setdefault((cell.encoder, cell.pooling), {})[place] = cell
    low, high = colour_scale(runs, task)
    for (label, pooling), cells in groups.items():
        layers = sorted({layer for layer, _ in cells})
        heads = sorted({head for _, head in cells})
        values, statuses, scores = np.full((len(heads), len(layers)), np.nan), {}, {}
        for (layer, head), cell in cells.items():
            position = heads.index(head), layers.index(layer)
            values[position], statuses[position] = cell.test.value, runs.statuses.get(cell, "")
            scores[position] = cell.test
        yield Heatmap(
            f"{runs.task_name(task)}: {metric_name(runs.tasks[task]['metric'])} of each head of "
            f"{runs.encoder_names[label]}, {pooling_name(pooling)}",
            [f"head {head}" for head in heads],
            [str(layer) for layer in layers],
            values,
            (values - low) / (high - low),
            digits=1,
            statuses=statuses,
            scale=(low, high),
            across="layer",
            scores=scores,
            scope=Scope((label,), (task,), (pooling,)),
            column_scopes=layer_scopes(map(str, layers)),
        )
