"""From token vectors to sentence vectors."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.errors import unknown
from layerprobe.core.lists import CommaList, items
from layerprobe.core.ragged import Ints

POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda tokens: tokens.mean(1, dtype=torch.float32),
    "max": lambda tokens: tokens.amax(1),
    "min": lambda tokens: tokens.amin(1),
    "first": lambda tokens: tokens[:, 0],
    "last": lambda tokens: tokens[:, -1],
}
"""Each maps sentences of one length, (sentences, length, width), to (sentences, width)."""

_ALIASES = {"cls": "first"}


def parse_poolings(text: CommaList) -> list[tuple[str, ...]]:
    """Resolve `--pooling`. `mean+max` is one pooling, whose parts are concatenated."""
    poolings = []
    for entry in items(text, "pooling"):
        names = [name.strip() for name in entry.lower().split("+")]
        for name in names:
            if name not in POOLINGS and name not in _ALIASES:
                more = "Join them with + to concatenate."
                raise unknown("pooling", name, [*POOLINGS, *_ALIASES], more)
        poolings.append(tuple(_ALIASES.get(name, name) for name in names))
    return list(dict.fromkeys(poolings))


def pool(name: str, tokens: Tensor, lengths: Ints) -> Tensor:
    """(tokens, width) -> (sentences, width) in float32. A sentence without tokens gives zeros.

    Neighbours of equal length form a dense block, so there is no padding to mask, and text that is
    sorted by length takes only a few calls.
    """
    vectors = tokens.new_zeros(len(lengths), tokens.shape[1], dtype=torch.float32)
    bounds = np.flatnonzero(np.diff(lengths, prepend=-1, append=-1)).tolist()
    token = 0
    for start, stop in pairwise(bounds):
        length = int(lengths[start])
        if length:
            block = tokens[token : token + (stop - start) * length]
            vectors[start:stop] = POOLINGS[name](block.unflatten(0, (stop - start, length)))
            token += len(block)
    return vectors


def without(dropped: NDArray[np.bool_], lengths: Ints) -> tuple[Ints, Ints]:
    """Indices of the tokens that the mask `dropped` leaves, and the sentences' new lengths."""
    kept = np.flatnonzero(~dropped)
    return kept, np.diff(np.searchsorted(kept, np.cumsum(lengths)), prepend=0)
