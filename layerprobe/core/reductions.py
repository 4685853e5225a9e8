"""Reducing each sentence's token vectors to one vector, for poolings and for encoders' outputs."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints

if TYPE_CHECKING:
    from torch import Tensor

Reduction = Callable[["Tensor"], "Tensor"]
"""Maps sentences of one length, (sentences, length, width), to one row each."""


def power_means(tokens: Tensor) -> Tensor:
    """Concatenate the mean, max, min and power mean with p = 3, as Rücklé et al. 2018 do.

    It maps (sentences, length, width) to (sentences, 4 * width) in float32.

    They take the real part of the principal complex root, so a lone -2 gives +1, not -2.
    """
    values = tokens.float()
    cubes = values.pow(3).mean(1)
    roots = cubes.abs().pow(1 / 3) * torch.where(cubes < 0, 0.5, 1.0)
    return torch.cat([values.mean(1), values.amax(1), values.amin(1), roots], 1)


def reduce_each_head(reduction: Reduction, heads: int, tokens: Tensor) -> Tensor:
    """Apply `reduction` to each attention head alone, and concatenate the results head by head.

    `tokens` is (sentences, length, heads * size). Reducing all columns at once would scatter a
    head's values under `power_means`, and let a plugin's pooling mix the heads.
    """
    by_head = tokens.unflatten(2, (heads, -1)).transpose(1, 2).flatten(0, 1)
    return reduction(by_head).reshape(len(tokens), -1)


def pool(reduction: Reduction, tokens: Tensor, lengths: Ints, width: int) -> Tensor:
    """Apply `reduction` to each sentence's tokens, and return (sentences, `width`) in float32.

    `tokens` is (tokens, token width) and `lengths` is (sentences,). A sentence with no tokens gives
    zeros.

    Neighbours of equal length form a dense block, so there is no padding to mask, and text that is
    sorted by length takes only a few calls.
    """
    vectors = tokens.new_zeros(len(lengths), width, dtype=torch.float32)
    bounds = np.flatnonzero(np.diff(lengths, prepend=-1, append=-1)).tolist()
    token = 0
    for start, stop in pairwise(bounds):
        length = int(lengths[start])
        if length:
            block = tokens[token : token + (stop - start) * length]
            vectors[start:stop] = reduction(block.unflatten(0, (stop - start, length)))
            token += len(block)
    return vectors
