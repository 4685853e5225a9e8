"""Texts that are longer than a model's limit."""

from dataclasses import replace

import numpy as np

from layerprobe.core.ragged import Ints, Strings, Tokenized, offsets_of

POLICIES = ("head", "tail", "windows")


def within_limit(text: Tokenized, limit: int | None, policy: str) -> Tokenized:
    """Keep each long text's head or tail, or lay it out in windows of `limit` tokens.

    The special tokens at its two ends stay, and frame every window.
    """
    lengths, offsets = text.tokens.lengths.copy(), offsets_of(text.tokens.lengths)
    if limit is None or lengths.max(initial=0) <= limit:
        return text
    pieces, lost, done = [], np.zeros_like(lengths), 0
    for row in np.flatnonzero(lengths > limit):
        places = np.arange(offsets[row], offsets[row + 1])
        own = np.flatnonzero(~text.special[places])
        before, body, after = np.split(
            places, [own[0], own[-1] + 1] if len(own) else [0, len(places)]
        )
        room = max(limit - len(before) - len(after), 1)
        windows = np.split(body, range(room, len(body), room))
        kept = {"head": windows[:1], "tail": [body[-room:]], "windows": windows}[policy]
        framed = np.concatenate([part for each in kept for part in (before, each, after)])
        pieces += [np.arange(done, offsets[row]), framed]
        lengths[row], lost[row], done = (
            len(framed),
            len(body) - sum(map(len, kept)),
            offsets[row + 1],
        )
    index = np.concatenate([*pieces, np.arange(done, offsets[-1])])
    return replace(
        text,
        tokens=Strings(text.tokens.vocabulary, text.tokens.ids[index], lengths),
        token_word=text.token_word[index],
        special=text.special[index],
        truncated=lost > 0,
        lost=lost,
    )


def window_lengths(lengths: Ints, window: int | None) -> Ints:
    """The lengths of the rows that a model runs, for sentences laid out in windows."""
    if window is None or lengths.max() <= window:
        return lengths
    counts = np.maximum(-(-lengths // window), 1)
    rows = np.full(counts.sum(), window)
    rows[np.cumsum(counts) - 1] = lengths - (counts - 1) * window
    return rows
