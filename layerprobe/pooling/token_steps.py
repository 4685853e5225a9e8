"""The registry of pooling steps that choose tokens, such as `/assistant`, and applying them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints, Tokenized, counts_in, offsets_of

SKIP_FIRST = "skip-first"


class TokenStep(NamedTuple):
    """A pooling step that chooses which tokens are pooled."""

    select: Callable[[Tokenized], NDArray[np.bool_]]
    """Returns a (tokens,) mask of the tokens that it keeps."""
    needs: str = ""
    """What a row must have, for the error if no row keeps a token. If empty, that is no error."""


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
    return _content(text) & has_role[first_turns + text.turn]


def _of_last_turn(text: Tokenized) -> NDArray[np.bool_]:
    """Keep the content of the last message. If that was cut off, no earlier one stands in."""
    if text.roles is None or text.turn is None:
        return _content(text)
    return np.asarray(text.turn == np.repeat(text.roles.lengths - 1, text.tokens.lengths))


TOKEN_STEPS = {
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


class ChosenTokens:
    """The tokens that some steps keep of each sentence, which are pooled to one vector."""

    def __init__(self, steps: tuple[str, ...], text: Tokenized, drop_special: bool = False) -> None:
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

    def empty_rows(self, rows: Ints, title: str) -> Ints:
        """Return the input rows that are left with no token, or raise if all are.

        `rows` (input rows,) has each row's sentence, and `title` names the text in the error.
        """
        is_empty = self.lengths[rows] == 0
        needs = [TOKEN_STEPS[step].needs for step in self._steps if TOKEN_STEPS[step].needs]
        if needs and is_empty.all():
            raise LayerprobeError(
                f"{steps_label(self._steps)} selects no token in any row of {title}. It needs "
                f"{', and '.join(needs)}. Use another --pooling."
            )
        return np.flatnonzero(is_empty)
