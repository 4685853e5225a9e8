"""Checking rows that are given in Python without labels: texts or conversations, and spans."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layerprobe.core.conversations import (
    Conversation,
    is_list,
    plain_text,
    read_conversation,
    warn_of_unread_keys,
)
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.user.columns import SPAN_ROLES
from layerprobe.datasets.user.spans import locate_spans, warn_of_split_words


class UnlabelledRows(NamedTuple):
    """Rows for an encoder to read."""

    texts: list[str]
    """For conversations, their plain texts."""
    conversations: list[Conversation] | None = None
    spans: Ints | None = None
    """(rows, 1 or 2, 2) the start and stop of each row's spans in its text."""


def read_input_rows(rows: Sequence[Any]) -> UnlabelledRows:
    """Check some rows, and locate their spans.

    Args:
        rows: At least one, and all of one kind: texts, lists of messages, or dicts that have a
            'text' or else 'messages', and may all have a 'span', or that and a 'span2'.
    """
    if not rows:
        raise LayerprobeError("The list of sentences is empty. Pass at least one string.")
    if not (isinstance(rows[0], Mapping) or _is_messages(rows[0])):
        return UnlabelledRows(_checked_texts(rows))
    places = [f"row {number}" for number in range(len(rows))]
    key = "text" if isinstance(rows[0], Mapping) and "text" in rows[0] else "messages"
    records = [row if isinstance(row, Mapping) else {key: row} for row in rows]
    for record, place in zip(records, places, strict=True):
        if key not in record:
            raise LayerprobeError(
                f"{place} is {record!r:.60}. Give every row a 'text', or every row 'messages'. "
                "One conversation is one row: [[message, ...]]."
            )
    if key == "text" and "messages" in records[0]:
        warn("The rows have both a 'text' and 'messages'. Only the text is read.")
    cells, conversations = [record[key] for record in records], None
    if key == "messages":
        conversations = _conversations(cells, places)
        cells = list(map(plain_text, conversations))
    texts = _checked_texts(cells)
    return UnlabelledRows(texts, conversations, _spans(records, texts, places))


def _is_messages(row: Any) -> bool:
    return is_list(row) and len(row) > 0 and isinstance(row[0], Mapping)


def _checked_texts(rows: Sequence[Any]) -> list[str]:
    for number, row in enumerate(rows):
        if not isinstance(row, str) or row.encode(errors="ignore").decode() != row:
            raise LayerprobeError(
                f"Sentence {number} is {row!r:.60}, which is not valid text. "
                "Pass one string for each row, and '' for an empty one."
            )
    return list(rows)


def _conversations(cells: Sequence[Any], places: Sequence[str]) -> list[Conversation]:
    conversations = list(map(read_conversation, cells, places))
    if () in conversations:
        place = places[conversations.index(())]
        raise LayerprobeError(f"{place} has no messages. Give at least one.")
    warn_of_unread_keys(cells, places)
    return conversations


def _spans(
    records: Sequence[Mapping[str, Any]], texts: Sequence[str], places: Sequence[str]
) -> Ints | None:
    """Return the (rows, 1 or 2, 2) spans, or None if no row has any."""
    keys = {key for record in records for key in record}
    if keys.isdisjoint(SPAN_ROLES):
        return None
    roles = SPAN_ROLES if "span2" in keys else SPAN_ROLES[:1]
    spans = np.array(
        [
            locate_spans([record.get(role) for role in roles], [text], place)
            for record, text, place in zip(records, texts, places, strict=True)
        ]
    )
    warn_of_split_words(texts, spans, places)
    return spans
