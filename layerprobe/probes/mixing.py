"""Computes ELMo's learned mix of layers, gamma * sum(softmax(w)[m] * layer[m]), and its gradient.

Shapes: L fit specs, K penalties, M layers, B examples, D features.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.probes.features import Features, pair_features

if TYPE_CHECKING:
    from torch import Tensor


def initial_mix(layers: int) -> list[Tensor]:
    """Return w (M,) and gamma (1,) for the plain average. They follow a probe's own parameters."""
    return [torch.zeros(layers), torch.ones(1)]


def learned_mix(parameters: Sequence[Tensor]) -> NDArray[np.float64]:
    """Return one probe's M weights, which sum to 1, and then its gamma."""
    return torch.cat([parameters[-2].softmax(0), parameters[-1]]).cpu().double().numpy()


class ScalarMix:
    """One minibatch's features under each probe's own mix."""

    def __init__(
        self, parameters: Sequence[Tensor], features: Features, variants: Tensor, rows: Tensor
    ) -> None:
        self._shares = parameters[-2].softmax(2)
        self._gamma = parameters[-1]
        self._pairs = features.pairs
        taken = features.vectors_of(variants, rows).unflatten(
            2, (features.sides, features.mixed, -1)
        )
        self._layers = taken.movedim(3, 1).flatten(2)  # (L, M, B * sides * width)
        mixed = torch.bmm(self._shares * self._gamma, self._layers)
        self._mixed = mixed.unflatten(2, (rows.shape[1], -1))
        self.features = pair_features(self._mixed, self._pairs)
        """(L, K, B, D)"""

    def gradients(self, slope: Tensor) -> list[Tensor]:
        """Return the gradients of w (L, K, M) and gamma (L, K, 1), from that at `features`."""
        if self._pairs:
            u, v = self._mixed.chunk(2, 3)
            if self._pairs == "symmetric":
                distance, product = slope.chunk(2, 3)
            else:
                product, distance = slope.chunk(4, 3)[2:]
            distance = distance * (u - v).sign()
            paired = torch.cat([product * v + distance, product * u - distance], 3)
            slope = paired if self._pairs == "symmetric" else paired + slope.chunk(2, 3)[0]
        by_layer = torch.bmm(slope.flatten(2), self._layers.mT)
        by_gamma = (self._shares * by_layer).sum(2, keepdim=True)
        return [self._gamma * self._shares * (by_layer - by_gamma), by_gamma]
