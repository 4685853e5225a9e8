"""The registry of pooling steps that choose tokens, such as `/assistant`, and applying them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints, Tokenized, counts_in, gather_index, offsets_of

SKIP_FIRST = "skip-first"
SPAN_STEP = "span"


class TokenStep(NamedTuple):
    """A pooling step that chooses which tokens are pooled."""

    select: Callable[[Tokenized], NDArray[np.bool_]]
    """Returns a (tokens,) mask of the tokens that it keeps."""
    needs: str = ""
    """What a row must have, for the error if no row keeps a token. If empty, that is no error."""
    by_span: bool = False
    """Whether each span gives a vector, of the kept tokens that overlap it."""


def _all_but_first(text: Tokenized) -> NDArray[np.bool_]:
    lengths = text.tokens.lengths
    kept = np.ones(len(text.special), bool)
    kept[offsets_of(lengths)[:-1][lengths > 0]] = False
    return kept


def _content(text: Tokenized) -> NDArray[np.bool_]:
    return ~text.special


def _of_role(role: str, text: Tokenized) -> NDArray[np.bool_]:
    """Keep the content of the turns with this role. A plain text is one turn, the user's."""
    if text.roles is None or text.turn is None:
        return _content(text) & (role == "user")
    roles = text.roles
    has_role = np.array([name == role for name in roles.vocabulary])[roles.ids]
    first_turns = np.repeat(offsets_of(roles.lengths)[:-1], text.tokens.lengths)
    return np.asarray(_content(text) & has_role[first_turns + text.turn])


def _of_last_turn(text: Tokenized) -> NDArray[np.bool_]:
    """Keep the content of the last message. If that was cut off, no earlier one stands in."""
    if text.roles is None or text.turn is None:
        return _content(text)
    return np.asarray(text.turn == np.repeat(text.roles.lengths - 1, text.tokens.lengths))


TOKEN_STEPS = {
    SPAN_STEP: TokenStep(_content, "spans with tokens in them", by_span=True),
    "system": TokenStep(partial(_of_role, "system"), "a conversation with a system turn"),
    "user": TokenStep(partial(_of_role, "user"), "a user's turn"),
    "assistant": TokenStep(
        partial(_of_role, "assistant"), "a conversation with an assistant's turn"
    ),
    "last-turn": TokenStep(_of_last_turn, "a last turn that is not cut off"),
    "content": TokenStep(_content, "some text"),
    SKIP_FIRST: TokenStep(_all_but_first),
}
"""Several steps keep the tokens that all of them keep. Labels and keys list them in this order."""


def steps_label(steps: Iterable[str]) -> str:
    """Return steps as they are written in `--pooling`, such as '/user/last-turn'."""
    return "".join(f"/{step}" for step in steps)


def by_span(steps: Iterable[str]) -> bool:
    """Return whether these steps give a vector for each span, and not for each sentence."""
    return any(TOKEN_STEPS[step].by_span for step in steps)


class ChosenTokens:
    """The tokens that some steps keep of each sentence, which are pooled to one vector."""

    def __init__(self, steps: tuple[str, ...], text: Tokenized, drop_special: bool) -> None:
        self._steps, self._offsets = steps, offsets_of(text.tokens.lengths)
        self._kept = ~(text.special & drop_special)
        for step in steps:
            self._kept &= TOKEN_STEPS[step].select(text)
        self.lengths = counts_in(self._kept, text.tokens.lengths)
        """(vectors,) how many tokens each has."""

    def between(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """Return the chosen tokens of sentences `start` to `stop`, and their (vectors,) counts.

        The tokens are indices among those sentences' tokens, vector after vector.
        """
        kept = self._kept[self._offsets[start] : self._offsets[stop]]
        return np.flatnonzero(kept), self.lengths[start:stop]

    def has_a_first_token(self) -> bool:
        """Return whether the first token of any sentence is chosen."""
        return bool(self._kept[self._offsets[:-1][np.diff(self._offsets) > 0]].any())

    def empty_rows(self, rows: Ints, title: str, place: Callable[[int], str]) -> Ints:
        """Return the input rows that are left with no token, or raise if all are.

        `rows` (input rows,) has each row's sentence. In an error, `title` names the text, and
        `place` a row.
        """
        is_empty = self.is_empty(rows, title, place)
        needs = [TOKEN_STEPS[step].needs for step in self._steps if TOKEN_STEPS[step].needs]
        if needs and is_empty.all():
            raise LayerprobeError(
                f"{steps_label(self._steps)} selects no token in any row of {title}. It needs "
                f"{', and '.join(needs)}. Use another --pooling."
            )
        return np.flatnonzero(is_empty)

    def is_empty(self, rows: Ints, title: str, place: Callable[[int], str]) -> NDArray[np.bool_]:
        """Return (input rows,) whether each has no token. The arguments are `empty_rows`'."""
        return np.asarray(self.lengths[rows] == 0)


class _ChosenSpans(ChosenTokens):
    """The kept tokens that overlap each span, which are pooled to one vector."""

    def __init__(self, steps: tuple[str, ...], text: Tokenized, drop_special: bool) -> None:
        if text.spans is None or text.characters is None:
            raise LayerprobeError(
                f"{steps_label(steps)} needs a table with a span column, and an encoder whose "
                "tokens have character offsets. Use another --pooling."
            )
        super().__init__(steps, text, drop_special)
        self._spans = text.spans
        # With the sentence in the high bits, one sorted search finds the tokens of all spans.
        tokens = np.flatnonzero(self._kept & (text.characters[:, 0] >= 0))
        sentences = np.searchsorted(self._offsets, tokens, "right") - 1
        bounds = (sentences[:, None] << 32) + text.characters[tokens]
        order = np.argsort(bounds[:, 0], kind="stable")  # a chat template may move a turn
        starts, stops = bounds[order, 0], np.maximum.accumulate(bounds[order, 1])
        wanted = (self._spans.sentences[:, None] << 32) + self._spans.characters
        self._tokens = tokens[order]
        self._first = np.searchsorted(stops, wanted[:, 0], "right")
        self.lengths = np.maximum(np.searchsorted(starts, wanted[:, 1]) - self._first, 0)

    def between(self, start: int, stop: int) -> tuple[Ints, Ints]:
        spans = slice(self._spans.offsets[start], self._spans.offsets[stop])
        tokens = self._tokens[gather_index(self._first[spans], self.lengths[spans])]
        return tokens - self._offsets[start], self.lengths[spans]

    def has_a_first_token(self) -> bool:
        return bool(np.isin(self._tokens[self._first[self.lengths > 0]], self._offsets).any())

    def is_empty(self, rows: Ints, title: str, place: Callable[[int], str]) -> NDArray[np.bool_]:
        """Return whether each row has a span without tokens. Raise for one that is cut off."""
        spans = self._spans
        if len(cut := spans.cut_rows):
            raise LayerprobeError(
                f"{place(int(cut[0]))}: a span is cut off by the model's max_length, as in "
                f"{len(cut):,} row(s) of {title} in all. Raise --set max_length=N, use "
                "--set long=windows, shorten those texts, or ignore the spans with FILE@span=none."
            )
        return np.asarray((self.lengths[spans.rows] == 0).any(1))


def choose_tokens(
    steps: tuple[str, ...], text: Tokenized, drop_special: bool = False
) -> ChosenTokens:
    """Apply some of `TOKEN_STEPS` to a text, and with `drop_special` leave out special tokens."""
    return (_ChosenSpans if by_span(steps) else ChosenTokens)(steps, text, drop_special)
