"""Ragged arrays, and tokenised text held in them.

A ragged array is a flat array of items with the number of items in each sentence.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.integer]


def offsets_of(lengths: ArrayLike) -> NDArray[np.int64]:
    """Convert (n,) lengths to (n + 1,) offsets: sentence i is `flat[offsets[i]:offsets[i + 1]]`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def gather_index(starts: Ints, lengths: Ints) -> NDArray[np.int64]:
    """Return the indices of the ranges `[start, start + length)`, end to end.

    `starts` and `lengths` are (n,), and the result is (sum of lengths,).
    """
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def counts_in(flags: NDArray[np.bool_], lengths: Ints) -> NDArray[np.int64]:
    """Count the true values of `flags`, (items,), in each sentence.

    `lengths` and the result are (sentences,).
    """
    return np.diff(offsets_of(flags)[offsets_of(lengths)])


@dataclass(frozen=True)
class Strings:
    """A list of strings per sentence, held as numbers: millions of Python strings are too big."""

    vocabulary: Sequence[str]
    ids: Ints
    """(items,) positions in `vocabulary`."""
    lengths: Ints
    """(sentences,) the number of strings in each sentence."""

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]]) -> "Strings":
        """Build from lists of strings, numbering the strings in order of first appearance."""
        numbering: defaultdict[str, int] = defaultdict(count().__next__)
        ids: list[int] = []
        lengths = []
        for sentence in sentences:
            ids.extend(map(numbering.__getitem__, sentence))
            lengths.append(len(sentence))
        return cls(list(numbering), np.array(ids, np.int32), np.array(lengths, np.int64))

    def index_for(self, order: Ints) -> NDArray[np.int64]:
        """Return the indices into `ids` of the items of the sentences in `order`, end to end."""
        return gather_index(offsets_of(self.lengths)[order], self.lengths[order])


@dataclass(frozen=True)
class Tokenized:
    """Sentences as an encoder sees them, and how its tokens relate to their words."""

    tokens: Strings
    words: Strings
    token_word: Ints
    """(tokens,) the token's word within its sentence, or -1."""
    special: NDArray[np.bool_]
    """(tokens,) whether the tokeniser added the token, as it does [CLS]."""
    truncated: NDArray[np.bool_]
    """(sentences,) whether the sentence was cut at the model's length limit."""
    subsets: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """A (tokens,) mask of the tokens kept, for each axis `tokens-...` of layers that drop some."""
    unknown: Mapping[str, Ints] = field(default_factory=dict)
    """For each fixed vocabulary, by name: (sentences,) how many of the words it lacks."""
    lost: Ints | None = None
    """(sentences,) the number of tokens that were cut off, where that is known."""

    def word_indices(self) -> NDArray[np.int64]:
        """Return the (tokens,) index of each token's word in `words.ids`.

        The value is meaningless for a token that has no word.
        """
        return np.repeat(offsets_of(self.words.lengths)[:-1], self.tokens.lengths) + self.token_word

    def only(self, kept: NDArray[np.bool_]) -> "Tokenized":
        """Return a copy with only the tokens in the (tokens,) mask `kept`. The words all stay."""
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
        """Return a copy whose sentence i is this one's sentence `order[i]`."""
        tokens = self.tokens
        words = self.words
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
