"""Ragged arrays, and tokenised text held in them.

A ragged array is a flat array of items with the number of items in each sentence.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.integer]


def offsets_of(lengths: ArrayLike) -> NDArray[np.int64]:
    """Convert (n,) lengths to (n + 1,) offsets: sentence i is `flat[offsets[i]:offsets[i + 1]]`."""
    lengths = np.ravel(lengths)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths  # summing in place is faster than converting on the way
    return np.cumsum(offsets, out=offsets)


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

    def reordered(self, order: Ints) -> "Strings":
        """Return a copy whose sentence i is this one's sentence `order[i]`."""
        return Strings(self.vocabulary, self.ids[self.index_for(order)], self.lengths[order])


@dataclass(frozen=True)
class Spans:
    """The distinct spans of some sentences, sorted by sentence, and which input rows have them."""

    offsets: Ints
    """(sentences + 1,) where each sentence's spans begin."""
    characters: Ints
    """(spans, 2) each one's start and stop in its sentence."""
    cut: NDArray[np.bool_]
    """(spans,) whether the model's length limit has cut off some of it."""
    rows: Ints
    """(input rows, 1 or 2) the spans of each."""

    @property
    def cut_rows(self) -> Ints:
        """The input rows that have a span which is cut off."""
        return np.flatnonzero(self.cut[self.rows].any(1))

    @property
    def sentences(self) -> NDArray[np.int64]:
        """(spans,) the sentence of each."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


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
    turn: Ints | None = None
    """For conversations: (tokens,) the turn whose content has the token, or -1 if it is special."""
    roles: Strings | None = None
    """For conversations: the role of each turn, also of those that have no token."""
    flagged: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """A (sentences,) mask for each further problem that a store counts and warns of, by name."""
    characters: Ints | None = None
    """If asked for and known: (tokens, 2) each token's start and stop in its sentence, or -1."""
    spans: Spans | None = None
    """The spans to pool. They are added once the sentences have their final order."""
    prompt_length: int | None = None
    """The tokens of the prompt that begins each sentence, if it is not the encoder's usual one."""

    def word_indices(self) -> NDArray[np.int64]:
        """Return the (tokens,) index of each token's word in `words.ids`.

        The value is meaningless for a token that has no word.
        """
        return np.repeat(offsets_of(self.words.lengths)[:-1], self.tokens.lengths) + self.token_word

    def take(self, index: Ints | NDArray[np.bool_], lengths: Ints) -> "Tokenized":
        """Return a copy with the tokens at `index`, of which each sentence gets `lengths`."""
        return replace(
            self,
            tokens=Strings(self.tokens.vocabulary, self.tokens.ids[index], lengths),
            token_word=self.token_word[index],
            special=self.special[index],
            subsets={name: mask[index] for name, mask in self.subsets.items()},
            turn=None if self.turn is None else self.turn[index],
            characters=None if self.characters is None else self.characters[index],
        )

    def only(self, kept: NDArray[np.bool_]) -> "Tokenized":
        """Return a copy with only the tokens in the (tokens,) mask `kept`. The words all stay."""
        return self.take(kept, counts_in(kept, self.tokens.lengths))

    def reordered(self, order: Ints) -> "Tokenized":
        """Return a copy whose sentence i is this one's sentence `order[i]`."""
        return replace(
            self.take(self.tokens.index_for(order), self.tokens.lengths[order]),
            words=self.words.reordered(order),
            truncated=self.truncated[order],
            unknown={name: counts[order] for name, counts in self.unknown.items()},
            lost=None if self.lost is None else self.lost[order],
            roles=None if self.roles is None else self.roles.reordered(order),
            flagged={name: mask[order] for name, mask in self.flagged.items()},
        )
