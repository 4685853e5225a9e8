"""Formats names, lists and numbers for the report's sentences."""

import math
import re
from collections.abc import Iterable, Sequence

from layerprobe.analysis.cells import Score, ScoredCell
from layerprobe.analysis.comparison import Gap
from layerprobe.core.layer_spec import split_head
from layerprobe.evaluation.controls import all_controls
from layerprobe.metrics.registry import known_metric

DASH = "\N{EN DASH}"


def metric_name(metric: str) -> str:
    """Return a metric's name in a sentence."""
    return known_metric(metric).title


def control_name(control: str) -> str:
    """Return a control's name in a sentence."""
    return all_controls()[control].title


def pooling_name(pooling: str) -> str:
    """Return a pooling's name in a sentence, such as 'mean pooling' or 'no pooling'."""
    return "no pooling" if pooling == "none" else f"{pooling} pooling"


def variant_noun(cells: Sequence[ScoredCell]) -> str:
    """Return 'layer' or 'head' if that is all that these cells differ in, or else 'variant'."""
    if len({cell.pooling for cell in cells}) > 1:
        return "variant"
    if all(split_head(cell.layers) for cell in cells):
        return "head"
    return "layer" if all(cell.layers.isdecimal() for cell in cells) else "variant"


def printable(text: str) -> str:
    """Return text on one line, with '?' for the control characters that XML and TeX refuse."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", " ".join(text.split()))


def shortened(text: str, most: int) -> str:
    """Cut text to `most` characters in the middle, since names tend to differ at their ends."""
    head = (most - 1) // 3
    return text if len(text) <= most else f"{text[:head]}…{text[head + 1 - most :]}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as '1 task' or '1,200 examples'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Iterable[str], last: str = "and") -> str:
    """Join items as in 'a, b and c', with the word `last` before the final one."""
    *most, final = items
    return f"{', '.join(most)} {last} {final}" if most else final


def layer_ranges(layers: Sequence[str]) -> list[str]:
    """Return layer labels with three or more consecutive numbers as a range, and names last."""
    consecutive: list[list[int]] = []
    for number in sorted(int(layer) for layer in layers if layer.isdecimal()):
        if consecutive and number == consecutive[-1][-1] + 1:
            consecutive[-1].append(number)
        else:
            consecutive.append([number])
    labels = []
    for numbers in consecutive:
        if len(numbers) > 2:
            labels.append(f"{numbers[0]}{DASH}{numbers[-1]}")
        else:
            labels += map(str, numbers)
    return labels + [layer for layer in layers if not layer.isdecimal()]


def with_interval(score: Score | Gap) -> str:
    """Return a score as in '88.4 (95% interval 86.1 to 90.2)', or alone if it has no interval."""
    if math.isnan(score.low):
        return f"{score.value:z.1f}"
    return f"{score.value:z.1f} (95% interval {score.low:z.1f} to {score.high:z.1f})"
