"""Parses the width of a figure, as `--width` and `width=` give it."""

import re
from numbers import Real

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.value_types import ValueType

COLUMN, PAGE = 3.03, 6.29
"""The inches of one column and of both in ACL's style. Most others are a little wider."""
WIDTH = ValueType(
    "a number of inches, or text such as 'column', 'page' or '8cm'",
    lambda value: isinstance(value, str | Real) and not isinstance(value, bool),
    str,
)
_NAMED = {"column": COLUMN, "page": PAGE}
_UNITS_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # TeX's point
_NARROWEST, _WIDEST = 2, 40
_WIDEST_COLUMN = 3.6


def parse_width(width: str | float) -> float:
    """Return a width in inches, from 'column', 'page', or a number with or without a unit."""
    text = str(width).strip().lower()
    if text in _NAMED:
        return _NAMED[text]
    found = re.fullmatch(r"(?P<number>[0-9]*\.?[0-9]+) *(?P<unit>in|cm|mm|pt)?", text)
    if not found:
        raise LayerprobeError(
            f"--width is '{width}'. Give 'column', 'page', or a length such as 3.25in, 8cm, 80mm "
            "or 240pt."
        )
    inches = float(found["number"]) / _UNITS_PER_INCH[found["unit"] or "in"]
    if not _NARROWEST <= inches <= _WIDEST:
        raise LayerprobeError(
            f"--width is '{width}', which is {inches:.3g} inches. Give {_NARROWEST} to {_WIDEST} "
            "inches. A number without a unit (in, cm, mm or pt) is in inches."
        )
    return inches


def spans_columns(inches: float) -> bool:
    """Return whether a figure is too wide for one column of a two-column paper."""
    return inches > _WIDEST_COLUMN
