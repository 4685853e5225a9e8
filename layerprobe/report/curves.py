"""Computes the curves of score against layer, which the page and the paper figures both draw."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from layerprobe.analysis.cells import Score, ScoredCell
from layerprobe.analysis.heads import best_first
from layerprobe.core.layer_spec import split_head
from layerprobe.evaluation.controls import all_controls
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order, is_defined, is_layer
from layerprobe.report.heatmaps import MIN_SCORE_SPAN
from layerprobe.report.phrases import metric_name, pooling_name, shortened

# Okabe and Ito's colours, without the yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#59636E"
_DASHES = ((1, 2), (6, 2, 1, 2), (5, 3), (2, 5), (3, 2, 1, 2, 1, 2), (10, 3), (8, 2, 3, 2))
ABOUT = "Test scores with their 95% intervals. A ring marks a choice on dev that stands out."
_MOST_TICKS = 9
_BEST_HEAD = "each layer's best head on dev"


class CurvePoint(NamedTuple):
    """One variant's score on a curve."""

    x: float
    """The position along the axis, from 0 to 1."""
    score: Score
    name: str
    chosen: bool = False
    joined: bool = True
    """Whether the line passes through it. Combinations stand alone, since they have no depth."""


class Curve(NamedTuple):
    """The scores of one pooling, encoder or control across layers."""

    label: str
    colour: str
    points: Sequence[CurvePoint]
    dashes: tuple[int, ...] = ()
    """The dash pattern, which only a control has."""


class Chart(NamedTuple):
    """The curves of one task."""

    task: str
    mark: str
    metric: str
    curves: Sequence[Curve]

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the y axis, which is never so tight that noise looks like a trend."""
        values = [
            value
            for curve in self.curves
            for point in curve.points
            for value in point.score
            if not math.isnan(value)
        ]
        low, high = min(values), max(values)
        margin = max(0.06 * (high - low), (MIN_SCORE_SPAN - (high - low)) / 2)
        beyond = max(0.0, high + margin - 100 - 0.05 * (high - low + 2 * margin))
        return low - margin - (beyond if high - low < MIN_SCORE_SPAN else 0), high + margin - beyond


class ChartGroup(NamedTuple):
    """Some charts, one for each task, that share an x axis and a legend."""

    title: str
    axis: str
    ticks: Mapping[float, str]
    charts: Sequence[Chart]

    @property
    def legend(self) -> list[Curve]:
        """One curve for each label, with the controls last."""
        curves = {curve.label: curve for chart in self.charts for curve in chart.curves}.values()
        return sorted(curves, key=lambda curve: bool(curve.dashes))

    @property
    def slanted(self) -> bool:
        """Whether the tick labels are so long that they must be slanted."""
        return any(len(label) > 4 for label in self.ticks.values())


def chart_groups(runs: ComparableRuns) -> list[ChartGroup]:
    """Return the charts of all encoders together, then each one's with poolings and controls."""
    groups = list(_all_encoders(runs))
    for label in runs.encoder_names:
        groups += _one_encoder(runs, label)
    return [group for group in groups if group.charts]


def _depth_and_sublayer(label: str) -> tuple[int | None, str]:
    """Split '6.attn' into (6, '.attn'). A label without a number gives (None, '')."""
    number, dot, part = label.partition(".")
    return (int(number), dot + part) if number.isdecimal() else (None, "")


def _axis(labels: Sequence[str]) -> tuple[dict[str, float], dict[float, str]]:
    """Return each label's position from 0 to 1, and the ticks.

    Numbered layers are placed to scale, and other labels follow them.
    """
    depths = {}
    for label in labels:
        depth, _ = _depth_and_sublayer(label)
        if depth is not None:
            depths[label] = depth
    others = [label for label in labels if label not in depths]
    first, last = min(depths.values(), default=0), max(depths.values(), default=-1)
    step = max(1.0, (last - first) / 7)
    positions = {**depths, **{label: last + step * (i + 1) for i, label in enumerate(others)}}
    width = max(positions.values()) - first
    scaled = {label: (x - first) / width if width else 0.5 for label, x in positions.items()}
    ticks: dict[float, str] = {}
    for label, x in scaled.items():
        if not ticks or x - max(ticks) > 1 / (_MOST_TICKS + 1) or not is_layer(label):
            ticks[x] = str(depths[label]) if label in depths else shortened(label, 12)
    return scaled, ticks


def _points(
    runs: ComparableRuns, cells: Sequence[ScoredCell], positions: Mapping[str, float]
) -> list[CurvePoint]:
    return [
        CurvePoint(
            positions[cell.layers],
            cell.test,
            runs.variant_names(cell),
            chosen=runs.statuses.get(cell) == "chosen",
            joined=is_layer(cell.layers),
        )
        for cell in sorted(cells, key=lambda cell: positions[cell.layers])
    ]


def _control_curves(
    cells: Sequence[ScoredCell], positions: Mapping[str, float], colour: str, suffix: str
) -> Iterator[Curve]:
    """Yield a dashed curve for each control of the cells, with `suffix` after its label."""
    in_order = sorted(cells, key=lambda cell: positions[cell.layers])
    controls_by_cell = {cell: cell.controls for cell in in_order}
    drawn = {name: control for name, control in all_controls().items() if control.prefix}
    for (name, control), dashes in zip(drawn.items(), cycle(_DASHES)):
        points = []
        for cell, scores in controls_by_cell.items():
            if name in scores and not math.isnan(scores[name].value):
                x, joined = positions[cell.layers], is_layer(cell.layers)
                points.append(CurvePoint(x, scores[name], f"layer {cell.layers}", joined=joined))
        label = control.title.removeprefix("the ")
        if points and control.is_flat:
            yield Curve(label, GREY, [CurvePoint(x, points[0].score, "") for x in (0, 1)], dashes)
        elif points:
            yield Curve(label + suffix, colour, points, dashes)


def task_chart(runs: ComparableRuns, task: str, curves: Sequence[Curve]) -> Chart:
    """Return the chart of some curves on one task."""
    return Chart(task, runs.marks[task], metric_name(runs.tasks[task]["metric"]), curves)


def _one_head_per_layer(cells: Sequence[ScoredCell]) -> list[ScoredCell]:
    """Keep of each layer's heads the one that dev prefers, for each task and pooling.

    Without dev data none is kept, as the best on test would flatter the curve.
    """
    heads: dict[tuple[str, str, int], list[ScoredCell]] = {}
    for cell in cells:
        if (head := split_head(cell.layers)) and cell.dev is not None:
            heads.setdefault((cell.task, cell.pooling, head[0]), []).append(cell)
    best = {best_first(of_layer)[0] for of_layer in heads.values()}
    return [cell for cell in cells if cell in best or not split_head(cell.layers)]


def _one_encoder(runs: ComparableRuns, label: str) -> Iterator[ChartGroup]:
    """Yield an encoder's charts, with a curve for each pooling and kind of sublayer.

    If there are more curves than colours, they are spread over several groups.
    """
    cells = [cell for cell in runs.cells if cell.encoder == label and is_defined(cell)]
    cells = _one_head_per_layer(cells)
    if not cells:
        return
    positions, ticks = _axis(in_depth_order([cell.layers for cell in cells]))
    curve_of = {}
    for cell in cells:
        _, sublayer = _depth_and_sublayer(cell.layers)
        if split_head(cell.layers):
            curve_of[cell] = cell.pooling, _BEST_HEAD
        else:
            curve_of[cell] = cell.pooling, f"*{sublayer}" if sublayer else ""
    curve_keys = list(dict.fromkeys(curve_of.values()))
    for start in range(0, len(curve_keys), len(COLOURS)):
        shown, charts = curve_keys[start : start + len(COLOURS)], []
        for task in runs.tasks:
            variants = runs.variants.get((task, label), [])
            curves: list[Curve] = []
            for (pooling, sublayer), colour in zip(shown, COLOURS, strict=False):
                on_curve = [cell for cell in variants if curve_of.get(cell) == (pooling, sublayer)]
                if not on_curve:
                    continue
                name = pooling_name(pooling)
                if sublayer:
                    name += f", {sublayer}"
                if len(shown) > 1:
                    curves += _control_curves(on_curve, positions, colour, f" ({name})")
                else:
                    curves += _control_curves(on_curve, positions, GREY, "")
                curves.append(Curve(name, colour, _points(runs, on_curve, positions)))
            if curves:
                distinct = {curve.label: curve for curve in curves}  # flat controls repeat
                charts.append(task_chart(runs, task, list(distinct.values())))
        yield ChartGroup(runs.encoder_names[label], "layer", ticks, charts)


def _all_encoders(runs: ComparableRuns) -> Iterator[ChartGroup]:
    """Yield charts with a curve for each encoder: its numbered layers, at its first pooling.

    Depth is shown as a share of the deepest layer that was scored.
    """
    cells_by_encoder = {}
    for label in runs.encoder_names:
        own = [c for c in runs.cells if c.encoder == label and c.layers.isdecimal()]
        own = [cell for cell in own if cell.pooling == own[0].pooling and is_defined(cell)]
        if len({cell.layers for cell in own}) > 1:
            cells_by_encoder[label] = own
    if not 1 < len(cells_by_encoder) <= len(COLOURS):
        return
    curves: dict[str, list[Curve]] = {task: [] for task in runs.tasks}
    for (label, cells), colour in zip(cells_by_encoder.items(), COLOURS, strict=False):
        depth = max(int(cell.layers) for cell in cells)
        positions = {cell.layers: int(cell.layers) / depth for cell in cells}
        name = f"{runs.encoder_names[label]}, {cells[0].pooling} pooling, to layer {depth}"
        for task in dict.fromkeys(cell.task for cell in cells):
            own = [cell for cell in cells if cell.task == task]
            curves[task].append(Curve(name, colour, _points(runs, own, positions)))
    charts = [
        task_chart(runs, task, of_task) for task, of_task in curves.items() if len(of_task) > 1
    ]
    ticks = {x: f"{x:.0%}" for x in (0, 0.25, 0.5, 0.75, 1)}
    yield ChartGroup("All encoders", "share of the depth scored", ticks, charts)
