"""What the layer curves hold. The page and the exported figures draw the same ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from layerprobe.analysis.cells import Score, ScoredCell
from layerprobe.evaluation.controls import all_controls
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order, is_defined, is_layer
from layerprobe.report.grids import LEAST_SPAN
from layerprobe.report.phrases import metric_name, shortened

# Okabe and Ito's colours, without the yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#59636E"
_DASHES = ((1, 2), (6, 2, 1, 2), (5, 3), (2, 5), (3, 2, 1, 2, 1, 2), (10, 3), (8, 2, 3, 2))
ABOUT = "Test scores with their 95% intervals. A ring marks a choice on dev that stands out."
_MOST_TICKS = 9


class Point(NamedTuple):
    x: float
    """From 0 to 1."""
    score: Score
    name: str
    chosen: bool = False
    joined: bool = True
    """Combinations stand alone, since they have no depth."""


class Line(NamedTuple):
    label: str
    colour: str
    points: Sequence[Point]
    dashes: tuple[int, ...] = ()
    """Only a control has them."""


class Chart(NamedTuple):
    task: str
    mark: str
    metric: str
    lines: Sequence[Line]

    @property
    def limits(self) -> tuple[float, float]:
        """Never so tight that noise looks like a trend."""
        values = [
            v for line in self.lines for p in line.points for v in p.score if not math.isnan(v)
        ]
        low, high = min(values), max(values)
        margin = max(0.06 * (high - low), (LEAST_SPAN - (high - low)) / 2)
        beyond = max(0.0, high + margin - 100 - 0.05 * (high - low + 2 * margin))
        return low - margin - (beyond if high - low < LEAST_SPAN else 0), high + margin - beyond


class ChartGroup(NamedTuple):
    """A chart for each task, with one axis and one legend."""

    title: str
    axis: str
    ticks: Mapping[float, str]
    charts: Sequence[Chart]

    @property
    def legend(self) -> list[Line]:
        lines = {line.label: line for chart in self.charts for line in chart.lines}.values()
        return sorted(lines, key=lambda line: bool(line.dashes))

    @property
    def slanted(self) -> bool:
        return any(len(label) > 4 for label in self.ticks.values())


def sheets(study: ComparableRuns) -> list[ChartGroup]:
    """The encoders together, and then each with its poolings and controls."""
    found = [*_together(study), *(s for label in study.encoders for s in _alone(study, label))]
    return [sheet for sheet in found if sheet.charts]


def _split(label: str) -> tuple[int | None, str]:
    """'6.attn' is at depth 6, on the curve of all the '.attn' layers."""
    number, dot, part = label.partition(".")
    return (int(number), dot + part) if number.isdecimal() else (None, "")


def _axis(labels: Sequence[str]) -> tuple[dict[str, float], dict[float, str]]:
    """Each label's place, and the ticks. Numbers are to scale, and other labels follow them."""
    depths = {label: depth for label in labels if (depth := _split(label)[0]) is not None}
    others = [label for label in labels if label not in depths]
    first, last = min(depths.values(), default=0), max(depths.values(), default=-1)
    step = max(1.0, (last - first) / 7)
    places = {**depths, **{label: last + step * (i + 1) for i, label in enumerate(others)}}
    width = max(places.values()) - first
    scaled = {label: (x - first) / width if width else 0.5 for label, x in places.items()}
    ticks: dict[float, str] = {}
    for label, x in scaled.items():
        if not ticks or x - max(ticks) > 1 / (_MOST_TICKS + 1) or not is_layer(label):
            ticks[x] = str(depths[label]) if label in depths else shortened(label, 12)
    return scaled, ticks


def _points(
    study: ComparableRuns, cells: Sequence[ScoredCell], places: Mapping[str, float]
) -> list[Point]:
    return [
        Point(places[c.layers], c.test, study.name(c), chosen, is_layer(c.layers))
        for c in sorted(cells, key=lambda cell: places[cell.layers])
        for chosen in [study.verdicts.get(c) == "chosen"]
    ]


def _control_lines(
    cells: Sequence[ScoredCell], places: Mapping[str, float], colour: str, suffix: str
) -> Iterator[Line]:
    controls = {c: c.controls for c in sorted(cells, key=lambda cell: places[cell.layers])}
    drawn = {name: control for name, control in all_controls().items() if control.prefix}
    for (name, control), dashes in zip(drawn.items(), cycle(_DASHES)):
        points = [
            Point(places[c.layers], Score(value, math.nan, math.nan), "", False, is_layer(c.layers))
            for c, own in controls.items()
            if name in own and not math.isnan(value := own[name].value)
        ]
        label = control.title.removeprefix("the ")
        if points and control.is_flat:
            yield Line(label, GREY, [Point(x, points[0].score, "") for x in (0, 1)], dashes)
        elif points:
            yield Line(label + suffix, colour, points, dashes)


def _chart(study: ComparableRuns, task: str, lines: Sequence[Line]) -> Chart:
    return Chart(task, study.marks[task], metric_name(study.tasks[task]["metric"]), lines)


def _alone(study: ComparableRuns, label: str) -> Iterator[ChartGroup]:
    cells = [cell for cell in study.cells if cell.encoder == label and is_defined(cell)]
    if not cells:
        return
    places, ticks = _axis(in_depth_order([cell.layers for cell in cells]))
    kinds = {cell: (cell.pooling, _split(cell.layers)[1]) for cell in cells}
    every = list(dict.fromkeys(kinds.values()))
    for start in range(0, len(every), len(COLOURS)):
        shown, charts = every[start : start + len(COLOURS)], []
        for task in study.tasks:
            lines: list[Line] = []
            for (pooling, part), colour in zip(shown, COLOURS, strict=False):
                own = [
                    c
                    for c in study.groups.get((task, label), [])
                    if kinds.get(c) == (pooling, part)
                ]
                name = f"{'no' if pooling == 'none' else pooling} pooling" + f", *{part}" * bool(
                    part
                )
                style = (colour, f" ({name})") if shown[1:] else (GREY, "")
                lines += _control_lines(own, places, *style)
                lines += [Line(name, colour, _points(study, own, places))] * bool(own)
            charts += [_chart(study, task, list({x.label: x for x in lines}.values()))] * bool(
                lines
            )
        yield ChartGroup(study.encoders[label], "layer", ticks, charts)


def _together(study: ComparableRuns) -> Iterator[ChartGroup]:
    """Each encoder's numbered layers at its first pooling, up to the deepest that was scored."""
    stacks = {}
    for label in study.encoders:
        own = [c for c in study.cells if c.encoder == label and c.layers.isdecimal()]
        own = [cell for cell in own if cell.pooling == own[0].pooling and is_defined(cell)]
        if len({cell.layers for cell in own}) > 1:
            stacks[label] = own
    if not 1 < len(stacks) <= len(COLOURS):
        return
    lines: dict[str, list[Line]] = {task: [] for task in study.tasks}
    for (label, cells), colour in zip(stacks.items(), COLOURS, strict=False):
        depth = max(int(cell.layers) for cell in cells)
        places = {cell.layers: int(cell.layers) / depth for cell in cells}
        name = f"{study.encoders[label]}, {cells[0].pooling} pooling, to layer {depth}"
        for task in dict.fromkeys(cell.task for cell in cells):
            own = [cell for cell in cells if cell.task == task]
            lines[task].append(Line(name, colour, _points(study, own, places)))
    charts = [_chart(study, task, each) for task, each in lines.items() if each[1:]]
    ticks = {x: f"{x:.0%}" for x in (0, 0.25, 0.5, 0.75, 1)}
    yield ChartGroup("All encoders", "share of the depth scored", ticks, charts)
