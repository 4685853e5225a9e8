"""CSV and its relatives, as spreadsheets and scripts save them."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.datasets.own.columns import is_header

MAX_CHARACTERS = 1_000_000
"""In a line or a cell."""
TITLE_ROWS = 50
"""How far down the header may lie."""
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}

Numbered = list[tuple[int, Sequence[object]]]
"""Rows with their line numbers, the header first."""


def read_delimited(lines: Sequence[str], options: Mapping[str, str], where: str) -> Numbered:
    """Without the lines above the header, and without empty rows."""
    check_choice("quotes value", quotes := options.get("quotes", "auto"), ("auto", "yes", "no"))
    with _long_cells():
        name, start = _find_header(lines, options, where)
        if quotes != "auto" or name != "tab" or not any('"' in line for line in lines):
            return _parse(lines, start, name, quotes != "no", where)
        # Spreadsheets quote cells between tabs, but most scripts do not.
        readings: list[Numbered] = []
        errors = []
        for quoted in (True, False):
            try:
                readings.append(
                    _parse(lines, start, name, quoted, where, exact=not quoted and bool(readings))
                )
            except LayerprobeError as error:
                errors.append(error)
    if not readings:
        raise errors[0]
    if len(readings[0]) != len(readings[-1]):
        line = next(
            a[0]
            for a, b in zip([*readings[1][1:]], [*readings[0][1:], (0,)], strict=False)
            if a[0] != b[0]
        )
        raise LayerprobeError(
            f"{where}, line {line}: this is either a row, or part of a quoted cell that begins "
            "above it. Add @quotes=no to the file's name if quotes are ordinary characters, or "
            "else @quotes=yes."
        )
    return readings[0]


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(MAX_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _cells(line: str, name: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=DELIMITERS[name], skipinitialspace=True), [])
    return []


def _find_header(lines: Sequence[str], options: Mapping[str, str], where: str) -> tuple[str, int]:
    """The delimiter's name, and the index of the first line to read."""
    names = list(DELIMITERS)
    if "delimiter" in options:
        check_choice("delimiter", options["delimiter"], DELIMITERS)
        names = [options["delimiter"]]
    head = list(islice((i for i, line in enumerate(lines) if line.strip()), TITLE_ROWS))
    if not head:
        raise LayerprobeError(f"{where} is empty. It needs a header, and a row for each example.")
    if options.get("header") != "none":
        for start in head:
            for name in names:
                if is_header(_cells(lines[start], name), options):
                    return name, start
    counts = {name: [len(_cells(lines[i], name)) for i in head] for name in names}
    steady = [name for name in names if len(set(counts[name])) == 1 and counts[name][0] > 1]
    if options.get("header") == "none" and len(names) > 1 and len(steady) != 1:
        raise LayerprobeError(
            f"{where}: cannot tell what separates its columns. Add @delimiter= with one of "
            f"{', '.join(DELIMITERS)}."
        )
    # With no header in sight, the likeliest one is left for the error that lists its columns.
    name = steady[0] if steady else max(names, key=lambda each: sum(n > 1 for n in counts[each]))
    return name, next((i for i, n in zip(head, counts[name], strict=True) if n > 1), head[0])


def _parse(
    lines: Sequence[str], start: int, name: str, quoted: bool, where: str, exact: bool = False
) -> Numbered:
    """With `exact`, a row that is shorter than the header is an error too."""
    reader = csv.reader(
        (f"{line}\n" for line in islice(lines, start, None)),
        delimiter=DELIMITERS[name],
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: Numbered = []
    number, width = start + 1, 0
    try:
        for cells in reader:
            used = len(cells)
            while used and not cells[used - 1].strip():
                used -= 1
            width = width or used
            if used > width or (exact and used and len(cells) < width):
                raise LayerprobeError(
                    f"{where}, line {number}: found {used} cells, but the first row has {width}. "
                    f"Put quotes around any cell that holds a {name}, or name every column."
                )
            if used:
                rows.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise LayerprobeError(
            f"{where}, line {number}: a quoted cell is not closed properly ({error}). Double each "
            "quote within a cell, or add @quotes=no to the file's name if they enclose nothing."
        ) from error
    return rows
