"""A variant is one way to get a sentence vector: a choice of layers, and a pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerprobe.core.lists import CommaList
from layerprobe.pooling.layers import COMBINATIONS, LayerChoice, parse_layers
from layerprobe.pooling.poolings import parse_poolings


@dataclass(frozen=True)
class Variant:
    """Each layer is pooled, then the layers are combined."""

    choice: LayerChoice
    poolings: tuple[str, ...]

    @property
    def pooling(self) -> str:
        """The pooling's name in results."""
        return "+".join(self.poolings)

    @property
    def ingredients(self) -> list[tuple[str, str]]:
        """The (layer, single pooling) pairs that it is made of."""
        return [(layer, name) for layer in self.choice.layers for name in self.poolings]

    def width(self, widths: Mapping[str, int]) -> int:
        """The length of its vectors."""
        layers = self.choice.layers[: 1 if self.choice.combination == "avg" else None]
        return len(self.poolings) * sum(widths[layer] for layer in layers)

    def assemble(self, pooled: Mapping[tuple[str, str], Tensor]) -> Tensor:
        """(sentences, width) from the vectors of its ingredients."""
        if len(self.ingredients) == 1:
            return pooled[self.ingredients[0]]
        per_layer = [
            torch.cat([pooled[layer, name] for name in self.poolings], 1)
            for layer in self.choice.layers
        ]
        return COMBINATIONS[self.choice.combination](per_layer)


def parse_variants(
    layers: CommaList,
    pooling: CommaList,
    widths: Mapping[str, int],
    stored: Sequence[str] | None = None,
) -> list[Variant]:
    """Every choice of layers with every pooling."""
    poolings = parse_poolings(pooling)
    choices = parse_layers(layers, widths, stored)
    return [Variant(choice, names) for choice in choices for names in poolings]
