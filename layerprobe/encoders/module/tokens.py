"""A tokeniser that is just a function from a text to its ids."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Strings, Tokenized
from layerprobe.encoders.long import within_limit


class FunctionTokenizer:
    """Ties tokens to words where a text's ids are its words' ids, inside a fixed frame.

    The frame, such as a start and an end token, is what the function gives for an empty text.
    """

    def __init__(self, function: Callable[[str], Iterable[int]], limit: int | None) -> None:
        self._function, self._limit = function, limit
        self._alone = cache(self._try)
        self._frame = self._try("") or []
        self._before = len(self._frame)
        if probe := self._try("the"):
            if len(probe) == len(self._frame) and probe != self._frame:
                raise LayerprobeError(
                    f"The tokeniser gives {len(probe)} ids for an empty text and for a word alike, "
                    "so its padding would be pooled. Pass one that does not pad."
                )
            pairs = zip(self._frame, probe, strict=False)
            self._before = next((i for i, (a, b) in enumerate(pairs) if a != b), self._before)

    def _ids(self, text: str) -> list[int]:
        try:
            ids = [operator.index(each) for each in self._function(text)]
            if min(ids, default=0) < 0:
                raise ValueError("an id is negative")
        except Exception as error:  # the user's function may raise anything
            raise LayerprobeError(
                f"The tokeniser failed on {text!r:.60} ({type(error).__name__}: "
                f"{first_line(error)}). Pass a Hugging Face tokeniser, or a function from any "
                "string to a list of ids."
            ) from error
        return ids

    def _try(self, text: str) -> list[int] | None:
        with suppress(LayerprobeError):
            return self._ids(text)
        return None

    def _inside(self, ids: list[int]) -> list[int]:
        return ids[self._before : len(ids) - len(self._frame) + self._before]

    def __call__(self, texts: Sequence[str]) -> Tokenized:
        opening, closing = self._frame[: self._before], self._frame[self._before :]
        ids, token_word, special, lengths = [], [], [], []
        for text in texts:
            own, before, after = self._ids(text), [], []
            if own == [*opening, *self._inside(own), *closing]:
                own, before, after = self._inside(own), opening, closing
            pieces = [self._inside(self._alone(word) or []) for word in text.split()]
            places = [place for place, piece in enumerate(pieces) for _ in piece]
            if own != [each for piece in pieces for each in piece]:
                places = [-1] * len(own)
            ids += [*before, *own, *after]
            token_word += [*[-1] * len(before), *places, *[-1] * len(after)]
            special += [*[True] * len(before), *[False] * len(own), *[True] * len(after)]
            lengths.append(len(before + own + after))
        names = [str(number) for number in range(max(ids, default=0) + 1)]
        tokenized = Tokenized(
            Strings(names, np.array(ids, np.int32), np.array(lengths, np.int64)),
            Strings.of(map(str.split, texts)),
            np.array(token_word, np.int32),
            np.array(special, bool),
            np.zeros(len(texts), bool),
        )
        return within_limit(tokenized, self._limit, "head")
