"""Reads a cell that holds several labels: a list, a list written as text, or separated names."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.user.delimited import filled_width
from layerprobe.datasets.user.table import NumberedRows, RawTable
from layerprobe.datasets.user.values import cell_text, class_name

_LISTS = (list, tuple, set, frozenset, np.ndarray)
_VALUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[+-]?[0-9]+(?:\.[0-9]*)?|True|False"""
_ITEM = re.compile(rf"np\.\w+\(({_VALUE})\)|({_VALUE})")
# NumPy prints no commas, and Python's own parser would join ['a' 'b'] into one string.
_ITEMS = rf"\s*(?:(?:{_ITEM.pattern})(?:\s*,\s*|\s+|(?=.\Z)))*+"
_PRINTED_LIST = re.compile(rf"\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}}|set\(\)")
_BROKEN_LIST = re.compile(r"""\[\s*['"\[{]|\[[^\]]*(,|\Z)""")


class LabelListError(LayerprobeError):
    """A label cell holds a list, in a table that is being read as having one label in a row."""


def with_lists_as_text(table: RawTable, column: int, *, allowed: bool) -> RawTable:
    """Return the table with each list in its label `column` as JSON. Raise unless `allowed`."""
    if not allowed:
        for number, row in table.rows:
            if column < len(row) and isinstance(row[column], _LISTS):
                raise LabelListError(
                    f"{table.place(number)}: a cell holds several values, {row[column]!r:.40}, "
                    "where one is needed. For several labels in a row, use FILE@kind=multilabel."
                )
        return table
    rows: NumberedRows = []
    width = filled_width(table.header)
    for number, row in table.rows:
        if table.delimiter and filled_width(row) > width:  # an extra cell may well be a label
            raise LayerprobeError(
                f"{table.place(number)}: found {filled_width(row)} cells, but the first row has "
                f"{width}. Put quotes around any cell that holds a {table.delimiter}."
            )
        cells = list(row)
        if column < len(cells) and isinstance(cell := cells[column], _LISTS):
            try:
                names = _names(np.atleast_1d(cell) if isinstance(cell, np.ndarray) else cell)
            except ValueError as error:
                raise LayerprobeError(f"{table.place(number)}: {error}. Mend that row.") from error
            cells[column] = json.dumps(names, ensure_ascii=False)
        rows.append((number, cells))
    return replace(table, rows=rows)


def listed_labels(cell: str) -> list[str] | None:
    """Return the labels in a list as JSON, Python or NumPy writes it, or None for other text.

    Raises ValueError if the cell begins like a list and is not one.
    """
    items: Any = None
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            items = json.loads(cell)
    if items is None and _PRINTED_LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            items = [ast.literal_eval(inner or bare) for inner, bare in _ITEM.findall(cell)]
    if items is not None:
        return _names(items)
    if _BROKEN_LIST.match(cell):
        raise ValueError(f'{cell[:40]!r} is not a whole list, such as ["a", "b"]')
    return None


def separated_labels(cell: str, separator: str) -> list[str]:
    """Return the labels between a cell's separators. Empty ones are passed over."""
    return _names([name for name in cell.split(separator) if name.strip()])


def _names(items: Sequence[object] | Any) -> list[str]:
    """Return each item's canonical spelling, or raise ValueError if one is not a label."""
    if any(isinstance(item, (*_LISTS, dict)) for item in items):
        raise ValueError("a list of labels holds a list or an object")
    names = [class_name(cell_text(item).strip()) for item in items]
    if not all(names):
        raise ValueError("a list of labels holds an empty or missing one")
    return names
