"""Sets out the differences between encoders, layer by layer, as charts and as rows of a file."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from layerprobe.analysis.comparison import Gap
from layerprobe.analysis.layer_gaps import LayerGap, encoder_depth, layer_gaps
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.filters import Scope
from layerprobe.report.heatmaps import MIN_SCORE_SPAN
from layerprobe.report.phrases import layer_ranges, listed, metric_name, pooling_name

ABOUT = (
    "One encoder's test score minus the other's, on the same examples. A filled point is a "
    "significant difference. The 95% intervals hold for all the layers and poolings of one task "
    "and one pair of encoders at once."
)
_MOST_TICKS = 9


class DifferencePoint(NamedTuple):
    """One gap on a chart."""

    x: float
    """The position along the axis, from 0 to 1."""
    score: Gap
    name: str
    is_clear: bool


class DifferenceChart(NamedTuple):
    """The gaps between two encoders on one task, with one pooling of each."""

    task: str
    metric: str
    points: Sequence[DifferencePoint]
    ticks: dict[float, str]
    verdict: str

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the y axis, which has zero in its middle."""
        gaps = [point.score for point in self.points]
        ends = [end for gap in gaps for end in (gap.value, gap.low, gap.high)]
        reach = max(1.06 * max(abs(end) for end in ends if not math.isnan(end)), MIN_SCORE_SPAN / 2)
        return -reach, reach


class DifferenceGroup(NamedTuple):
    """The charts of two encoders with one pooling of each."""

    title: str
    note: str
    """How their layers are matched, unless that is by number."""
    axis: str
    charts: Sequence[DifferenceChart]
    scope: Scope


def encoder_differences(runs: ComparableRuns) -> list[LayerGap]:
    """Return each task's gaps between the first encoder that has it and each of the others.

    An encoder without a score at a numbered layer is passed over.
    """
    found = []
    for task in runs.tasks:
        encoders = [runs.variants.get((task, label), []) for label in runs.encoder_names]
        encoders = [cells for cells in encoders if any(cell.layers.isdecimal() for cell in cells)]
        for other in encoders[1:]:
            found += layer_gaps(encoders[0], other)
    return found


def difference_rows(runs: ComparableRuns) -> Iterator[tuple[object, ...]]:
    """Yield the rows of differences.csv, which has the columns of comparisons.csv."""
    for found in encoder_differences(runs):
        a, b, about = found.a, found.b, runs.tasks[found.a.task]
        labels = a.task, a.encoder, a.layers, a.pooling, b.encoder, b.layers, b.pooling, a.metric
        numbers = (float(f"{number:.6g}") for number in found.gap)
        protocol = runs.protocols[a.task]["name"]
        yield *labels, *numbers, found.is_clear, protocol, about["data"], about["limit"]


def difference_groups(runs: ComparableRuns, gaps: Sequence[LayerGap]) -> list[DifferenceGroup]:
    """Return the charts of the gaps from `encoder_differences`."""
    by_pair: dict[tuple[str, str, str, str], list[LayerGap]] = {}
    for found in gaps:
        key = found.a.encoder, found.b.encoder, found.a.pooling, found.b.pooling
        by_pair.setdefault(key, []).append(found)
    return [_group(runs, of_pair) for of_pair in by_pair.values()]


def layers_text(found: LayerGap) -> str:
    """Return the two layers of a gap, as in '6' or '6 and 12'."""
    return " and ".join(dict.fromkeys([found.a.layers, found.b.layers]))


def _group(runs: ComparableRuns, gaps: Sequence[LayerGap]) -> DifferenceGroup:
    a, b = gaps[0].a, gaps[0].b
    names = runs.encoder_names[a.encoder], runs.encoder_names[b.encoder]
    title = f"{names[0]} minus {names[1]}, {pooling_name(a.pooling)}"
    if a.pooling != b.pooling:
        title = (
            f"{names[0]} ({pooling_name(a.pooling)}) minus {names[1]} ({pooling_name(b.pooling)})"
        )
    depths = [encoder_depth(runs.variants[cell.task, cell.encoder]) for cell in (a, b)]
    along = 1 if depths[0] == 0 else 0  # the encoder whose layers run across
    note, axis = "", "layer"
    if depths[0] != depths[1]:
        axis = f"layer of {names[along]}"
        note = (
            f"{names[0]} ends at layer {depths[0]} and {names[1]} at layer {depths[1]}, so layers "
            "are matched by their share of the depth."
        )
        if 0 in depths:
            note = f"{names[depths.index(0)]} has one layer, which is matched with every layer."
    by_task = groupby(gaps, lambda found: found.a.task)
    charts = [_chart(runs, list(of_task), along) for _, of_task in by_task]
    scope = Scope(encoders=(a.encoder, b.encoder), poolings=(a.pooling, b.pooling))
    return DifferenceGroup(title, note, axis, charts, scope)


def _chart(runs: ComparableRuns, gaps: Sequence[LayerGap], along: int) -> DifferenceChart:
    """Return one task's chart. The layers of `a` run across if `along` is 0, or else `b`'s."""
    numbers = [int((found.a, found.b)[along].layers) for found in gaps]
    first, span = numbers[0], numbers[-1] - numbers[0]
    points, ticks = [], dict[float, str]()
    for number, found in zip(numbers, gaps, strict=True):
        x = (number - first) / span if span else 0.5
        noun = "layer" if found.a.layers == found.b.layers else "layers"
        points.append(DifferencePoint(x, found.gap, f"{noun} {layers_text(found)}", found.is_clear))
        if not ticks or x - max(ticks) > 1 / (_MOST_TICKS + 1):
            ticks[x] = str(number)
    cell = gaps[0].a
    verdict = _verdict(runs, gaps)
    return DifferenceChart(cell.task, metric_name(cell.metric), points, ticks, verdict)


def _verdict(runs: ComparableRuns, gaps: Sequence[LayerGap]) -> str:
    """Say at which of its own layers each encoder is significantly better."""
    if any(found.a.under_trained or found.b.under_trained for found in gaps):
        return "No difference counts, as the probes may be under-trained."
    if all(math.isnan(found.gap.low) for found in gaps):
        return "No test is possible."
    sentences = []
    for cell, other in ((gaps[0].a, gaps[0].b), (gaps[0].b, gaps[0].a)):
        won = [found for found in gaps if found.is_clear and found.winner.encoder == cell.encoder]
        own = list(dict.fromkeys(found.winner.layers for found in won))
        name = runs.encoder_names[cell.encoder]
        if len(own) < len(won):  # its one layer is matched with each of the other's
            theirs = _layers_phrase([found.loser.layers for found in won])
            sentences.append(
                f"{name} is better than {theirs} of {runs.encoder_names[other.encoder]}."
            )
        elif won:
            sentences.append(f"{name} is better at {_layers_phrase(own)}.")
    return " ".join(sentences) or "No layer differs significantly."


def _layers_phrase(layers: Sequence[str]) -> str:
    return f"{'layer' if len(layers) == 1 else 'layers'} {listed(layer_ranges(layers))}"
