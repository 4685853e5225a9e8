"""Tokenising with a user's function from a text to its ids."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Strings, Tokenized
from layerprobe.encoders.long_texts import within_limit


class FunctionTokenizer:
    """A wrapper for a function from text to ids, which infers special tokens and words.

    The special tokens, or "frame", such as a start and an end token, are what the function gives
    for an empty text. Tokens are aligned with words where a text's ids are its words' ids, inside
    that frame.
    """

    def __init__(self, function: Callable[[str], Iterable[int]], limit: int | None) -> None:
        self._function, self._limit = function, limit
        self._word_ids = cache(self._ids_or_none)
        self._frame = self._ids_or_none("") or []
        self._opening_length = len(self._frame)
        if one_word := self._ids_or_none("the"):
            if len(one_word) == len(self._frame) and one_word != self._frame:
                raise LayerprobeError(
                    f"The tokeniser gives {len(one_word)} ids for an empty text and for a word "
                    "alike, so its padding would be pooled. Pass one that does not pad."
                )
            pairs = zip(self._frame, one_word, strict=False)
            self._opening_length = next(
                (i for i, (a, b) in enumerate(pairs) if a != b), self._opening_length
            )

    def _ids(self, text: str) -> list[int]:
        """Call the user's function, and explain its failure or a bad result."""
        try:
            ids = [operator.index(number) for number in self._function(text)]
            if min(ids, default=0) < 0:
                raise ValueError("an id is negative")
        except Exception as error:  # the user's function may raise anything
            raise LayerprobeError(
                f"The tokeniser failed on {text!r:.60} ({type(error).__name__}: "
                f"{first_line(error)}). Pass a Hugging Face tokeniser, or a function from any "
                "string to a list of ids."
            ) from error
        return ids

    def _ids_or_none(self, text: str) -> list[int] | None:
        with suppress(LayerprobeError):
            return self._ids(text)
        return None

    def _inside(self, ids: list[int]) -> list[int]:
        """Return `ids` without as many at each end as the frame has there."""
        return ids[self._opening_length : len(ids) - len(self._frame) + self._opening_length]

    def __call__(self, texts: Sequence[str]) -> Tokenized:
        """Tokenise `texts`, keeping the head of any that is too long."""
        opening, closing = self._frame[: self._opening_length], self._frame[self._opening_length :]
        ids, token_word, special, lengths = [], [], [], []
        for text in texts:
            content, before, after = self._ids(text), [], []
            if content == [*opening, *self._inside(content), *closing]:
                content, before, after = self._inside(content), opening, closing
            pieces = [self._inside(self._word_ids(word) or []) for word in text.split()]
            words = [i for i, piece in enumerate(pieces) for _ in piece]
            if content != [token for piece in pieces for token in piece]:
                words = [-1] * len(content)
            ids += [*before, *content, *after]
            token_word += [*[-1] * len(before), *words, *[-1] * len(after)]
            special += [*[True] * len(before), *[False] * len(content), *[True] * len(after)]
            lengths.append(len(before + content + after))
        names = [str(number) for number in range(max(ids, default=0) + 1)]
        tokenized = Tokenized(
            Strings(names, np.array(ids, np.int32), np.array(lengths, np.int64)),
            Strings.of(map(str.split, texts)),
            np.array(token_word, np.int32),
            np.array(special, bool),
            np.zeros(len(texts), bool),
        )
        return within_limit(tokenized, self._limit, "head")
