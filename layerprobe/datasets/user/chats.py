"""Reading a table's column of conversations."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from layerprobe.core.conversations import (
    Conversation,
    is_list,
    plain_text,
    read_conversation,
    warn_of_unread_keys,
)
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.user.columns import (
    NO_COLUMN,
    candidate_columns,
    structured_column,
    text_columns,
)
from layerprobe.datasets.user.spans import span_columns
from layerprobe.datasets.user.splitting import number_distinct
from layerprobe.datasets.user.table import NumberedRows, RawTable
from layerprobe.datasets.user.values import cell_text

_LOOKS_LIKE_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']""").match


def as_plain_texts(
    table: RawTable, options: Mapping[str, str]
) -> tuple[RawTable, Mapping[str, str], dict[int, Conversation]]:
    """Make a table of conversations readable as a table of texts. Return any other as it is.

    Returns:
        The table with each conversation's plain text in place of its messages, options that name
            that column as the text, and the conversations by row number.
    """
    column = messages_column(table, options)
    if column is None:
        return table, options, {}
    if options.get("whitespace") == "trim":
        raise LayerprobeError(f"{table.where}: messages are never trimmed. Drop @whitespace=trim.")
    rows: NumberedRows = []
    conversations, given = {}, []
    for number, row in table.rows:
        place, cells = table.place(number), [*row, *[None] * (column + 1 - len(row))]
        given.append(messages_in(cells[column], place, may_be_json="messages" in options))
        conversations[number] = read_conversation(given[-1], place)
        cells[column] = plain_text(conversations[number])
        rows.append((number, cells))
    warn_of_unread_keys(given, map(table.place, conversations))
    as_text = {"text": str(table.header[column]), "text2": NO_COLUMN, "whitespace": "keep"}
    return replace(table, rows=rows), {**options, **as_text}, conversations


def messages_column(table: RawTable, options: Mapping[str, str]) -> int | None:
    """Return the column of conversations, if an option names it or the table has no text."""
    column = structured_column(table.header, "messages", options, table.where)
    if column is None:
        return None
    if "messages" in options:
        for other in ("text", "text2"):
            if options.get(other, NO_COLUMN) != NO_COLUMN:
                raise LayerprobeError(
                    f"{table.where}: a row is a conversation or a text. Give @messages= or "
                    f"@{other}=, not both."
                )
        return column
    if options.get("text", NO_COLUMN) != NO_COLUMN:
        return None
    cells = [row[column] for _, row in table.rows if column < len(row)]
    has_lists = any(map(is_list, cells))
    if has_lists and not _has_text(table, options):
        return column
    if has_lists or any(isinstance(cell, str) and _LOOKS_LIKE_MESSAGES(cell) for cell in cells):
        name = str(table.header[column]).strip()
        warn(
            f"{table.where}: column '{name}' is not read as conversations, since "
            f"{'the table has a text column' if has_lists else 'its cells are strings'}. Write "
            f"FILE@messages={name} to read them, or FILE@messages=none to silence this."
        )
    return None


def _has_text(table: RawTable, options: Mapping[str, str]) -> bool:
    """Return whether a column is named as the text or, failing that, is the only likely one."""
    if options.get("text") == NO_COLUMN:
        return False
    if candidate_columns(table.header, options)["text"]:
        return True
    spans = span_columns(table, options).values()
    long_text = [column for column in table.long_text_columns() if column not in spans]
    return len(text_columns(table.header, long_text, options)) == 1


def messages_in(cell: object, place: str, may_be_json: bool) -> Any:
    """Return a cell's messages, unchecked. A missing cell has none."""
    if is_list(cell) or isinstance(cell, dict):
        return cell
    text = cell_text(cell)
    if not text.strip():
        return []
    try:
        return json.loads(text) if may_be_json else cell
    except (ValueError, RecursionError) as error:
        raise LayerprobeError(
            f"{place}: the messages are not JSON ({first_line(error)}). Write such cells with "
            "json.dumps, or save the table as JSON Lines or Parquet."
        ) from error


def shared_beginnings(conversations: Sequence[Conversation]) -> Ints:
    """Return (rows,) numbers that are equal where one conversation continues another."""
    known = set(conversations)

    def shortest_known_beginning(conversation: Conversation) -> Conversation:
        beginnings = (conversation[:count] for count in range(1, len(conversation)))
        return next(filter(known.__contains__, beginnings), conversation)

    return number_distinct(map(shortest_known_beginning, conversations))
