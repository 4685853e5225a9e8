"""CSV and its relatives, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice, product, zip_longest

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.datasets.user.columns import is_header
from layerprobe.datasets.user.table import Numbered

MAX_CHARACTERS = 1_000_000
"""In a line or a cell."""
TITLE_ROWS = 50
"""How far down the header may lie."""
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_SPACED_QUOTE = re.compile(' +"')


def read_delimited(
    lines: Sequence[str], options: Mapping[str, str], where: str
) -> tuple[Numbered, str]:
    """The rows from the header on, without empty ones, and the delimiter's name."""
    check_choice("quotes value", quotes := options.get("quotes", "auto"), ("auto", "yes", "no"))
    with _long_cells():
        name, start = _find_header(lines, options, where)
        if quotes == "auto" and name == "tab" and any('"' in line for line in lines):
            return _with_or_without_quoting(lines, start, where), name
        return _parse(lines, start, name, quotes != "no", where), name


def filled_width(cells: Sequence[object]) -> int:
    """The number of a row's cells, without the empty ones at its end."""
    width = len(cells)
    while width and not str(cells[width - 1]).strip():
        width -= 1
    return width


def _with_or_without_quoting(lines: Sequence[str], start: int, where: str) -> Numbered:
    """Take the reading that fits: spreadsheets quote cells between tabs, most scripts do not."""
    plain = _parse(lines, start, "tab", False, where)
    try:
        quoted = _parse(lines, start, "tab", True, where)
    except LayerprobeError:
        return plain
    plain_long, quoted_long = _long_rows(plain), _long_rows(quoted)
    if plain_long != quoted_long:
        return plain if plain_long < quoted_long else quoted
    width = filled_width(plain[0][1])
    if len(plain) == len(quoted) or any(len(cells) < width for _, cells in plain):
        return quoted
    line = next(a[0] for a, b in zip_longest(plain, quoted, fillvalue=(0,)) if a[0] != b[0])
    raise LayerprobeError(
        f"{where}, line {line}: this is either a row, or part of a quoted cell that begins "
        "above it. Add @quotes=no to the file's name if quotes are ordinary characters, or "
        "else @quotes=yes."
    )


def _long_rows(rows: Numbered) -> int:
    """How many rows have more cells than the first."""
    width = filled_width(rows[0][1]) if rows else 0
    return sum(len(cells) > width and filled_width(cells) > width for _, cells in rows)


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
        for sure in (True, False):
            for start, name in product(head, names):
                if is_header(_cells(lines[start], name), options, sure=sure):
                    return name, start
    counts = {name: [len(_cells(lines[i], name)) for i in head] for name in names}
    on_every_line = [name for name in names if min(counts[name]) > 1]
    steady = [name for name in on_every_line if len(set(counts[name])) == 1] or on_every_line
    if options.get("header") == "none" and len(names) > 1 and len(steady) != 1:
        raise LayerprobeError(
            f"{where}: cannot tell what separates its columns. Add @delimiter= with one of "
            f"{', '.join(DELIMITERS)}."
        )
    # With no known name in sight, the first line that has several cells is taken for the header.
    name = steady[0] if steady else max(names, key=lambda each: sum(n > 1 for n in counts[each]))
    return name, next((i for i, n in zip(head, counts[name], strict=True) if n > 1), head[0])


def _parse(lines: Sequence[str], start: int, name: str, quoted: bool, where: str) -> Numbered:
    """Keep the spaces that begin a cell, unless some stand before a quote, as in: a, "b, c"."""
    read = partial(_rows, lines, start, name, quoted, where)
    if not quoted or not any(' "' in line for line in lines):
        return read(skip_spaces=False)
    with suppress(LayerprobeError):
        rows = read(skip_spaces=False)
        if not any(_SPACED_QUOTE.match(str(cell)) for _, cells in rows for cell in cells):
            return rows
    return read(skip_spaces=True)


def _rows(
    lines: Sequence[str], start: int, name: str, quoted: bool, where: str, *, skip_spaces: bool
) -> Numbered:
    reader = csv.reader(
        (f"{line}\n" for line in islice(lines, start, None)),
        delimiter=DELIMITERS[name],
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=skip_spaces,
        strict=True,
    )
    rows: Numbered = []
    number = start + 1
    try:
        for cells in reader:
            if filled_width(cells):
                rows.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise LayerprobeError(
            f"{where}, line {number}: a quoted cell is not closed properly ({error}). Double each "
            "quote within a cell, or add @quotes=no to the file's name if they enclose nothing."
        ) from error
    return rows
