"""Ragged arrays: a flat array of items, with the length of each sentence's stretch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.integer]


def offsets_of(lengths: ArrayLike) -> NDArray[np.int64]:
    """(n,) lengths -> (n + 1,) offsets: item `i` is `flat[offsets[i]:offsets[i + 1]]`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def gather_index(starts: Ints, lengths: Ints) -> NDArray[np.int64]:
    """Indices that lay the stretches `[start, start + length)` end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def counts_in(flags: NDArray[np.bool_], lengths: Ints) -> NDArray[np.int64]:
    """How many of `flags` are set in each sentence's stretch."""
    return np.diff(offsets_of(flags)[offsets_of(lengths)])


@dataclass(frozen=True)
class Strings:
    """A list of strings per sentence, held as numbers: millions of Python strings are too big."""

    vocabulary: Sequence[str]
    ids: Ints
    """(items,) positions in `vocabulary`."""
    lengths: Ints
    """(sentences,)"""

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]]) -> "Strings":
        """Number the strings in order of first appearance."""
        numbering: defaultdict[str, int] = defaultdict(count().__next__)
        ids: list[int] = []
        lengths = []
        for sentence in sentences:
            ids.extend(map(numbering.__getitem__, sentence))
            lengths.append(len(sentence))
        return cls(list(numbering), np.array(ids, np.int32), np.array(lengths, np.int64))

    def index_for(self, order: Ints) -> NDArray[np.int64]:
        """Item indices that put the sentences in `order`."""
        return gather_index(offsets_of(self.lengths)[order], self.lengths[order])


@dataclass(frozen=True)
class Tokenized:
    """Sentences as an encoder sees them, and how its tokens relate to their words."""

    tokens: Strings
    words: Strings
    token_word: Ints
    """(tokens,) the token's word within its sentence, or -1."""
    special: NDArray[np.bool_]
    """(tokens,) added by the tokeniser, such as [CLS]."""
    truncated: NDArray[np.bool_]
    """(sentences,) cut at the model's limit."""
    subsets: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Further token indexes, named `tokens-...`, for layers that drop some: (tokens,) kept."""
    unknown: Mapping[str, Ints] = field(default_factory=dict)
    """For each fixed vocabulary, by name: (sentences,) how many of the words it lacks."""
    lost: Ints | None = None
    """(sentences,) tokens that were cut off, where that is known."""

    def word_places(self) -> NDArray[np.int64]:
        """(tokens,) each token's place in `words.ids`; meaningless where it has no word."""
        return np.repeat(offsets_of(self.words.lengths)[:-1], self.tokens.lengths) + self.token_word

    def only(self, kept: NDArray[np.bool_]) -> "Tokenized":
        """Without the other tokens. The words all stay."""
        tokens = self.tokens
        return Tokenized(
            Strings(tokens.vocabulary, tokens.ids[kept], counts_in(kept, tokens.lengths)),
            self.words,
            self.token_word[kept],
            self.special[kept],
            self.truncated,
            {name: mask[kept] for name, mask in self.subsets.items()},
            self.unknown,
            self.lost,
        )

    def reordered(self, order: Ints) -> "Tokenized":
        """The same sentences, with `order[i]` in place `i`."""
        tokens, words = self.tokens, self.words
        index = tokens.index_for(order)
        return Tokenized(
            Strings(tokens.vocabulary, tokens.ids[index], tokens.lengths[order]),
            Strings(words.vocabulary, words.ids[words.index_for(order)], words.lengths[order]),
            self.token_word[index],
            self.special[index],
            self.truncated[order],
            {name: kept[index] for name, kept in self.subsets.items()},
            {name: counts[order] for name, counts in self.unknown.items()},
            None if self.lost is None else self.lost[order],
        )
