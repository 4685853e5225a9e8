"""The common form of a table from any file or from memory, before its columns have roles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from layerprobe.datasets.user.columns import is_long_text

NumberedRows = list[tuple[int, Sequence[object]]]
"""Rows, each with its line or row number."""

_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class RawTable:
    """A table's header and rows, as read. A row may be shorter or longer than the header."""

    header: Sequence[object]
    rows: NumberedRows
    where: str
    """The table's file or name, for messages."""
    unit: str = "row"
    """What the rows' numbers count: 'row' or 'line'."""
    delimiter: str = ""
    """The name of what separates its cells, if it is delimited text."""
    trim_texts: bool = False
    """Whether spaces around a text are probably accidental, as in CSV and spreadsheets."""
    body: range | None = None
    """In CSV and spreadsheets, the numbers of all lines below the header, with the empty ones."""

    def place(self, number: int) -> str:
        """Return the file and line of the row with this number, for a message."""
        return f"{self.where}, {self.unit} {number}"

    def long_text_columns(self) -> list[int]:
        """Return the columns that hold text of several words, judged from evenly spaced rows."""
        sample = [row for _, row in self.rows[:: max(1, len(self.rows) // _SAMPLE_ROWS)]]
        return [
            column
            for column in range(len(self.header))
            if is_long_text(row[column] for row in sample if column < len(row))
        ]


def table_of_records(
    numbered: Iterable[tuple[int, Mapping[str, object]]], where: str, unit: str
) -> RawTable:
    """Build a table from numbered dicts. Its columns are all the keys that occur."""
    records = list(numbered)
    names = list(dict.fromkeys(chain.from_iterable(record for _, record in records)))
    rows: NumberedRows = [(number, [*map(record.get, names)]) for number, record in records]
    return RawTable(names, rows, where, unit)
