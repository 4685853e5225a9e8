"""The registry of built-in poolings, which map (sentences, length, width) to one row each."""

from __future__ import annotations

from typing import TYPE_CHECKING

from layerprobe.core.lazy import torch
from layerprobe.core.reductions import Reduction, power_means

if TYPE_CHECKING:
    from torch import Tensor


def _mean(tokens: Tensor) -> Tensor:
    return tokens.mean(1, dtype=torch.float32)


def _weighted_mean(tokens: Tensor) -> Tensor:
    """Average with weight i for token i, from 1: in a causal model, later tokens have seen more."""
    length = tokens.shape[1]
    positions = torch.arange(1, length + 1, dtype=torch.float32, device=tokens.device)
    return (tokens * positions[:, None]).sum(1) / (length * (length + 1) / 2)


POOLINGS: dict[str, Reduction] = {
    "mean": _mean,
    "max": lambda tokens: tokens.amax(1),
    "min": lambda tokens: tokens.amin(1),
    "first": lambda tokens: tokens[:, 0],
    "last": lambda tokens: tokens[:, -1],
    "weighted-mean": _weighted_mean,
    "pmean": power_means,
    "sif": _mean,  # of tokens that `Pooler` has weighted
}

WIDTH_MULTIPLES = {
    **dict.fromkeys(["mean", "max", "min", "first", "last", "weighted-mean", "sif"], 1),
    "pmean": 4,
}
"""A pooling's width over a token's. One that is not listed is measured, which imports torch."""
