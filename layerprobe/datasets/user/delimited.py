"""Parsing CSV and its relatives: finding the delimiter, header and quoting, and checking rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice, product, zip_longest

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.datasets.user.columns import NO_COLUMN, is_header
from layerprobe.datasets.user.table import NumberedRows, RawTable

MAX_CHARACTERS = 1_000_000
"""The limit on the length of a line or a cell."""
TITLE_ROWS = 50
"""The number of filled rows, from the top, among which the header is looked for."""
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_SPACED_QUOTE = re.compile(' +"')


def read_delimited(
    lines: Sequence[str], options: Mapping[str, str], where: str
) -> tuple[NumberedRows, str]:
    """Parse lines, and return the filled rows from the header on and the delimiter's name."""
    check_choice("quotes value", quotes := options.get("quotes", "auto"), ("auto", "yes", "no"))
    with _allowing_long_cells():
        name, start = _find_header(lines, options, where)
        if quotes == "auto" and name == "tab" and any('"' in line for line in lines):
            return _with_or_without_quoting(lines, start, where), name
        return _parse(lines, start, name, quotes != "no", where), name


def filled_width(cells: Sequence[object]) -> int:
    """Return the number of a row's cells, not counting the empty ones at its end."""
    width = len(cells)
    while width and not str(cells[width - 1]).strip():
        width -= 1
    return width


def _with_or_without_quoting(lines: Sequence[str], start: int, where: str) -> NumberedRows:
    """Parse tab-separated lines with and without quoting, and return the reading that fits.

    Spreadsheets quote cells between tabs, but most scripts do not.
    """
    plain = _parse(lines, start, "tab", False, where)
    try:
        quoted = _parse(lines, start, "tab", True, where)
    except LayerprobeError:
        return plain
    plain_long = _count_long_rows(plain)
    quoted_long = _count_long_rows(quoted)
    if plain_long != quoted_long:
        return plain if plain_long < quoted_long else quoted
    width = filled_width(plain[0][1])
    if len(plain) == len(quoted) or any(len(cells) < width for _, cells in plain):
        return quoted
    starts = zip_longest((n for n, _ in plain), (n for n, _ in quoted), fillvalue=0)
    line = next(if_plain for if_plain, if_quoted in starts if if_plain != if_quoted)
    raise LayerprobeError(
        f"{where}, line {line}: this is either a row, or part of a quoted cell that begins "
        "above it. Add @quotes=no to the file's name if quotes are ordinary characters, or "
        "else @quotes=yes."
    )


def _count_long_rows(rows: NumberedRows) -> int:
    """Count the rows that have more filled cells than the first."""
    width = filled_width(rows[0][1]) if rows else 0
    return sum(len(cells) > width and filled_width(cells) > width for _, cells in rows)


@contextmanager
def _allowing_long_cells() -> Iterator[None]:
    """Raise the csv module's limit on a cell's length during the block."""
    before = csv.field_size_limit(MAX_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _split_line(line: str, name: str) -> list[str]:
    """Split one line at the named delimiter. A line that cannot be parsed has no cells."""
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=DELIMITERS[name], skipinitialspace=True), [])
    return []


def _find_header(lines: Sequence[str], options: Mapping[str, str], where: str) -> tuple[str, int]:
    """Return the delimiter's name, and the index of the first line to read."""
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
                if is_header(_split_line(lines[start], name), options, sure=sure):
                    return name, start
    counts = {name: [len(_split_line(lines[i], name)) for i in head] for name in names}
    if options.get("text") == NO_COLUMN and all(counts[name][0] == 1 for name in names):
        return names[0], head[0]  # one column, of labels
    on_every_line = [name for name in names if min(counts[name]) > 1]
    steady = [name for name in on_every_line if len(set(counts[name])) == 1] or on_every_line
    if options.get("header") == "none" and len(names) > 1 and len(steady) != 1:
        raise LayerprobeError(
            f"{where}: cannot tell what separates its columns. Add @delimiter= with one of "
            f"{', '.join(DELIMITERS)}."
        )
    # With no known name in sight, the first line that has several cells is taken for the header.
    name = steady[0] if steady else max(names, key=lambda name: sum(n > 1 for n in counts[name]))
    return name, next((i for i, n in zip(head, counts[name], strict=True) if n > 1), head[0])


def _parse(lines: Sequence[str], start: int, name: str, quoted: bool, where: str) -> NumberedRows:
    """Parse the lines from index `start` on, with the delimiter called `name`.

    Spaces that begin a cell are kept, unless some stand before a quote, as in: a, "b, c".
    """
    read = partial(_read_rows, lines, start, name, quoted, where)
    if not quoted or not any(' "' in line for line in lines):
        return read(skip_spaces=False)
    with suppress(LayerprobeError):
        rows = read(skip_spaces=False)
        if not any(_SPACED_QUOTE.match(str(cell)) for _, cells in rows for cell in cells):
            return rows
    return read(skip_spaces=True)


def _read_rows(
    lines: Sequence[str], start: int, name: str, quoted: bool, where: str, *, skip_spaces: bool
) -> NumberedRows:
    """Return the filled rows with their line numbers."""
    rows = parse_rows(lines, start, name, quoted, where, skip_spaces=skip_spaces)
    return [(number, cells) for number, cells in rows if filled_width(cells)]


def parse_rows(
    lines: Iterable[str], start: int, name: str, quoted: bool, where: str, *, skip_spaces: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row from the line at index `start` on, empty or not, with its line number.

    `name` is the delimiter's. `skip_spaces` drops the spaces that begin a cell.
    """
    reader = csv.reader(
        (f"{line}\n" for line in islice(lines, start, None)),
        delimiter=DELIMITERS[name],
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=skip_spaces,
        strict=True,
    )
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise LayerprobeError(
            f"{where}, line {number}: a quoted cell is not closed properly ({error}). Double each "
            "quote within a cell, or add @quotes=no to the file's name if they enclose nothing."
        ) from error


def check_no_extra_cells(
    place: str, row: Sequence[object], header: Sequence[object], delimiter: str
) -> None:
    """Raise if a row of delimited text is wider than the header, as its cells may have shifted."""
    if delimiter and filled_width(row) > filled_width(header):
        raise LayerprobeError(
            f"{place}: found {filled_width(row)} cells, but the first row has "
            f"{filled_width(header)}. Put quotes around any cell that holds a {delimiter}, or name "
            "every column."
        )


def check_extra_cells(table: RawTable, chosen: Mapping[str, int]) -> None:
    """Warn of rows with extra cells, or refuse them if a label may be in the wrong column.

    An extra cell is either a remark or the rest of a text that holds the delimiter. `chosen`
    has each role's column.
    """
    if not table.delimiter:
        return
    width = filled_width(table.header)
    long = {n: row for n, row in table.rows if len(row) > width and filled_width(row) > width}
    if not long:
        return
    labels = set()
    if "label" in chosen:
        column = chosen["label"]
        whole = (row for n, row in table.rows if n not in long and len(row) > column)
        labels = {str(row[column]).strip() for row in whole}
    for number, row in long.items():
        if 2 * len(long) > len(table.rows) or _may_have_shifted(row, chosen, labels):
            check_no_extra_cells(table.place(number), row, table.header, table.delimiter)
    message = (
        f"{len(long):,} row(s) have more cells than the first row, and the extra cells are "
        f"ignored. First: {table.place(next(iter(long)))}."
    )
    if chosen.get("label", -1) < chosen["text"]:
        message += (
            f" Their text may have been cut at a {table.delimiter}; if so, put quotes around it."
        )
    warn(message)


def _may_have_shifted(row: Sequence[object], chosen: Mapping[str, int], labels: set[str]) -> bool:
    """Return whether a delimiter within the text may have pushed another role's cell along.

    `labels` are those of the rows that have no extra cells.
    """
    after_text = {role for role, column in chosen.items() if column > chosen["text"]}
    if after_text & {"score", "group"}:
        return True
    if "label" not in chosen:
        return False
    label, *later = (str(cell).strip() for cell in row[chosen["label"] :])
    return label not in labels or ("label" in after_text and any(labels.intersection(later)))
