"""Reading a file of texts to predict on: it needs no labels, and every row and cell is kept."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.datasets.user.columns import (
    NO_COLUMN,
    TEXT_ROLES,
    candidate_columns,
    column_listing,
    is_long_text,
    names_a_text,
)
from layerprobe.datasets.user.delimited import filled_width
from layerprobe.datasets.user.row_streams import open_rows
from layerprobe.datasets.user.table import RawTable
from layerprobe.datasets.user.values import cell_text

_OPTIONS = (*TEXT_ROLES, "delimiter", "quotes", "header", "sheet", "whitespace", "format")
_SAMPLE_ROWS = 200


class TextRow(NamedTuple):
    """A row's cells, one for each column, and its one or two texts."""

    cells: list[object]
    texts: list[str]


class TextTable:
    """A table or a file of lines, which can be read several times in bounded memory.

    Args:
        path: The file.
        options: Its `@KEY=VALUE` options.
        task_columns: What the probe's task called its columns of text. These are looked for first.
        sides: The number of texts in a row.
    """

    def __init__(
        self, path: Path, options: Mapping[str, str], task_columns: Sequence[str], sides: int
    ) -> None:
        for key in options:
            check_choice("table option", key, _OPTIONS)
        check_choice("whitespace value", options.get("whitespace", "keep"), ("keep", "trim"))
        self._path, self._options, self._roles = path, options, TEXT_ROLES[:sides]
        if sides == 1 and options.get("text2", NO_COLUMN) != NO_COLUMN:
            raise LayerprobeError("This probe takes one text in a row. Leave @text2= out.")
        self._given = {role: options[role] for role in self._roles if role in options}
        self._of_task = dict(zip(self._roles, task_columns, strict=False))
        self._stream = open_rows(path, options, self._is_header)
        self.header = [cell_text(name) for name in self._stream.header]
        self._columns = self._find_columns()
        self.text_names = [self.header[column] for column in self._columns]
        usual = "trim" if self._stream.trim_texts else "keep"
        self._trims = options.get("whitespace", usual) == "trim"

    def rows(self) -> Iterator[TextRow]:
        """Yield every row, or raise for the first that cannot be read."""
        for number, row in self._stream.rows():
            cells = self._cells(number, row)
            texts = [cell_text(cells[column]) for column in self._columns]
            if self._trims:
                texts = [text.replace("\r\n", "\n").strip() for text in texts]
            yield TextRow(cells, texts)

    def check(self) -> int:
        """Read all the rows, warn of blank and trimmed texts, and return the number of rows."""
        count = blank = trimmed = 0
        for cells, texts in self.rows():
            count += 1
            blank += not all(text.strip() for text in texts)
            trimmed += texts != [cell_text(cells[column]) for column in self._columns]
        if blank:
            warn(f"{blank:,} row(s) of {self._path} have a blank text. They get a prediction too.")
        if trimmed and "whitespace" not in self._options:
            warn(
                f"{trimmed:,} row(s) of {self._path} are predicted without the whitespace at the "
                "ends of their text, as in a sweep. FILE@whitespace=keep keeps it."
            )
        return count

    def _cells(self, number: int, row: Sequence[object]) -> list[object]:
        """Return a row's cells, with lists and objects as JSON."""
        width, place = len(self.header), f"{self._path}, {self._stream.unit} {number}"
        if any(cell_text(cell).strip() for cell in row[width:]):
            advice = "Name every column."
            if self._stream.delimiter:
                advice = (
                    f"Put quotes around any cell that holds a {self._stream.delimiter}, or add "
                    "@format=lines to the file's name if each line is a text."
                )
            raise LayerprobeError(
                f"{place}: found {filled_width(row)} cells, but the first row has {width}. {advice}"
            )
        cells = [*row[:width], *[""] * (width - len(row))]
        try:
            for column, cell in enumerate(cells):
                if isinstance(cell, list | dict) and column not in self._columns:
                    cell = json.dumps(cell, ensure_ascii=False, default=str)
                elif isinstance(cell, bytes) and column not in self._columns:
                    cell = cell.decode(errors="backslashreplace")
                text = cell_text(cell)
                text.encode()  # fails on a lone surrogate, which cannot be written
                # A number stays one, or -1e-05 would be escaped as a formula.
                cells[column] = cell if text and isinstance(cell, float) else text
        except ValueError as error:
            problem = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
            raise LayerprobeError(f"{place}: {problem}. Mend that row.") from error
        return cells

    def _named(self, header: Sequence[object], names: Mapping[str, str]) -> list[list[int]]:
        """Return the columns that could hold each text, by `names` or else by the usual names."""
        single = {"text2": NO_COLUMN} if len(self._roles) == 1 else {}
        found = candidate_columns(header, {**names, **single})
        return [found[role] for role in self._roles]

    def _is_header(self, row: Sequence[object]) -> bool:
        if "text" in self._given:
            return bool(self._named(row, self._given)[0])
        return bool(self._named(row, self._of_task)[0]) or names_a_text(row, {})

    def _find_columns(self) -> list[int]:
        """Return the column of each text: as the options say, as in the task, or the likely one."""
        header = self.header
        found = self._named(header, self._of_task | self._given)
        if not all(found):
            found = self._named(header, self._given)
        if len(self._roles) == 1 and not found[0] and not self._given:
            sample = RawTable(header, list(islice(self._stream.rows(), _SAMPLE_ROWS)), "")
            # A long text in the header means that the first row is no header.
            long = [i for i in sample.long_text_columns() if not is_long_text([header[i]])]
            found = [long or [i for i, name in enumerate(header) if names_a_text([name], {})]]
        for role, columns in zip(self._roles, found, strict=True):
            if not columns:
                what = f"'{self._given[role]}'" if role in self._given else f"that is like a {role}"
                flags = "".join(f"@{name}=COLUMN" for name in self._roles)
                raise LayerprobeError(
                    f"{self._path} has no column {what}. {column_listing(header)} Write "
                    f"FILE{flags}. Without a header, add @header=none and count the columns from 1."
                )
            if len(columns) > 1:
                both = " and ".join(f"'{header[column]}'" for column in columns)
                raise LayerprobeError(
                    f"{self._path}: columns {both} could each be the {role}. Choose with "
                    f"FILE@{role}=COLUMN."
                )
        return [columns[0] for columns in found]
