"""Measures and wraps the text of figures, so that it fits without being cut or scaled down.

Lengths are in inches, and font sizes in points.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from layerprobe.report.phrases import printable

FONT_SIZE = 7
"""The size of all text but titles. None is smaller."""
LINE = 1.25 * FONT_SIZE / 72
"""The height of a line of that text."""
EDGE = 0.03
"""The blank margin around a figure."""
TALLEST = 6.2
"""The height that leaves a page room for a caption. A taller figure is split."""
# Text stays text, a $ begins no formula, and fonts are the TrueType that publishers ask for.
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "layerprobe",
    "pdf.fonttype": 42,
    "savefig.bbox": "standard",
    "font.size": FONT_SIZE,
    **dict.fromkeys(["axes.labelsize", "xtick.labelsize", "ytick.labelsize"], FONT_SIZE),
    **dict.fromkeys(["axes.linewidth", "xtick.major.width", "ytick.major.width"], 0.6),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 2),
    **dict.fromkeys(["xtick.major.pad", "ytick.major.pad", "axes.labelpad"], 2),
}


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """Return the width of the longest line of a text."""
    family = tuple(rcParams["font.family"])
    return max(_line_width(line, size, family) for line in text.split("\n"))


@lru_cache(maxsize=4096)
def _line_width(line: str, size: float, family: tuple[str, ...]) -> float:
    font = FontProperties(family=list(family), size=size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # drawing it warns again
        points, _, _ = text_to_path.get_text_width_height_descent(line, font, ismath=False)
    return 1.03 * float(points) / 72  # hinting widens text a little on a screen


def line_count(*texts: str) -> int:
    """Return how many lines the longest of some texts has."""
    return max(text.count("\n") + 1 for text in texts)


def wrap(text: str, width: float, size: float = FONT_SIZE) -> str:
    """Return a text with line breaks that make it fit a width."""
    return "\n".join(broken_into_lines(text, lambda line: text_width(line, size) <= width))


def broken_into_lines(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Break a text into lines that each pass `fits`, and lose nothing but spaces at their ends.

    It breaks at spaces and after the punctuation in names, and inside a word only if it must.
    """
    text = printable(text)
    if fits(text):
        return [text]
    lines = [""]
    for piece in unbreakable_pieces(text):
        for part in [piece] if fits(piece.rstrip()) else piece:
            if lines[-1] and not fits((lines[-1] + part).rstrip()):
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines if line.strip()]


def unbreakable_pieces(text: str) -> list[str]:
    """Split a line after each space, and after the punctuation in names."""
    return re.findall(r"[^ /@_=,+-]*(?:->|[/@_=,+-])? ?", text)


def spaced_ticks(
    positions: Sequence[float], labels: Sequence[str], sizes: Sequence[float]
) -> list[int]:
    """Return the indices of those labels that can be written along an axis without touching.

    `positions` ascend, and `sizes` are the labels' extents along the axis. Names come first, since
    they cannot be guessed. Numbered labels fill the rest at an even step.
    """

    def touch(a: int, b: int) -> bool:
        return abs(positions[a] - positions[b]) < (sizes[a] + sizes[b]) / 2 - 1e-6

    numbered = [i for i, label in enumerate(labels) if label[:1].isdecimal()]
    named: list[int] = []
    for i in sorted(set(range(len(labels))) - set(numbered)):
        if not named or not touch(i, named[-1]):
            named.append(i)
    step = 1
    while any(map(touch, numbered[::step], numbered[step::step])):
        step += 1
    return sorted(named + [i for i in numbered[::step] if not any(touch(i, j) for j in named)])


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes at a distance from the figure's left and top edges."""
    across, down = figure.get_size_inches()
    return figure.add_axes(
        (left / across, 1 - (top + height) / down, width / across, height / down)
    )
