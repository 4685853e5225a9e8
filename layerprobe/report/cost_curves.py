"""Computes the curves of score against cost: bytes per vector across, a curve for each layer."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.heads import best_first
from layerprobe.analysis.sizes import bytes_per_vector
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.report.charts import ChartGroup, Curve
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order, is_defined, is_layer
from layerprobe.report.curve_styles import COLOURS, curve_style
from layerprobe.report.curves import curve_point, style_numbers, task_chart

CHOICE_OF_POINTS = (
    "A shallower layer takes less time. Of a layer's poolings of one size, dev's pick is shown, or "
    "without dev data the first."
)
ABOUT = (
    "Test scores with their 95% intervals, against the size of a vector in float32, for up to "
    f"{len(COLOURS)} layers. {CHOICE_OF_POINTS} With several seeds, a point is their mean. A ring "
    "marks the best on validation data, if it stands out."
)
_AXIS = "bytes per vector"
_LEAST_TICK_GAP = 0.12


def cost_groups(runs: ComparableRuns) -> list[ChartGroup]:
    """Return the charts of each encoder that has a layer with vectors of several sizes."""
    # Layers are numbered on from the encoders and poolings, so that no colour means two things.
    first, styles, groups = len(style_numbers(runs)), dict[str, tuple[str, str]](), []
    for label in runs.encoder_names:
        sizes = _sizes([c for c in runs.brief_cells if c.encoder == label and is_defined(c)])
        if layers := _shown_layers(runs, sizes):
            for layer in layers:
                styles.setdefault(layer, curve_style(first + len(styles)))
            groups.append(_one_encoder(runs, label, sizes, {x: styles[x] for x in layers}))
    return groups


def _one_encoder(
    runs: ComparableRuns,
    label: str,
    sizes: Mapping[ScoredCell, int],
    styles: Mapping[str, tuple[str, str]],
) -> ChartGroup:
    """Return an encoder's charts. `styles` has the colour and marker of each layer to draw."""
    positions, ticks = _axis([size for cell, size in sizes.items() if cell.layers in styles])
    charts = []
    for task in runs.tasks:
        curves = []
        for layer, (colour, marker) in styles.items():
            cells = [cell for cell in sizes if (cell.task, cell.layers) == (task, layer)]
            points = []
            for cell in _one_of_each_size(cells, sizes):
                name = f"{runs.variant_names(cell)}, {sizes[cell]:,} bytes"
                point = curve_point(runs, cell, positions[sizes[cell]], name)
                if not math.isnan(point.score.value):
                    points.append(point)
            if points:
                name = f"layer {layer}" if is_layer(layer) else layer
                curves.append(Curve(name, colour, points, marker=marker))
        if curves:
            charts.append(task_chart(runs, task, curves))
    return ChartGroup(runs.encoder_names[label], _AXIS, ticks, charts, [label])


def _sizes(cells: Sequence[ScoredCell]) -> dict[ScoredCell, int]:
    """Return the bytes per vector of one encoder's cells, where their runs record its layers."""
    abouts = [cell.run.info["encoders"][cell.encoder] for cell in cells]
    anatomy = next((about["anatomy"] for about in abouts if "anatomy" in about), None)
    if anatomy is None:
        return {}
    layer_spec = LayerSpec(**anatomy)
    size_of = cache(lambda layers, pooling: bytes_per_vector(layers, pooling, layer_spec))
    return {cell: size for cell in cells if (size := size_of(cell.layers, cell.pooling))}


def _shown_layers(runs: ComparableRuns, sizes: Mapping[ScoredCell, int]) -> list[str]:
    """Return the layers to draw, in order of depth, or none if no layer has several sizes.

    Those of dev's choices take up to half the colours. The others are spread evenly over the depth.
    """
    by_curve: dict[tuple[str, str], set[int]] = {}
    for cell, size in sizes.items():
        by_curve.setdefault((cell.task, cell.layers), set()).add(size)
    if all(len(found) == 1 for found in by_curve.values()):
        return []
    layers = in_depth_order([cell.layers for cell in sizes])
    picks = [choice.best for choice in runs.choices.values() if choice.on_dev]
    chosen = list(dict.fromkeys(cell.layers for cell in picks if cell in sizes))[
        : len(COLOURS) // 2
    ]
    others = [layer for layer in layers if layer not in chosen]
    count = min(len(others), len(COLOURS) - len(chosen))
    spread = [others[round(place)] for place in np.linspace(len(others) - 1, 0, count)]
    return [layer for layer in layers if layer in chosen or layer in spread]


def _one_of_each_size(
    cells: Sequence[ScoredCell], sizes: Mapping[ScoredCell, int]
) -> list[ScoredCell]:
    """Return dev's pick for each size, smallest first. The best on test would flatter the curve."""
    if any(cell.dev is not None for cell in cells):
        cells = best_first(cells)
    by_size = {sizes[cell]: cell for cell in reversed(cells)}
    return [by_size[size] for size in sorted(by_size)]


def _axis(sizes: Sequence[int]) -> tuple[dict[int, float], dict[float, str]]:
    """Return each size's position from 0 to 1 on a logarithmic scale, and the ticks."""
    low, high = min(sizes), max(sizes)
    span = math.log(high / low)
    positions = {size: math.log(size / low) / span if span else 0.5 for size in sorted(set(sizes))}
    ticks: dict[float, str] = {}
    for size, x in reversed(positions.items()):
        if not ticks or min(ticks) - x > _LEAST_TICK_GAP:
            ticks[x] = str(size)
    return positions, ticks
