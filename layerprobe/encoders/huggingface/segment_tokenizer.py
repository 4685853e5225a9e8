"""Tokenising each distinct segment once, which is several times faster than each whole text."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from layerprobe.core.ragged import Ints, Strings, gather_index, offsets_of
from layerprobe.encoders.huggingface.segments import may_follow, segments_of, words_of
from layerprobe.encoders.huggingface.separability import context_dependent_ids, is_separable
from layerprobe.encoders.huggingface.token_arrays import (
    TokenizedChunk,
    encode_with_backend,
    flatten,
    flatten_pairs,
    join_chunks,
    words_at,
)

_SEGMENTS_PER_CALL = 8192
_SEGMENTS_PER_LINE = 64
_TEXTS_PER_JOIN = 2048  # so that the working arrays stay in the cache
_SAMPLES = ["The old owl, however,  didn't\n hunt.", " Où ? ΟΔΟΣ 12 中文 \u0301a\t", ""]


class _SegmentTable(NamedTuple):
    """What is known of each distinct segment.

    The last two rows are no segments, but the special tokens before and after every text.
    """

    tokens: TokenizedChunk
    """Words and characters count from the start of the segment."""
    starts: Ints
    """(rows + 1,) where each one's tokens begin."""
    words: Ints
    """(rows,) how many words each has."""
    characters: Ints
    """(rows,) how many characters each has."""


class SegmentTokenizer:
    """Gives what `encode_with_backend` gives, for a tokeniser that `is_separable`.

    It keeps nothing from one call to the next.
    """

    def __init__(self, backend: Tokenizer, before: Ints, after: Ints) -> None:
        self._backend, self._ends = backend, (before, after)
        self._context_dependent = context_dependent_ids(backend)

    @classmethod
    def of(cls, backend: Tokenizer) -> "SegmentTokenizer | None":
        """Return one for `backend`, or None unless its pipeline shows that this is exact."""
        if not is_separable(backend):
            return None
        try:
            expected = encode_with_backend(backend, _SAMPLES, offsets=True)
        except Exception:  # noqa: BLE001 (what a tokeniser without an unknown token raises)
            return None
        ids, special = expected.ids[: expected.lengths[0]], expected.special[: expected.lengths[0]]
        ordinary = np.flatnonzero(~special)
        if not len(ordinary):
            return None
        tokenizer = cls(backend, ids[: ordinary[0]], ids[ordinary[-1] + 1 :])
        # A later release of the library might give a step's name to other behaviour.
        found = tokenizer(_SAMPLES, offsets=True)
        if found is None or not all(map(np.array_equal, found[0], expected)):
            return None
        return tokenizer

    def __call__(
        self, texts: Sequence[str], *, offsets: bool, special: bool = True
    ) -> tuple[TokenizedChunk, Strings] | None:
        """Return the tokens and the words of `texts`, or None if they must be tokenised whole.

        With `offsets`, tokens get their `characters`. Without `special`, no tokens are added.
        """
        segments = segments_of(texts)
        distinct, bounds = segments.vocabulary, offsets_of(segments.lengths)
        starts = range(0, len(distinct), _SEGMENTS_PER_CALL)
        calls = [distinct[i : i + _SEGMENTS_PER_CALL] for i in starts]
        # Rust and NumPy let go of the GIL, so one chunk is worked on while Python handles another.
        with ThreadPoolExecutor(2) as threads:
            results = threads.map(self._encode, calls)
            words, word_counts = words_of(segments)
            encoded = [chunk for chunk in results if chunk is not None]
            if len(encoded) < len(calls):
                return None
            ends = [_special_tokens(ids if special else ids[:0]) for ids in self._ends]
            table = _table(distinct, join_chunks([*encoded, *ends]), word_counts)

            def join_from(first: int) -> TokenizedChunk:
                edges = bounds[first : first + _TEXTS_PER_JOIN + 1]
                return _join(table, segments.ids[edges[0] : edges[-1]], np.diff(edges), offsets)

            chunks = threads.map(join_from, range(0, len(texts), _TEXTS_PER_JOIN))
            return join_chunks(chunks), words

    def _encode(self, segments: Sequence[str]) -> TokenizedChunk | None:
        """Tokenise distinct segments, or return None if their tokens depend on their neighbours.

        A text costs the tokeniser more than a word does. So the segments are written into lines,
        and each token goes back to the segment in which it starts.
        """
        begins_line = np.ones(len(segments), bool)
        begins_line[1:] = ~np.fromiter(map(may_follow, segments, segments[1:]), bool)
        begins_line[::_SEGMENTS_PER_LINE] = True
        firsts = np.flatnonzero(begins_line)
        lines = ["".join(segments[i:j]) for i, j in pairwise([*firsts.tolist(), len(segments)])]
        encodings = self._backend.encode_batch(lines, add_special_tokens=False)
        ids = flatten(map(attrgetter("ids"), encodings))
        # Characters are counted through all the lines, with one more between two lines.
        sizes = np.fromiter(map(len, segments), np.int64)
        places = offsets_of(sizes)[:-1] + begins_line.cumsum()
        line_places = np.repeat(places[firsts], np.fromiter(map(len, encodings), np.int64))
        characters = flatten_pairs(map(attrgetter("offsets"), encodings)) + line_places[:, None]
        owners = np.searchsorted(places, characters[:, 0], "right") - 1
        characters = (characters - places[owners, None]).astype(np.int32)
        # A token that has no characters, and lies between two segments, might belong to either.
        is_between = (characters[:, 1] == 0) & ~begins_line[owners]
        is_stray = (characters[:, 1] > sizes[owners]) | (np.diff(owners, prepend=0) < 0)
        if (is_between | is_stray | np.isin(ids, self._context_dependent)).any():
            return None
        lengths = np.bincount(owners, minlength=len(segments))
        token_word = words_at(segments, characters[:, 0], lengths)
        return TokenizedChunk(ids, lengths, token_word, np.zeros(len(ids), bool), characters)


def _table(segments: Sequence[str], tokens: TokenizedChunk, word_counts: Ints) -> _SegmentTable:
    """Return the table of the distinct `segments`. Only `tokens` has the two special rows yet."""
    words = np.append(word_counts, [0, 0])
    # Whitespace at the end of a segment belongs to the word that follows it, if one does.
    word = np.where(tokens.token_word < 0, np.repeat(words, tokens.lengths), tokens.token_word)
    characters = np.fromiter(chain(map(len, segments), [0, 0]), np.int64)
    tokens = tokens._replace(token_word=word.astype(np.int32))
    return _SegmentTable(tokens, offsets_of(tokens.lengths), words, characters)


def _special_tokens(ids: Ints) -> TokenizedChunk:
    """Return one row that has these special tokens."""
    characters = np.zeros((len(ids), 2), np.int32)
    special = np.ones(len(ids), bool)
    return TokenizedChunk(ids, np.array([len(ids)]), np.full_like(ids, -1), special, characters)


def _join(table: _SegmentTable, segments: Ints, counts: Ints, offsets: bool) -> TokenizedChunk:
    """Return the tokens of texts that have (texts,) `counts` of the table's rows `segments`."""
    edges = offsets_of(counts + 2)
    first, last = edges[:-1], edges[1:] - 1
    rows = np.full(edges[-1], -1)
    rows[first], rows[last] = len(table.words) - 2, len(table.words) - 1
    rows[rows < 0] = segments
    sizes = table.tokens.lengths.take(rows)
    index = gather_index(table.starts.take(rows), sizes)
    lengths, special = np.add.reduceat(sizes, first), table.tokens.special.take(index)

    def earlier_in_text(amounts: Ints) -> Ints:
        """Return for each of `rows` the sum of `amounts` over the earlier rows of its text."""
        sums = offsets_of(amounts.take(rows))[:-1]
        return (sums - np.repeat(sums[first], counts + 2)).astype(np.int32)

    words_before = earlier_in_text(table.words)
    word = table.tokens.token_word.take(index) + np.repeat(words_before, sizes)
    word[special | (word == np.repeat(words_before[last], lengths))] = -1
    chunk = TokenizedChunk(table.tokens.ids.take(index), lengths, word, special)
    if not offsets:
        return chunk
    shifts = np.where(special, 0, np.repeat(earlier_in_text(table.characters), sizes))
    return chunk._replace(characters=table.tokens.characters.take(index, 0) + shifts[:, None])
