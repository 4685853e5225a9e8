"""Finding where each message of a conversation lies in the text that a chat template renders.

Searching that text for a message could find the template's own words, or an earlier turn. So the
template is rendered again with markers in place of the contents, and the two texts are compared.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from layerprobe.core.conversations import Conversation, Message

Render = Callable[[Conversation], str]
"""Applies a chat template."""

_MARKER = "7301946285"  # digits, which no change of case and no escaping alters
_NUMBERED_MARKER = re.compile(rf"{_MARKER}([0-9]+?){_MARKER}")


class TurnRange(NamedTuple):
    """The characters of a rendered conversation, from `start` to `stop`, that one turn gave."""

    start: int
    stop: int
    turn: int
    offset: int
    """Where they begin in the turn's content, or -1 if the template has rewritten them."""


class TurnFinder:
    """Locates the turns of conversations under one chat template."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self._frames: dict[Conversation, list[str]] = {}

    def __call__(self, conversation: Conversation, text: str) -> list[TurnRange]:
        """Return the turns' ranges in the rendered `text`, in order and without overlap.

        A turn has no range if the template drops it, or if its place is not certain.
        """
        ranges = self._all_at_once(conversation, text)
        if ranges is None:
            found = (self._one(conversation, turn, text) for turn in range(len(conversation)))
            ranges = _without_overlaps(sorted(filter(None, found)))
        return [found for found in ranges if found.start < found.stop]

    def _split(self, marked: Conversation, pattern: re.Pattern[str]) -> list[str]:
        """Render a conversation that has markers and split it at them, or return [] on failure."""
        with suppress(Exception):  # a template may raise anything
            return pattern.split(self._render(marked))
        return []

    def _all_at_once(self, conversation: Conversation, text: str) -> list[TurnRange] | None:
        """Return the ranges if the template only puts fixed text around the contents.

        It may trim them all. This usual case needs one more rendering for each sequence of roles.
        """
        marked = tuple(
            Message(role, content and f"{_MARKER}{turn}{_MARKER}")
            for turn, (role, content) in enumerate(conversation)
        )
        if marked not in self._frames:
            self._frames[marked] = self._split(marked, _NUMBERED_MARKER)
        frame = self._frames[marked]  # fixed text and turn numbers, by turns
        turns = list(map(int, frame[1::2]))
        if not frame or sorted(turns) != [i for i, turn in enumerate(marked) if turn.content]:
            return None
        for trims in (False, True):
            pieces, ranges, start = [frame[0]], [], len(frame[0])
            for turn, after in zip(turns, frame[2::2], strict=True):
                content = conversation[turn].content
                kept = content.strip() if trims else content
                ranges.append(TurnRange(start, start + len(kept), turn, content.find(kept)))
                pieces += [kept, after]
                start += len(kept) + len(after)
            if "".join(pieces) == text:
                return ranges
        return None

    def _one(self, conversation: Conversation, turn: int, text: str) -> TurnRange | None:
        """Locate one turn, by replacing its content alone with a marker."""
        role, content = conversation[turn]
        marker = _MARKER
        while marker in text:
            marker += "0"
        marked = (*conversation[:turn], Message(role, marker), *conversation[turn + 1 :])
        around = self._split(marked, re.compile(marker)) if content else []
        if len(around) != 2:
            return None
        before, after = around
        start, stop = len(before), len(text) - len(after)
        same_before, same_after = text.startswith(before), text.endswith(after)
        if same_before and same_after:
            return TurnRange(start, stop, turn, content.rfind(text[start:stop]))
        # The template's own text changed on one side, as where it moves reasoning out of a turn.
        # What the turn still has on its other side is certain.
        if same_before:
            kept = _longest_match(text[start:], content)
            return TurnRange(start, start + len(kept), turn, content.find(kept))
        if same_after:
            kept = _longest_match(text[:stop][::-1], content[::-1])[::-1]
            return TurnRange(stop - len(kept), stop, turn, content.rfind(kept))
        return None


def _longest_match(text: str, content: str) -> str:
    """Return the longest beginning of `text` that also begins `content`, trimmed or not.

    A match of less than the whole is cut back to whole words of `text`, since a shared '<' is luck.
    """
    best = ""
    for form in (content, content.lstrip()):
        differences = (i for i, (a, b) in enumerate(zip(text, form, strict=False)) if a != b)
        size = next(differences, min(len(text), len(form)))
        if form[size:].strip():
            while 0 < size < len(text) and not (text[size].isspace() or text[size - 1].isspace()):
                size -= 1
        best = max(best, text[:size], key=len)
    return best


def _without_overlaps(ranges: list[TurnRange]) -> list[TurnRange]:
    """Leave out the ranges that overlap another, since one of the two must be wrong."""
    return [
        one
        for one in ranges
        if not any(
            other is not one and other.start < one.stop and one.start < other.stop
            for other in ranges
        )
    ]


def is_altered(conversation: Conversation, text: str, ranges: list[TurnRange]) -> bool:
    """Return whether some turn's range is not its content, apart from whitespace at the ends."""
    found = {turn: text[start:stop] for start, stop, turn, _ in ranges}
    return any(
        found.get(turn, "").strip() != message.content.strip()
        for turn, message in enumerate(conversation)
    )
