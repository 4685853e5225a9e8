"""Cutting texts into segments, so that each distinct one need be tokenised only once.

A segment is a word with the whitespace before it: 'an  old owl' has the segments 'an', '  old' and
' owl'. Exactly, a text is cut before each space (U+0020) that follows anything but whitespace or a
control character. So a segment may have several words, or none, and its text has at least one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerprobe.core.ragged import Ints, Strings, gather_index, offsets_of

_TEXTS_PER_CUT = 2048  # so that the working arrays stay in the cache
_SPACE = ord(" ")
# The last two bytes, in UTF-8, of each whitespace character beyond ASCII. A few other characters
# end alike, which only makes their segments longer.
_WIDE_SPACE_ENDINGS = [
    int.from_bytes(chr(point).encode()[-2:]) for point in range(128, 0x3001) if chr(point).isspace()
]


def segments_of(texts: Sequence[str]) -> Strings:
    """Return each text's segments, numbered in order of first appearance.

    Arrow finds the distinct ones, so that only those become Python strings.
    """
    import pyarrow

    starts = range(0, len(texts), _TEXTS_PER_CUT)
    arrays, counts = zip(*(_cut(texts[i : i + _TEXTS_PER_CUT]) for i in starts), strict=True)
    numbered = pyarrow.chunked_array(arrays).dictionary_encode().combine_chunks()
    ids = numbered.indices.to_numpy()
    return Strings(numbered.dictionary.to_pylist(), ids, np.concatenate(counts))


def _cut(texts: Sequence[str]) -> tuple[Any, Ints]:
    """Return an Arrow array of the texts' segments, and (texts,) how many each has."""
    import pyarrow

    encoded = list(map(str.encode, texts))
    bounds = offsets_of(np.fromiter(map(len, encoded), np.int64))
    joined = b"".join(encoded)
    data = np.frombuffer(joined, np.uint8)
    is_cut = np.zeros(len(data) + 1, bool)
    is_cut[1:-1] = (data[1:] == _SPACE) & (data[:-1] > _SPACE)
    is_cut[bounds] = False
    cuts = np.flatnonzero(is_cut)
    after_wide = np.flatnonzero(data[cuts - 1] >= 128)
    endings = data[cuts[after_wide] - 2].astype(np.int32) * 256 + data[cuts[after_wide] - 1]
    cuts = np.delete(cuts, after_wide[np.isin(endings, _WIDE_SPACE_ENDINGS)])
    cuts_before = np.searchsorted(cuts, bounds)
    offsets = np.insert(cuts, cuts_before, bounds).astype(np.int64, copy=False)
    array = pyarrow.LargeStringArray.from_buffers(
        len(offsets) - 1, pyarrow.py_buffer(offsets), pyarrow.py_buffer(joined)
    )
    return array, np.diff(cuts_before) + 1


def may_follow(earlier: str, later: str) -> bool:
    """Return whether two segments, written one after the other, may be cut apart again."""
    return later[:1] == " " and earlier[-1:] > " " and not earlier[-1].isspace()


def words_of(segments: Strings) -> tuple[Strings, Ints]:
    """Return the words of segmented texts, as `str.split` finds them.

    The second result is (distinct segments,): the number of words in each.
    """
    distinct = Strings.of(map(str.split, segments.vocabulary))
    starts, bounds = offsets_of(distinct.lengths), offsets_of(segments.lengths)
    ids, lengths = [], []
    for first in range(0, len(segments.lengths), _TEXTS_PER_CUT):
        edges = bounds[first : first + _TEXTS_PER_CUT + 1]
        numbers = segments.ids[edges[0] : edges[-1]]
        counts = distinct.lengths.take(numbers)
        ids.append(distinct.ids.take(gather_index(starts.take(numbers), counts)))
        lengths.append(np.add.reduceat(counts, edges[:-1] - edges[0]))
    words = Strings(distinct.vocabulary, np.concatenate(ids), np.concatenate(lengths))
    return words, distinct.lengths
