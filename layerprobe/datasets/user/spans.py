"""Reading a table's spans, each a range of characters or a substring of the row's text."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from layerprobe.core.conversations import is_list
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.user.columns import NO_COLUMN, SPAN_ROLES, TEXT_ROLES, structured_column
from layerprobe.datasets.user.table import RawTable
from layerprobe.datasets.user.values import cell_text, trimmed

CharacterRange = tuple[int, int]
RowSpans = list[CharacterRange] | str
"""A row's one or two spans, or else what is wrong with them."""

NO_SPAN_COLUMN = "the span has no column"
SPAN_ADVICE = "Give [start, stop] in characters, or a substring that occurs once."
_WRITTEN_RANGE = re.compile(r"\s*[\[(]\s*(-?[0-9]{1,9})\s*[,\s]\s*(-?[0-9]{1,9})\s*[\])]\s*")


def locate_span(cell: Any, text: str) -> CharacterRange:
    """Return a span's `[start, stop)` in `text`, or raise a ValueError that says what it is.

    `cell` is two whole numbers, those written out as '[3, 8]', or a substring that occurs once.
    """
    if is_list(cell) or isinstance(cell, dict):
        if isinstance(cell, dict) or len(cell) != 2 or not all(map(_is_whole, cell)):
            raise ValueError(f"is {cell!r:.40}, which is neither [start, stop] nor a substring")
        return _checked(int(cell[0]), int(cell[1]), text)
    given = cell_text(cell)
    if not given.strip():
        raise ValueError("is empty")
    start = text.find(given)
    if written := _WRITTEN_RANGE.fullmatch(given):
        if start >= 0:
            raise ValueError(f"{given!r} is ambiguous, as it is both a range and a substring")
        return _checked(int(written[1]), int(written[2]), text)
    if start < 0:
        raise ValueError(f"{given!r:.40} does not occur in the text")
    if text.find(given, start + 1) >= 0:
        raise ValueError(f"{given!r:.40} is ambiguous, as it occurs more than once in the text")
    return start, start + len(given)


def locate_spans(cells: Sequence[Any], texts: Sequence[str], place: str) -> list[CharacterRange]:
    """Return a row's one or two spans, or raise. In a pair, the second is in the second text."""
    spans = []
    for role, cell, text in zip(SPAN_ROLES, cells, (texts[0], texts[-1]), strict=False):
        try:
            spans.append(locate_span(cell, text))
        except ValueError as error:
            raise LayerprobeError(f"{place}: the {role} {error}. {SPAN_ADVICE}") from error
    return spans


def _is_whole(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0


def _checked(start: int, stop: int, text: str) -> CharacterRange:
    if start < 0 or stop > len(text):
        raise ValueError(f"[{start}, {stop}] is out of range for {len(text):,} characters")
    if not text[start:stop].strip():
        raise ValueError(f"[{start}, {stop}] is empty, reversed or only whitespace")
    return start, stop


def warn_of_split_words(texts: Sequence[str], spans: Ints, places: Sequence[str]) -> None:
    """Warn of the (texts, spans per text, 2) `spans` that begin or end inside a word.

    Offsets that count words, bytes or UTF-16 units, or that include the stop, are mostly in range,
    and this is the only sign of them.
    """
    found = [
        (place, text[start:stop])
        for text, of_text, place in zip(texts, spans.tolist(), places, strict=True)
        for start, stop in of_text
        if _is_inside_word(text, start) or _is_inside_word(text, stop)
    ]
    if found:
        place, piece = found[0]
        warn(
            f"{len(found):,} span(s) begin or end inside a word. If that is not meant, check that "
            "[start, stop] counts characters from 0, and leaves out the one at stop. "
            f"First: {piece!r:.40} in {place}."
        )


def _is_inside_word(text: str, position: int) -> bool:
    """Only letters that have a case count, since many other scripts put no space between words."""
    if not 0 < position < len(text):
        return False
    return all(letter.islower() or letter.isupper() for letter in text[position - 1 : position + 1])


def names_spans(options: Mapping[str, str]) -> bool:
    """Return whether a table's options name a column of spans."""
    return any(options.get(role, NO_COLUMN) != NO_COLUMN for role in SPAN_ROLES)


def span_columns(table: RawTable, options: Mapping[str, str]) -> dict[str, int]:
    """Return the column of each of `SPAN_ROLES` that a table has. `@span=none` ignores both."""
    if options.get("span") == NO_COLUMN:
        return {}
    found = {
        role: structured_column(table.header, role, options, table.where) for role in SPAN_ROLES
    }
    return {role: column for role, column in found.items() if column is not None}


def read_spans(
    table: RawTable, columns: Mapping[str, int], chosen: Mapping[str, int], trim: bool
) -> dict[int, RowSpans]:
    """Return each row's spans by the row's number. In a pair, `span2` is in the second text.

    Args:
        table: The table.
        columns: From `span_columns`.
        chosen: The columns of the other roles.
        trim: Whether texts and substrings lose the whitespace at their ends. Ranges count it.
    """
    texts = [chosen[role] for role in TEXT_ROLES if role in chosen]
    needed = SPAN_ROLES if len(texts) == 2 or "span2" in columns else SPAN_ROLES[:1]
    found: dict[int, RowSpans] = {}
    for number, row in table.rows:
        cells, spans = dict(enumerate(row)), []
        try:
            for role, column in zip(needed, texts * 2, strict=False):
                if role not in columns:
                    raise ValueError("has no column")
                text, cell = cell_text(cells.get(column)), cells.get(columns[role])
                span = locate_span(cell.strip() if trim and isinstance(cell, str) else cell, text)
                spans.append(_after_trimming(span, text) if trim else span)
            found[number] = spans
        except ValueError as error:
            found[number] = f"the {role} {error}"
    return found


def spans_after_trimming(
    spans: Sequence[CharacterRange], texts: Sequence[str]
) -> list[CharacterRange]:
    """Return where a row's spans lie once its texts are trimmed. A second span is in the last."""
    return list(map(_after_trimming, spans, (texts[0], texts[-1])))


def _after_trimming(span: CharacterRange, text: str) -> CharacterRange:
    """Return where a span lies in its text once that is `trimmed`."""
    start, stop = (len(text[:end].replace("\r\n", "\n").lstrip()) for end in span)
    return start, min(stop, len(trimmed(text)))
