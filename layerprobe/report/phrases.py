"""Names and numbers as they stand in a sentence."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from layerprobe.analysis.cells import Score
from layerprobe.analysis.comparison import Gap
from layerprobe.evaluation.controls import all_controls
from layerprobe.metrics.registry import known_metric

DASH = "\N{EN DASH}"


def metric_name(metric: str) -> str:
    """Return a metric's name in a sentence."""
    return known_metric(metric).title


def control_name(control: str) -> str:
    """Return a control's name in a sentence."""
    return all_controls()[control].title


def printable(text: str) -> str:
    """On one line, without the control characters that XML and TeX refuse."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", " ".join(text.split()))


def shortened(text: str, most: int) -> str:
    """The middle goes, since names of layers and encoders tend to differ at their ends."""
    head = (most - 1) // 3
    return text if len(text) <= most else f"{text[:head]}…{text[head + 1 - most :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], last: str = "and") -> str:
    """'a, b and c'."""
    *most, final = items
    return f"{', '.join(most)} {last} {final}" if most else final


def spans(layers: Sequence[str]) -> list[str]:
    """Three or more consecutive numbers become a range."""
    numbers, found = sorted(int(each) for each in layers if each.isdecimal()), []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        found += [f"{run[0]}{DASH}{run[-1]}"] if len(run) > 2 else run
    return found + [each for each in layers if not each.isdecimal()]


def with_interval(score: Score | Gap) -> str:
    """'88.4 (95% interval 86.1 to 90.2)'."""
    if math.isnan(score.low):
        return f"{score.value:z.1f}"
    return f"{score.value:z.1f} (95% interval {score.low:z.1f} to {score.high:z.1f})"
