"""A variant is one way to get a sentence vector: a choice of layers, and a pooling."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lists import CommaList
from layerprobe.core.ragged import Ints
from layerprobe.pooling.language import NONE, Pooling, PoolingOptions, parse_poolings
from layerprobe.pooling.layers import COMBINATIONS, LayerChoice, parse_layers
from layerprobe.pooling.pooler import Pooler
from layerprobe.pooling.steps import STEPS, Transform, component_remover

_BLOCK_VALUES = 1 << 22


class PooledLayer(NamedTuple):
    """One layer under one pooler, or under none if it has one vector per sentence already."""

    layer: str
    pooler: Pooler | None
    width: int

    @property
    def pooling(self) -> str:
        """The pooled array's name in a store."""
        return self.pooler.key if self.pooler else ""

    @property
    def is_sif(self) -> bool:
        return self.pooler is not None and self.pooler.name == "sif"


@dataclass(frozen=True)
class Variant:
    """Each layer is pooled and goes through the steps. Then the layers are combined."""

    choice: LayerChoice
    pooling: Pooling
    by_layer: tuple[tuple[PooledLayer, ...], ...]

    @property
    def ingredients(self) -> list[PooledLayer]:
        return [ingredient for layer in self.by_layer for ingredient in layer]

    @property
    def fitted(self) -> bool:
        """Whether its vectors depend on the training sentences."""
        steps = (STEPS[step].fitted for step in self.pooling.steps)
        return any(steps) or any(ingredient.is_sif for ingredient in self.ingredients)

    @property
    def mixed(self) -> int:
        """How many layers lie side by side in its vectors, for the probe to mix; 0 if no mix."""
        return len(self.by_layer) if self.choice.combination == "mix" else 0

    @property
    def width(self) -> int:
        """The length of its vectors."""
        layers = self.by_layer[: 1 if self.choice.combination == "avg" else None]
        return sum(ingredient.width for layer in layers for ingredient in layer)

    @property
    def raw_width(self) -> int:
        """The length of what `assemble` gives."""
        return sum(each.width for each in self.ingredients) if self.fitted else self.width

    def assemble(self, pooled: Mapping[PooledLayer, Tensor]) -> Tensor:
        """Its vectors; or if it is `fitted`, its ingredients side by side, for `finish`."""
        pieces = [pooled[ingredient] for ingredient in self.ingredients]
        raw = pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
        return raw if self.fitted else self._fit(lambda: ())(raw)

    def finish(self, raw: NDArray[np.float32], training: Ints, out: NDArray[np.float32]) -> None:
        """Fit on the rows `training` of `raw` alone, and write every row's vector to `out`."""
        size = max(1, _BLOCK_VALUES // raw.shape[1])

        def blocks() -> Iterator[Tensor]:
            for start in range(0, len(training), size):
                yield torch.from_numpy(raw[training[start : start + size]])

        transform = self._fit(blocks)
        for start in range(0, len(raw), size):
            block = torch.from_numpy(raw[start : start + size])
            # Rows without tokens stay zeros, or two of them would come to have a cosine of 1.
            out[start : start + size] = transform(block) * block.any(1, keepdim=True)

    def _fit(self, blocks: Callable[[], Iterable[Tensor]]) -> Transform:
        layers, column = [], 0
        for ingredients in self.by_layer:
            parts = []
            for ingredient in ingredients:
                part = _columns(column, column + ingredient.width)
                column += ingredient.width
                if ingredient.is_sif:
                    part = _then(part, component_remover(map(part, blocks())))
                parts.append(part)
            layer = _joined(parts, COMBINATIONS["concat"])
            for step in self.pooling.steps:
                layer = _then(layer, STEPS[step].make(map(layer, blocks())))
            layers.append(layer)
        return _joined(layers, COMBINATIONS[self.choice.combination])


def _columns(start: int, stop: int) -> Transform:
    return lambda raw: raw[:, start:stop]


def _then(first: Transform, second: Transform) -> Transform:
    return lambda raw: second(first(raw))


def _joined(parts: Sequence[Transform], join: Callable[[list[Tensor]], Tensor]) -> Transform:
    return parts[0] if len(parts) == 1 else lambda raw: join([part(raw) for part in parts])


def parse_variants(
    layers: CommaList,
    pooling: CommaList | None,
    layer_spec: LayerSpec,
    options: PoolingOptions,
    stored: Sequence[str] | None = None,
) -> list[Variant]:
    """Every choice of layers with every pooling, by default the encoder's own."""
    poolings = parse_poolings(layer_spec.pooling if pooling is None else pooling, options)
    choices = parse_layers(layers, layer_spec, stored)
    return list(dict.fromkeys(_variant(c, each, layer_spec) for c in choices for each in poolings))


def _variant(choice: LayerChoice, pooling: Pooling, layer_spec: LayerSpec) -> Variant:
    by_layer: list[tuple[PooledLayer, ...]] = []
    for layer in choice.layers:
        width = layer_spec.widths[layer]
        if layer_spec.axis(layer) == SENTENCE:
            by_layer.append((PooledLayer(layer, None, width),))
        elif pooling.poolers:
            by_layer.append(tuple(PooledLayer(layer, p, p.width(width)) for p in pooling.poolers))
        else:
            raise LayerprobeError(
                f"Layer {layer} has a vector for each token, so pooling '{NONE}' does not suit "
                "it. Name a pooling such as mean; layers such as output will go without it."
            )
    if all(layer_spec.axis(layer) == SENTENCE for layer in choice.layers):
        pooling = replace(pooling, poolers=())
    widths = {each[0].layer: sum(part.width for part in each) for each in by_layer}
    if choice.combination != "concat" and len(set(widths.values())) > 1:
        sizes = ", ".join(f"{layer} is {width} wide" for layer, width in widths.items())
        raise LayerprobeError(f"Cannot average '{choice.label}': {sizes}. Use concat: instead.")
    return Variant(choice, pooling, tuple(by_layer))
