"""Truncating texts that are longer than a model's limit, or splitting them into windows."""

from dataclasses import replace

import numpy as np

from layerprobe.core.ragged import Ints, Tokenized, offsets_of

POLICIES = ("head", "tail", "windows")


def within_limit(text: Tokenized, limit: int | None, policy: str) -> Tokenized:
    """Return `text` with each long sentence cut to `limit` tokens, or split into such windows.

    `policy` is one of `POLICIES`: keep the head, keep the tail, or lay all windows end to end. The
    special tokens at a sentence's two ends stay, and surround every window.
    """
    lengths, offsets = text.tokens.lengths.copy(), offsets_of(text.tokens.lengths)
    if limit is None or lengths.max(initial=0) <= limit:
        return text
    pieces = []
    lost = np.zeros_like(lengths)
    done = 0  # tokens of `text` that `pieces` accounts for
    for row in np.flatnonzero(lengths > limit):
        indices = np.arange(offsets[row], offsets[row + 1])
        content = np.flatnonzero(~text.special[indices])
        before, body, after = np.split(
            indices, [content[0], content[-1] + 1] if len(content) else [0, len(indices)]
        )
        capacity = max(limit - len(before) - len(after), 1)
        windows = np.split(body, range(capacity, len(body), capacity))
        if policy == "head":
            kept = windows[:1]
        elif policy == "tail":
            kept = [body[-capacity:]]
        else:
            kept = windows
        framed = np.concatenate([part for window in kept for part in (before, window, after)])
        pieces += [np.arange(done, offsets[row]), framed]
        lengths[row] = len(framed)
        lost[row] = len(body) - sum(map(len, kept))
        done = offsets[row + 1]
    index = np.concatenate([*pieces, np.arange(done, offsets[-1])])
    return replace(text.take(index, lengths), truncated=lost > 0, lost=lost)


def window_lengths(lengths: Ints, window: int | None) -> Ints:
    """Return the lengths of the rows that a model runs, for sentences laid out in windows.

    `lengths` is (sentences,). The result is (windows,), with at least one for each sentence.
    """
    if window is None or lengths.max() <= window:
        return lengths
    counts = np.maximum(-(-lengths // window), 1)  # the division rounds up
    rows = np.full(counts.sum(), window)
    rows[np.cumsum(counts) - 1] = lengths - (counts - 1) * window
    return rows
