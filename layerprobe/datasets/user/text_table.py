"""Reading a file of texts to predict on: it needs no labels, and every row and cell is kept."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.conversations import Conversation, plain_text, read_conversation
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.datasets.user.chats import messages_in
from layerprobe.datasets.user.columns import (
    NO_COLUMN,
    SPAN_ROLES,
    STRUCTURED_ROLES,
    TEXT_ROLES,
    candidate_columns,
    column_listing,
    is_long_text,
    names_a_text,
    structured_column,
)
from layerprobe.datasets.user.delimited import filled_width
from layerprobe.datasets.user.row_streams import open_rows
from layerprobe.datasets.user.spans import CharacterRange, locate_spans, spans_after_trimming
from layerprobe.datasets.user.table import RawTable
from layerprobe.datasets.user.values import cell_text, trimmed

_OPTIONS = (
    *TEXT_ROLES,
    *STRUCTURED_ROLES,
    *("delimiter", "quotes", "header", "sheet", "whitespace", "format"),
)
_SAMPLE_ROWS = 200


class InputRow(NamedTuple):
    """One example for a trained probe."""

    texts: list[str]
    """One text, the two of a pair, or a sentence's words. A conversation has its plain text."""
    place: str
    """What messages call it."""
    conversation: Conversation | None = None
    spans: Sequence[CharacterRange] = ()


class TaskColumns(NamedTuple):
    """What a probe's task had in a row, and what it called those columns."""

    sides: int
    """The number of texts."""
    texts: Sequence[str]
    """Empty if the task was no table."""
    spans: Sequence[str] = ()
    is_chat: bool = False


class TextTable:
    """A table or a file of lines, which can be read several times in bounded memory.

    Args:
        path: The file.
        options: Its `@KEY=VALUE` options.
        task: What a row must have. The task's names for the columns are looked for first.
    """

    def __init__(self, path: Path, options: Mapping[str, str], task: TaskColumns) -> None:
        for key in options:
            check_choice("table option", key, _OPTIONS)
        check_choice("whitespace value", options.get("whitespace", "keep"), ("keep", "trim"))
        self._path, self._options, self._is_chat = path, options, task.is_chat
        self._roles, span_roles = TEXT_ROLES[: task.sides], SPAN_ROLES[: len(task.spans)]
        taken = [*(["messages"] if task.is_chat else self._roles), *span_roles]
        for role in (*TEXT_ROLES, *STRUCTURED_ROLES):
            if role not in taken and options.get(role, NO_COLUMN) != NO_COLUMN:
                raise LayerprobeError(
                    f"This probe takes only a row's {' and '.join(taken)}. Leave @{role}= out."
                )
        self._given = {role: options[role] for role in self._roles if role in options}
        if task.is_chat:
            self._given = {"text": options["messages"]} if "messages" in options else {}
        self._of_task = dict(zip(self._roles, task.texts, strict=False))
        self._stream = open_rows(path, options, self._is_header)
        self.header = [cell_text(name) for name in self._stream.header]
        if task.is_chat:
            self._columns = [self._structured_column("messages", task.texts[0])]
        else:
            self._columns = self._find_columns()
        self._span_columns = list(map(self._structured_column, span_roles, task.spans))
        self.text_names = [self.header[column] for column in self._columns]
        usual = "trim" if self._stream.trim_texts else "keep"
        self._trims = options.get("whitespace", usual) == "trim" and not task.is_chat

    def rows(self) -> Iterator[tuple[list[object], InputRow]]:
        """Yield every row's cells and example, or raise for the first that cannot be read."""
        for number, row in self._stream.rows():
            place = f"{self._path}, {self._stream.unit} {number}"
            yield self._cells(place, row), self._example(place, dict(enumerate(row)))

    def _example(self, place: str, cells: Mapping[int, object]) -> InputRow:
        conversation = None
        if self._is_chat:
            messages = messages_in(cells.get(self._columns[0]), place, may_be_json=True)
            if not (conversation := read_conversation(messages, place)):
                raise LayerprobeError(f"{place} has no messages. Give at least one.")
            texts = [plain_text(conversation)]
        else:
            texts = [cell_text(cells.get(column)) for column in self._columns]
        given = [cells.get(column) for column in self._span_columns]
        if not self._trims:
            return InputRow(texts, place, conversation, locate_spans(given, texts, place))
        given = [cell.strip() if isinstance(cell, str) else cell for cell in given]
        spans = spans_after_trimming(locate_spans(given, texts, place), texts)
        return InputRow([trimmed(text) for text in texts], place, None, spans)

    def check(self) -> int:
        """Read all the rows, warn of blank and trimmed texts, and return the number of rows."""
        count = blank = changed = 0
        for cells, row in self.rows():
            count += 1
            blank += not all(text.strip() for text in row.texts)
            if self._trims:
                changed += row.texts != [cell_text(cells[column]) for column in self._columns]
        if blank:
            warn(f"{blank:,} row(s) of {self._path} have a blank text. They get a prediction too.")
        if changed and "whitespace" not in self._options:
            warn(
                f"{changed:,} row(s) of {self._path} are predicted without the whitespace at the "
                "ends of their text, as in a sweep. FILE@whitespace=keep keeps it."
            )
        return count

    def _cells(self, place: str, row: Sequence[object]) -> list[object]:
        """Return a row's cells, with lists and objects as JSON."""
        width, of_text = len(self.header), [] if self._is_chat else self._columns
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
                if isinstance(cell, list | dict) and column not in of_text:
                    cell = json.dumps(cell, ensure_ascii=False, default=str)
                elif isinstance(cell, bytes) and column not in of_text:
                    cell = cell.decode(errors="backslashreplace")
                text = cell_text(cell)
                text.encode()  # fails on a lone surrogate, which cannot be written
                # A number stays one, or -1e-05 would be escaped as a formula.
                cells[column] = cell if text and isinstance(cell, float) else text
        except ValueError as error:
            problem = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
            raise LayerprobeError(f"{place}: {problem}. Mend that row.") from error
        return cells

    def _structured_column(self, role: str, in_task: str) -> int:
        """Return the column of messages or of a span: as an option says, or as in the task."""
        options = dict(self._options)
        if role not in options and in_task in self.header:
            options[role] = in_task
        column = structured_column(self.header, role, options, str(self._path))
        if column is None:
            raise LayerprobeError(
                f"{self._path} has no column '{in_task}', which this probe needs. "
                f"{column_listing(self.header)} Write FILE@{role}=COLUMN."
            )
        return column

    def _named(self, header: Sequence[object], names: Mapping[str, str]) -> list[list[int]]:
        """Return the columns that could hold each text, by `names` or else by the usual names."""
        single = {"text2": NO_COLUMN} if len(self._roles) == 1 else {}
        found = candidate_columns(header, {**names, **single})
        return [found[role] for role in self._roles]

    def _is_header(self, row: Sequence[object]) -> bool:
        if "text" in self._given:
            return bool(self._named(row, self._given)[0])
        if self._is_chat and self._named(row, {"text": "messages"})[0]:
            return True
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
