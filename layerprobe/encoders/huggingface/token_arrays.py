"""Turning a Rust tokeniser's results into arrays, and aligning tokens with words by offsets."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from layerprobe.core.ragged import Ints, offsets_of


class TokenizedChunk(NamedTuple):
    """The arrays of a `Tokenized` for some of its sentences.

    `lengths` is (sentences,), `characters` is (tokens, 2), and the others are (tokens,).
    """

    ids: Ints
    lengths: Ints
    token_word: Ints
    special: NDArray[np.bool_]
    characters: Ints = np.empty((0, 2), np.int32)
    """Empty unless they were asked for, and the tokeniser gives them."""


def join_chunks(chunks: Iterable[TokenizedChunk]) -> TokenizedChunk:
    """Return one chunk with the sentences of all of them."""
    return TokenizedChunk(*map(np.concatenate, zip(*chunks, strict=True)))


def encode_with_backend(
    backend: Tokenizer, texts: Sequence[str], *, offsets: bool
) -> TokenizedChunk:
    """Tokenise with the Rust tokeniser alone, whose offsets give each token's word.

    With `offsets`, the tokens keep them as `characters`.
    """
    encodings = backend.encode_batch(list(texts))
    lengths = np.fromiter(map(len, encodings), np.int64)
    ids = flatten(map(attrgetter("ids"), encodings))
    is_special = flatten(map(attrgetter("special_tokens_mask"), encodings)).astype(bool)
    pairs = chain.from_iterable(map(attrgetter("offsets"), encodings))
    if offsets:
        characters = flatten(pairs).reshape(-1, 2)
        starts = characters[:, 0]
    else:
        characters = np.empty((0, 2), np.int32)
        starts = np.fromiter(map(itemgetter(0), pairs), np.int32)
    token_word = np.where(is_special, -1, words_at(texts, starts, lengths)).astype(np.int32)
    return TokenizedChunk(ids, lengths, token_word, is_special, characters)


def flatten(lists: Iterable[Iterable[int]]) -> NDArray[np.int32]:
    """Concatenate lists of numbers into one array."""
    return np.fromiter(chain.from_iterable(lists), np.int32)


def flatten_pairs(lists: Iterable[Iterable[tuple[int, int]]]) -> NDArray[np.int32]:
    """Concatenate lists of pairs of numbers into one (pairs, 2) array."""
    return flatten(chain.from_iterable(lists)).reshape(-1, 2)


@cache
def _is_space() -> NDArray[np.bool_]:
    """Return whether each code point is whitespace, up to just past the last that is."""
    return np.array([chr(point).isspace() for point in range(0x3002)])


def words_at(texts: Sequence[str], starts: Ints, lengths: Ints) -> Ints:
    """Return for each token the word at its first character, or else the next word, or else -1.

    `starts` (tokens,) are character offsets within each text, and `lengths` (texts,) count its
    tokens. The result is (tokens,), with words numbered within each text.
    """
    points = np.frombuffer((" ".join(texts) + " ").encode("utf-32-le"), np.uint32)
    space = _is_space().take(points, mode="clip")
    ends_before = offsets_of(np.concatenate([[False], space[1:] & ~space[:-1]]))[1:]
    bounds = offsets_of([len(text) + 1 for text in texts])
    first, last = ends_before[bounds[:-1]], ends_before[bounds[1:] - 1]
    word = ends_before[np.repeat(bounds[:-1], lengths) + starts]
    return np.where(word < np.repeat(last, lengths), word - np.repeat(first, lengths), -1)
