"""Computes the curves of score against layer, for each encoder, pooling and control."""

import math
from collections.abc import Iterator, Mapping, Sequence

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.heads import best_first
from layerprobe.analysis.layer_gaps import encoder_depth
from layerprobe.analysis.seeds import mean_over_seeds, seed_metrics
from layerprobe.core.layer_spec import split_head, split_layer_number
from layerprobe.evaluation.controls import all_controls
from layerprobe.report.charts import Chart, ChartGroup, Curve, CurvePoint, with_shared_limits
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order, is_defined, is_layer
from layerprobe.report.curve_styles import (
    COLOURS,
    CONTROL_COLOURS,
    MOST_ENCODERS,
    curve_style,
    dash_pattern,
)
from layerprobe.report.phrases import listed, metric_name, pooling_name, shortened
from layerprobe.results.cell import shared_labels

ABOUT = (
    "Test scores with their 95% intervals. With several seeds, a point is their mean, and its "
    "interval covers the seeds too. A ring marks the best on validation data, if it stands out."
)
_MOST_TICKS = 9
_BEST_HEAD = "each layer's best head on validation data"

Series = tuple[str, str]
"""What one of an encoder's curves follows: a pooling, and a kind of sublayer or ''."""


def chart_groups(runs: ComparableRuns) -> list[ChartGroup]:
    """Return the charts of encoders together, then each one's with its poolings and controls.

    Encoders of equal depth have the same layer axis, and on each task the same y range.
    """
    builder, by_depth = _ChartBuilder(runs), _encoders_by_depth(runs)
    together = [builder.together(list(runs.encoder_names), "All encoders")]
    apart = []
    for depth, labels in by_depth:
        if len(by_depth) > 1 and len(labels) > 1:
            together.append(builder.together(labels, f"Encoders of {depth} layers"))
        apart += builder.apart(labels)
    apart.sort(key=lambda group: list(runs.encoder_names).index(group.encoders[0]))
    return [group for group in [*together, *apart] if group and group.charts]


def style_numbers(runs: ComparableRuns) -> dict[str | Series, int]:
    """Return the number of each encoder's and each pooling's `curve_style` throughout the runs."""
    encoders = list(runs.encoder_names) if len(runs.encoder_names) > 1 else []
    keys: list[str | Series] = [*encoders, *dict.fromkeys(map(_series, runs.cells))]
    return {key: number for number, key in enumerate(keys)}


def task_chart(runs: ComparableRuns, task: str, curves: Sequence[Curve]) -> Chart:
    """Return the chart of some curves on one task."""
    metric = metric_name(runs.tasks[task]["metric"])
    return Chart(task, runs.marks[task], metric, curves, runs.task_names[task])


def curve_point(runs: ComparableRuns, cell: ScoredCell, x: float, name: str) -> CurvePoint:
    """Return a cell's point on a curve, at the mean over its seeds."""
    seeds = max(1, len(seed_metrics(cell)))
    if seeds > 1:
        name += f", mean of {seeds} seeds"
    chosen = runs.statuses.get(cell) == "chosen"
    return CurvePoint(x, mean_over_seeds(cell), name, chosen, seeds=seeds)


def describe_marks(group: ChartGroup) -> str:
    """Return the sentences of a caption that say what a group's points, bands and lines are."""
    curves = [curve for chart in group.charts for curve in chart.curves]
    points = [point for curve in curves if not curve.dashes for point in curve.points]
    seeds = sorted({point.seeds for point in points})
    has_intervals = any(not math.isnan(point.score.low) for point in points)
    if seeds == [1]:
        text = "Points are test scores"
        covers = "the choice of test examples"
    else:
        text = f"Points are test scores, each the mean over {listed(map(str, seeds), 'or')} seeds"
        covers = "the test examples and the seeds"
    sentences = [f"{text}, with 95% intervals over {covers}." if has_intervals else f"{text}."]
    at_first_seed = "" if seeds == [1] else ", at the first seed"
    if any(point.chosen for point in points):
        ring = f"A ring marks the best on validation data{at_first_seed}"
        sentences.append(f"{ring}, if it stands out.")
    if any(curve.dashes for curve in curves):
        sentences.append(f"Dashed lines are controls{at_first_seed}.")
    return " ".join(sentences)


class _ChartBuilder:
    """Builds the groups of charts of some runs, so that a curve looks the same in all of them."""

    def __init__(self, runs: ComparableRuns) -> None:
        self._runs, self._styles = runs, style_numbers(runs)
        self._series = [key for key in self._styles if isinstance(key, tuple)]
        self._cells: dict[str, list[ScoredCell]] = {}
        self._points: dict[ScoredCell, CurvePoint] = {}
        for label in runs.encoder_names:
            cells = [cell for cell in runs.cells if cell.encoder == label and is_defined(cell)]
            self._cells[label] = []
            for cell in _one_head_per_layer(cells):
                point = curve_point(runs, cell, 0, runs.variant_names(cell))
                if not math.isnan(point.score.value):  # it is if any seed's score is undefined
                    self._points[cell] = point._replace(joined=is_layer(cell.layers))
                    self._cells[label].append(cell)

    def together(self, labels: Sequence[str], title: str) -> ChartGroup | None:
        """Return charts with a curve for each encoder: its numbered layers, at its first pooling.

        If the encoders differ in depth, a layer is placed at its share of the deepest one scored.
        """
        runs, cells_by_encoder = self._runs, {}
        for label in labels:
            own = [cell for cell in self._cells[label] if cell.layers.isdecimal()]
            own = [cell for cell in own if cell.pooling == own[0].pooling]
            if len({cell.layers for cell in own}) > 1:
                cells_by_encoder[label] = own
        if not 1 < len(cells_by_encoder) <= MOST_ENCODERS:
            return None
        by_layer = len({_depth(runs, label) for label in cells_by_encoder}) == 1
        layers = [cell.layers for cells in cells_by_encoder.values() for cell in cells]
        positions, ticks = _axis(in_depth_order(layers))
        curves: dict[str, list[Curve]] = {task: [] for task in runs.tasks}
        for label, cells in cells_by_encoder.items():
            name = f"{runs.encoder_names[label]}, {pooling_name(cells[0].pooling)}"
            if not by_layer:
                deepest = max(int(cell.layers) for cell in cells)
                positions = {cell.layers: int(cell.layers) / deepest for cell in cells}
                name += f", to layer {deepest}"
            for task in dict.fromkeys(cell.task for cell in cells):
                own = [cell for cell in cells if cell.task == task]
                curve = self._curve(name, label, own, positions)
                curves[task].append(curve._replace(encoder=label))
        charts = [task_chart(runs, task, own) for task, own in curves.items() if len(own) > 1]
        if by_layer:
            return ChartGroup(title, "layer", ticks, charts, list(cells_by_encoder))
        ticks = {x: f"{x:.0%}" for x in (0, 0.25, 0.5, 0.75, 1)}
        return ChartGroup(title, "share of the depth scored", ticks, charts, list(cells_by_encoder))

    def apart(self, labels: Sequence[str]) -> list[ChartGroup]:
        """Return each encoder's charts, all with one layer axis and one y range for each task.

        An encoder with many curves gets several groups, since one would be too crowded.
        """
        layers = [cell.layers for label in labels for cell in self._cells[label]]
        if not layers:
            return []
        positions, ticks = _axis(in_depth_order(layers))
        groups = []
        for label in labels:
            series = list(dict.fromkeys(map(_series, self._cells[label])))
            for start in range(0, len(series), len(COLOURS)):
                shown, charts = series[start : start + len(COLOURS)], []
                for task in self._runs.tasks:
                    if curves := self._curves(label, task, shown, series, positions):
                        charts.append(task_chart(self._runs, task, curves))
                title = self._runs.encoder_names[label]
                groups.append(ChartGroup(title, "layer", ticks, charts, [label]))
        return with_shared_limits(groups)

    def _curves(
        self,
        label: str,
        task: str,
        shown: Sequence[Series],
        of_encoder: Sequence[Series],
        positions: Mapping[str, float],
    ) -> list[Curve]:
        """Return an encoder's curves on one task: those of `shown`, each after its controls."""
        variants = [c for c in self._runs.variants.get((task, label), []) if c in self._points]
        curves: dict[str, Curve] = {}
        for series in shown:
            cells = [cell for cell in variants if _series(cell) == series]
            if cells:
                for curve in self._control_curves(cells, series, of_encoder, positions):
                    curves.setdefault(curve.label, curve)  # a shared control comes with each series
                name = _series_name(series)
                curves[name] = self._curve(name, series, cells, positions)
        return list(curves.values())

    def _curve(
        self,
        name: str,
        key: str | Series,
        cells: Sequence[ScoredCell],
        positions: Mapping[str, float],
    ) -> Curve:
        points = [self._points[cell]._replace(x=positions[cell.layers]) for cell in cells]
        colour, marker = curve_style(self._styles[key])
        points.sort(key=lambda point: point.x)
        return Curve(name, colour, points, marker=marker, pooling=cells[0].pooling)

    def _control_curves(
        self,
        cells: Sequence[ScoredCell],
        series: Series,
        of_encoder: Sequence[Series],
        positions: Mapping[str, float],
    ) -> Iterator[Curve]:
        """Yield a dashed curve for each control of the cells of one series.

        A control has a colour of its own. Its curves for several series differ in their dashes,
        and each has the marker of its series.
        """
        in_order = sorted(cells, key=lambda cell: positions[cell.layers])
        controls_by_cell = {cell: cell.controls for cell in in_order}
        drawn = {name: control for name, control in all_controls().items() if control.prefix}
        for number, (name, control) in enumerate(drawn.items()):
            points = [
                self._points[cell]._replace(
                    x=positions[cell.layers],
                    score=scores[name],
                    name=self._runs.variant_names(cell),
                    chosen=False,
                    seeds=1,
                )
                for cell, scores in controls_by_cell.items()
                if name in scores and not math.isnan(scores[name].value)
            ]
            if not points:
                continue
            label = control.title.removeprefix("the ")
            colour = CONTROL_COLOURS[number % len(CONTROL_COLOURS)]
            if control.is_shared:
                # Spans and whole texts each have their own.
                on_spans = {any(shared_labels(pooling)) for pooling, _ in of_encoder}
                is_second = len(on_spans) > 1 and any(shared_labels(series[0]))
                level = [CurvePoint(x, points[0].score, "") for x in (0, 1)]
                label += " (spans)" if is_second else ""
                yield Curve(label, colour, level, dash_pattern(number + is_second), "")
            elif len(of_encoder) > 1:
                _, marker = curve_style(self._styles[series])
                dashes = dash_pattern(number + self._series.index(series))
                label += f" ({_series_name(series)})"
                yield Curve(label, colour, points, dashes, marker, pooling=series[0])
            else:
                yield Curve(
                    label, colour, points, dash_pattern(number + self._series.index(series)), ""
                )


def _series(cell: ScoredCell) -> Series:
    if split_head(cell.layers):
        return cell.pooling, _BEST_HEAD
    _, sublayer = split_layer_number(cell.layers)
    return cell.pooling, f"*{sublayer}" if sublayer else ""


def _series_name(series: Series) -> str:
    pooling, sublayer = series
    return f"{pooling_name(pooling)}, {sublayer}" if sublayer else pooling_name(pooling)


def _depth(runs: ComparableRuns, label: str) -> int | None:
    return encoder_depth([cell for cell in runs.cells if cell.encoder == label])


def _encoders_by_depth(runs: ComparableRuns) -> list[tuple[int | None, list[str]]]:
    """Return each depth with the labels of its encoders. One of unknown depth stands alone."""
    known: dict[int, list[str]] = {}
    unknown: list[tuple[int | None, list[str]]] = []
    for label in runs.encoder_names:
        depth = _depth(runs, label)
        if depth is None:
            unknown.append((None, [label]))
        else:
            known.setdefault(depth, []).append(label)
    return [*known.items(), *unknown]


def _axis(labels: Sequence[str]) -> tuple[dict[str, float], dict[float, str]]:
    """Return each label's position from 0 to 1, and the ticks.

    Numbered layers are placed to scale, and other labels follow them.
    """
    depths = {}
    for label in labels:
        depth, _ = split_layer_number(label)
        if depth is not None:
            depths[label] = depth
    others = [label for label in labels if label not in depths]
    first, last = min(depths.values(), default=0), max(depths.values(), default=-1)
    step = max(1.0, (last - first) / 7)
    positions = {**depths, **{label: last + step * (i + 1) for i, label in enumerate(others)}}
    width = max(positions.values()) - first
    scaled = {label: (x - first) / width if width else 0.5 for label, x in positions.items()}
    names = {label: shortened(label, 12) for label in others}
    if len(set(names.values())) < len(names):
        names = {label: label for label in others}
    ticks: dict[float, str] = {}
    for label, x in scaled.items():
        if not ticks or x - max(ticks) > 1 / (_MOST_TICKS + 1) or not is_layer(label):
            ticks[x] = str(depths[label]) if label in depths else names[label]
    return scaled, ticks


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
