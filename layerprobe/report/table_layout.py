"""Plans a table for a two-column paper: its width, its line breaks and its pages.

Widths are in characters, since only LaTeX knows the font.
"""

from collections.abc import Sequence
from typing import NamedTuple

from layerprobe.report.figure_text import broken_into_lines, unbreakable_pieces
from layerprobe.report.figure_width import COLUMN, PAGE
from layerprobe.report.tables import ReportTable, TableValue

_LINES_PER_PAGE = 42
_CHARACTERS_PER_INCH = 14.4  # of small text in an 11-point paper
_BETWEEN_COLUMNS = 1.7
_INTERVAL_SCALE = 0.72
_SHORTEST_LINE, _LONGEST_WORD = 6, 16
_NAME_COLUMNS = ("Task", "Encoder")

Row = list[list[TableValue]]
"""For each entry of a row, its lines."""


class Subheading(NamedTuple):
    """One line of a name that stands above its rows, across all columns."""

    text: str
    level: int


class TableLayout(NamedTuple):
    """A table with its text wrapped and its rows dealt into pages."""

    header: Row
    numeric: Sequence[bool]
    pages: Sequence[Sequence[Row | Subheading]]
    is_wide: bool
    """Whether it needs both columns of the paper."""

    @property
    def height(self) -> int:
        """The number of lines on all pages, without the header."""
        return sum(_height(row) for page in self.pages for row in page)


def lay_out(table: ReportTable) -> TableLayout:
    """Plan a table. Names of tasks and encoders become subheadings if that saves many lines."""
    plain, names = _layout(table, 0), 0
    while names < len(table.header) - 1 and table.header[names] in _NAME_COLUMNS:
        names += 1
    if names and (grouped := _layout(table, names)).height < 0.8 * plain.height:
        return grouped
    return plain


def _layout(table: ReportTable, names: int) -> TableLayout:
    """Plan a table whose first `names` columns become subheadings."""
    body = [row[names:] for row in (table.header, *table.rows)]
    widths, is_wide = _column_widths(body)
    span = sum(widths) + _BETWEEN_COLUMNS * (len(widths) - 1)
    header, *rows = (list(map(_lines, row, widths)) for row in body)
    pages: list[list[Row | Subheading]] = [[]]
    room = free = _LINES_PER_PAGE - _height(header)
    above: Sequence[TableValue] = ()
    for full_row, row in zip(table.rows, rows, strict=True):
        own = full_row[:names]
        block = [*_subheadings(own, above, span), row]
        if pages[-1] and sum(map(_height, block)) > free:
            pages.append([])
            block, free = [*_subheadings(own, (), span), row], room
        pages[-1] += block
        free, above = free - sum(map(_height, block)), own
    return TableLayout(header, table.numeric[names:], pages, is_wide)


def _subheadings(
    names: Sequence[TableValue], above: Sequence[TableValue], width: float
) -> list[Row | Subheading]:
    """Return the lines of a row's names, from the first that differs from the row above."""
    return [
        Subheading(str(line), level)
        for level, name in enumerate(names)
        if list(names[: level + 1]) != list(above[: level + 1])
        for line in _lines(name, width - 2 * level)
    ]


def _height(row: Row | Subheading) -> int:
    return 1 if isinstance(row, Subheading) else max(map(len, row))


def _lines(entry: TableValue, width: float) -> list[TableValue]:
    if not isinstance(entry, str):
        return [entry]
    return [
        line
        for paragraph in entry.split("\n")
        for line in broken_into_lines(paragraph, lambda line: len(line) <= width)
    ]


def _width(entry: TableValue) -> float:
    if isinstance(entry, str):
        return max(map(len, entry.split("\n")))
    return len(entry.text) + _INTERVAL_SCALE * len(entry.interval)


def _least_width(entry: TableValue) -> float:
    """Return the width that an entry needs so that no number or ordinary word is broken."""
    if not isinstance(entry, str):
        return _width(entry)
    pieces = unbreakable_pieces(" ".join(entry.split()))
    return min(max(len(piece.strip()) for piece in pieces), _LONGEST_WORD)


def _column_widths(rows: Sequence[Sequence[TableValue]]) -> tuple[list[float], bool]:
    """Return each column's width, and whether they need the whole page. Row 0 is the header.

    The longest texts are wrapped first. To fit one column of the page, only headings are.
    """
    columns = list(zip(*rows, strict=True))
    natural = [max(map(_width, column)) for column in columns]
    least = [max(map(_least_width, column)) for column in columns]
    unwrapped = [max(x, *map(_width, column[1:])) for x, column in zip(least, columns, strict=True)]
    for inches, lows in ((COLUMN, unwrapped), (PAGE, least)):
        room = inches * _CHARACTERS_PER_INCH - _BETWEEN_COLUMNS * len(columns)
        for longest in range(int(room), _SHORTEST_LINE - 1, -1):
            widths = [max(low, min(x, longest)) for low, x in zip(lows, natural, strict=True)]
            if sum(widths) <= room:
                return widths, inches == PAGE
    return least, True
