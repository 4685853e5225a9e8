"""Reading a graph's own tokens from its preprocessing, without running its layers.

That code is unpublished, so the tensors that count and spell the tokens are found by search: they
must agree with the layers' shapes on every sample sentence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from layerprobe.core.ragged import Ints, Strings, Tokenized, offsets_of
from layerprobe.encoders.use.session import GraphError, TensorFlowGraph

_BOUNDARIES = ("<s>", "</s>")
_UNNAMED = "<token>"
_SENTENCES_PER_RUN = 256


def _counts(array: Any, sentences: int) -> Ints | None:
    """Return each sentence's number of tokens, (sentences,), if `array` can be read as that.

    It may hold the lengths themselves, a mask, or a sparse tensor's indices.
    """
    if array.shape == (sentences,) and array.dtype.kind == "i":
        return np.asarray(array, np.int64)
    if array.shape[1:] == (2,) and array.dtype == np.int64:
        rows = array[:, 0]
        valid = ((rows >= 0) & (rows < sentences)).all()
        return np.bincount(rows, minlength=sentences) if valid else None
    by_sentence = array.ndim > 1 and len(array) == sentences
    if by_sentence and array.dtype.kind in "bif" and np.isin(array, (0, 1)).all():
        return np.asarray(np.count_nonzero(array.reshape(sentences, -1), axis=1))
    return None


def _spellings(array: Any, counts: Ints) -> list[list[str]] | None:
    """Return each sentence's tokens, if `array` holds them end to end or padded on the right."""
    if array.dtype == object and array.shape == (counts.sum(),):
        rows = [array[start:stop] for start, stop in pairwise(offsets_of(counts))]
    elif array.dtype == object and array.shape == (len(counts), counts.max()):
        rows = [row[:count] for row, count in zip(array, counts, strict=True)]
    else:
        return None
    return [[token.decode(errors="replace") for token in row] for row in rows]


def words_of(tokens: Sequence[str], words: Sequence[str]) -> list[int]:
    """Return the index of each token's word, or -1 where that is ambiguous.

    The tokens are matched to the text in order, once as early and once as late as they fit. Any
    other alignment lies between, so where those two agree on a word there is no doubt.
    """
    words = [word.lower() for word in words]
    text = " ".join(words)
    word_at = [i for i, word in enumerate(words) for _ in f"{word} "]  # for each character
    pieces = {i: token.lower() for i, token in enumerate(tokens)}
    pieces = {i: piece for i, piece in pieces.items() if piece and piece not in _BOUNDARIES}
    token_word = [-1] * len(tokens)
    start, stop = 0, len(text)
    for i, piece in pieces.items():
        if (start := text.find(piece, start)) < 0:
            return [-1] * len(tokens)
        token_word[i], start = word_at[start], start + len(piece)
    for i, piece in reversed(pieces.items()):
        stop = text.rfind(piece, 0, stop)
        if word_at[stop + len(piece) - 1] != token_word[i]:
            token_word[i] = -1
    return token_word


@dataclass(frozen=True)
class GraphTokenizer:
    """A tokeniser that fetches a text's tokens from the graph's preprocessing tensors."""

    model: TensorFlowGraph
    counter: str
    """The tensor that gives each sentence's number of tokens."""
    speller: str | None
    """The tensor that holds the tokens' strings, if there is one."""
    limit: int | None
    """The most tokens that reach the layers."""

    @classmethod
    def find(
        cls, model: TensorFlowGraph, sample: Sequence[str], rows: Ints
    ) -> "GraphTokenizer | None":
        """Search the graph for those tensors, and return None if none counts the tokens.

        `rows` (sentences,) is how many tokens the layers had for each sentence of `sample`, whose
        last is very long.
        """
        arrays = dict(_preprocessing(model, sample))
        counters = {
            name: counts
            for name, array in reversed(arrays.items())
            if (counts := _counts(array, len(sample))) is not None
            and np.array_equal(counts[:-1], rows[:-1])
            and counts[-1] >= rows[-1]
        }
        if not counters:
            return None
        # The last tensors before the layers are the surest, but only a count from before the cut
        # shows which sentences are truncated.
        counter = max(counters, key=lambda name: counters[name][-1])
        counts = counters[counter]
        speller = next(
            (name for name in reversed(arrays) if _spellings(arrays[name], counts)), None
        )
        return cls(model, counter, speller, int(rows[-1]) if counts[-1] > rows[-1] else None)

    def __call__(self, texts: Sequence[str]) -> Tokenized:
        """Tokenise `texts`. Words are what whitespace separates."""
        token_word: list[int] = []
        truncated: list[bool] = []

        def kept() -> Iterator[list[str]]:
            for text, tokens in zip(texts, self._split(texts), strict=True):
                token_word.extend(words_of(tokens, text.split())[: self.limit])
                truncated.append(len(tokens) > self.limit if self.limit else False)
                yield tokens[: self.limit]

        tokens = Strings.of(kept())
        special = np.array([token.lower() in _BOUNDARIES for token in tokens.vocabulary], bool)
        words = Strings.of(text.split() for text in texts)
        return Tokenized(
            tokens,
            words,
            np.array(token_word, np.int32),
            special[tokens.ids],
            np.array(truncated, bool),
        )

    def _split(self, texts: Sequence[str]) -> Iterator[list[str]]:
        """Yield each text's tokens, before any truncation."""
        for start in range(0, len(texts), _SENTENCES_PER_RUN):
            batch = texts[start : start + _SENTENCES_PER_RUN]
            counted, spelled = self.model.run([self.counter, self.speller or self.counter], batch)
            if (counts := _counts(counted, len(batch))) is None:
                raise GraphError(
                    f"{self.counter} does not count the tokens of the batch that begins with "
                    f"{batch[0]!r:.80}. Use --set tensors=none, which gives layer output alone."
                )
            yield from _spellings(spelled, counts) or [[_UNNAMED] * count for count in counts]


def _preprocessing(model: TensorFlowGraph, sample: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Yield the name of each tensor that needs no weights, and its array for `sample`."""
    names = [
        tensor.name
        for name in model.dataflow.preprocessing()
        for tensor in model.graph.get_operation_by_name(name).outputs
        if tensor.dtype.is_numpy_compatible
    ]
    groups = [names]
    while groups:
        group = groups.pop()
        try:
            arrays = model.run(group, sample)
        except GraphError:  # one of them lies in a loop, or in a branch that was not taken
            if len(group) > 1:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        else:
            yield from zip(group, map(np.asarray, arrays), strict=True)
