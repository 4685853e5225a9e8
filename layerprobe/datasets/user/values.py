"""Converting a table's cells to text, class names and scores."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from numbers import Number

import numpy as np
import pandas as pd

from layerprobe.core.errors import LayerprobeError, check_choice

RowLocation = Callable[[int], str]
"""A function from an example's index to its file and line, for messages."""

_WHOLE = re.compile(r"([+-]?[0-9]+)[.,]0{1,2}")
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_EXPONENT = re.compile(r"[+-]?[0-9](\.[0-9]+)?[eE][+-][0-9]{2}")
_GROUPED = r"[+-]?[1-9][0-9]{0,2}(%s[0-9]{3})+"


def cell_text(cell: object) -> str:
    """Return a cell as text, or '' if it is missing. The strings NA, null and None are text."""
    if isinstance(cell, str):
        return cell
    if (
        cell is None
        or cell is pd.NA
        or cell is pd.NaT
        or (isinstance(cell, Number) and cell != cell)
    ):
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, list | tuple | dict | np.ndarray):
        raise ValueError(f"a cell holds several values, {cell!r:.40}, where one is needed")
    return str(cell)


def trimmed(text: str) -> str:
    """Return a text without the whitespace at its ends, and with LF for each CR LF."""
    return text.replace("\r\n", "\n").strip()


def class_name(text: str) -> str:
    """Return a label's canonical spelling: 1 for 1.0, and accents joined to their letters."""
    whole = _WHOLE.fullmatch(text)
    if "e" in text.lower() and _EXPONENT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return whole[1] if whole else unicodedata.normalize("NFC", text)


def look_like_scores(labels: Sequence[str], place: RowLocation) -> bool:
    """Return whether the labels are all numbers, and not all whole ones.

    If a few values among such numbers are not numbers, it raises, since either reading may be
    wrong.
    """
    distinct = set(map(class_name, set(labels)))
    others = {label for label in distinct if not _NUMBER.fullmatch(label)}
    fractions = any(not label.lstrip("+-").isdecimal() for label in distinct - others)
    if fractions and 0 < 2 * len(others) < len(distinct):
        index = next(i for i, label in enumerate(labels) if class_name(label) in others)
        raise LayerprobeError(
            f"{place(index)}: the label '{labels[index][:30]}' is no number, but most others look "
            "like scores. Mend it, or add @kind=classes to the file's name."
        )
    return fractions and not others


def read_scores(cells: Sequence[str], decimal: str, place: RowLocation) -> list[float]:
    """Parse cells as finite numbers, or raise for the first that is not one.

    `decimal` is 'point', 'comma' or 'auto'. The other mark may group thousands.
    """
    check_choice("decimal value", decimal, ("auto", "point", "comma"))
    cells = [re.sub(r"[ \u00a0\u202f]", "", cell).replace("\u2212", "-") for cell in cells]
    if decimal == "auto":
        decimal = _decimal_mark(cells, place)
    mark, other = (",", ".") if decimal == "comma" else (".", ",")
    grouped = re.compile(_GROUPED % re.escape(other) + rf"({re.escape(mark)}[0-9]*)?")
    scores = []
    for index, cell in enumerate(cells):
        plain = cell.replace(other, "") if grouped.fullmatch(cell) else cell
        valid = _NUMBER.fullmatch(plain) and other not in plain
        if not (valid and math.isfinite(score := float(plain.replace(mark, ".")))):
            raise LayerprobeError(
                f"{place(index)}: the score '{cell[:30]}' is not a number (decimal {decimal}). "
                "Mend it; or if these are classes, add @kind=classes to the file's name."
            )
        scores.append(score)
    return scores


def _decimal_mark(cells: Sequence[str], place: RowLocation) -> str:
    """Return 'point' or 'comma', from the first cell that can be read in only one way."""
    ambiguous = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
    doubtful = None
    for index, cell in enumerate(cells):
        marks = re.findall("[.,]", cell)
        if ambiguous.fullmatch(cell):
            if doubtful is None and "," in cell:
                doubtful = index
        elif marks:
            last_is_decimal = len(marks) == 1 or marks[0] != marks[-1]
            return "comma" if (marks[-1] == ",") == last_is_decimal else "point"
    if doubtful is not None:
        raise LayerprobeError(
            f"{place(doubtful)}: the comma in '{cells[doubtful]}' may mark decimals or thousands. "
            "Add @decimal=comma or @decimal=point to the file's name."
        )
    return "point"
