"""Variants, each a choice of layers with a pooling, and computing their sentence vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.lists import CommaList
from layerprobe.core.ragged import Ints
from layerprobe.pooling.layers import COMBINATIONS, LayerChoice, parse_layers
from layerprobe.pooling.parsing import NONE, Pooling, PoolingOptions, parse_poolings
from layerprobe.pooling.pooler import Pooler
from layerprobe.pooling.steps import SIF_STEP, PoolingStep, StepParameters, Transform, named_step

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_VALUES = 1 << 22
"""The number of values that a fitted step takes at once, which bounds its memory."""


class PooledLayer(NamedTuple):
    """One layer with the pooler to apply. That is None if the layer has a vector per sentence."""

    layer: str
    pooler: Pooler | None
    width: int

    @property
    def pooling(self) -> str:
        """Return the pooled array's name in a store."""
        return self.pooler.key if self.pooler else ""

    @property
    def is_sif(self) -> bool:
        """Return whether the pooler is SIF, whose last step must be fitted."""
        return self.pooler is not None and self.pooler.name == "sif"

    def width_of(self, head: int | None) -> int:
        """Return the width of one attention head's share, or for None, the whole width."""
        if head is None or self.pooler is None:
            return self.width
        return self.width // self.pooler.heads

    def columns_of(self, head: int | None) -> slice:
        """Return the columns of one attention head, or for None, all of them."""
        start = (head or 0) * self.width_of(head)
        return slice(start, start + self.width_of(head))


@dataclass(frozen=True)
class Variant:
    """One way to get a sentence vector: pool each layer, apply the steps, combine the layers."""

    choice: LayerChoice
    pooling: Pooling
    by_layer: tuple[tuple[PooledLayer, ...], ...]
    heads: tuple[int | None, ...]
    """For each of `by_layer`, the one attention head that is taken from it, or None for all."""

    @property
    def has_heads(self) -> bool:
        """Return whether it takes a single attention head from any layer."""
        return any(head is not None for head in self.heads)

    @property
    def pooled_widths(self) -> list[int]:
        """Return the width of each of its layers or heads, once pooled and before any step."""
        return [
            sum(pooled_layer.width_of(head) for pooled_layer in layer)
            for layer, head in zip(self.by_layer, self.heads, strict=True)
        ]

    @property
    def layer_widths(self) -> list[int]:
        """Return the width of each of its layers or heads after the steps."""
        narrowed = [step.width for step in self.pooling.step_chain if step.width]
        return [narrowed[-1] if narrowed else width for width in self.pooled_widths]

    @property
    def decompositions(self) -> list[tuple[int, int]]:
        """Return the input and output widths of each layer's steps that decompose a matrix."""
        found, chain = [], self.pooling.step_chain
        for width in self.pooled_widths:
            for step in chain:
                if step.decomposes:
                    found.append((width, step.width or width))
                width = step.width or width
        return found

    @property
    def pooled_layers(self) -> list[PooledLayer]:
        """Return the pooled layers that the variant is computed from, in column order."""
        return [pooled_layer for layer in self.by_layer for pooled_layer in layer]

    @property
    def fitted(self) -> bool:
        """Return whether its vectors depend on the training sentences."""
        steps = (step.fit is not None for step in self.pooling.step_chain)
        return any(steps) or any(pooled_layer.is_sif for pooled_layer in self.pooled_layers)

    @property
    def mixed(self) -> int:
        """Return the number of concatenated layers that the probe mixes, or 0 if it is no mix."""
        return len(self.by_layer) if self.choice.combination == "mix" else 0

    @property
    def width(self) -> int:
        """Return the width of the final vectors."""
        return self.layer_widths[0] if self.choice.combination == "avg" else sum(self.layer_widths)

    @property
    def raw_width(self) -> int:
        """Return the width of the vectors that `assemble` returns."""
        return sum(self.pooled_widths) if self.fitted else self.width

    def assemble(self, pooled: Mapping[PooledLayer, Tensor]) -> Tensor:
        """Combine each pooled layer's (sentences, width) vectors into (sentences, raw_width).

        These are the final vectors, unless the variant is `fitted`. Then they are only
        concatenated, and must go through `finish`.
        """
        pieces = [
            pooled[pooled_layer][:, pooled_layer.columns_of(head)]
            for layer, head in zip(self.by_layer, self.heads, strict=True)
            for pooled_layer in layer
        ]
        raw = pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)
        return raw if self.fitted else self.transform([])(raw)

    def finish(self, raw: NDArray[np.float32], training: Ints, out: NDArray[np.float32]) -> None:
        """Fit the steps on the training rows alone, and write every row's final vector to `out`.

        Args:
            raw: (sentences, raw_width) from `assemble`.
            training: (training sentences,) indices into `raw`.
            out: (sentences, width), which is overwritten.
        """
        parameters, size = self.fit(raw, training), max(1, BLOCK_VALUES // raw.shape[1])
        for start in range(0, len(raw), size):
            block = torch.from_numpy(raw[start : start + size])
            out[start : start + size] = self.final_vectors(block, parameters)

    def fit(self, raw: NDArray[np.float32], training: Ints) -> list[StepParameters]:
        """Return the parameters of each fitted step, in order. The arguments are `finish`'s."""
        size = max(1, BLOCK_VALUES // raw.shape[1])
        found: list[StepParameters] = []

        def blocks() -> Iterator[Tensor]:
            for start in range(0, len(training), size):
                yield torch.from_numpy(raw[training[start : start + size]])

        def fit_step(step: PoolingStep, earlier: Transform) -> StepParameters:
            assert step.fit is not None
            found.append(step.fit(map(earlier, blocks())))
            return found[-1]

        self._chain(fit_step)
        return found

    def final_vectors(self, raw: Tensor, parameters: Sequence[StepParameters]) -> Tensor:
        """Map (sentences, raw_width) from `assemble` to (sentences, width), as `fit` found."""
        if not self.fitted:
            return raw
        vectors = self.transform(parameters)(raw)
        if not self.pooling.poolers:  # zeros are then values, as a ReLU's may be
            return vectors
        # Rows without tokens stay zeros, or two of them would come to have a cosine of 1.
        return vectors * raw.any(1, keepdim=True)

    def transform(self, parameters: Sequence[StepParameters]) -> Transform:
        """Return the function from the concatenated pooled layers to the final vectors."""
        remaining = iter(parameters)
        return self._chain(lambda step, earlier: next(remaining))

    def _chain(
        self, parameters_of: Callable[[PoolingStep, Transform], StepParameters]
    ) -> Transform:
        """Join the steps into one transform.

        `parameters_of` is called with each fitted step, and the transform that leads up to it.
        """

        def then(earlier: Transform, step: PoolingStep) -> Transform:
            parameters = {} if step.fit is None else parameters_of(step, earlier)
            return _compose(earlier, partial(step.apply, **parameters))

        layers = []
        column = 0
        for pooled_layers, head in zip(self.by_layer, self.heads, strict=True):
            transforms = []
            for pooled_layer in pooled_layers:
                transform = _columns(column, column + pooled_layer.width_of(head))
                column += pooled_layer.width_of(head)
                transforms.append(then(transform, SIF_STEP) if pooled_layer.is_sif else transform)
            layer = _joined(transforms, COMBINATIONS["concat"])
            for step in self.pooling.step_chain:
                layer = then(layer, step)
            layers.append(layer)
        return _joined(layers, COMBINATIONS[self.choice.combination])


def _columns(start: int, stop: int) -> Transform:
    return lambda raw: raw[:, start:stop]


def _compose(first: Transform, second: Transform) -> Transform:
    return lambda raw: second(first(raw))


def _joined(transforms: Sequence[Transform], join: Callable[[list[Tensor]], Tensor]) -> Transform:
    """Return a transform that applies all of `transforms` and joins their results."""
    return (
        transforms[0]
        if len(transforms) == 1
        else lambda raw: join([transform(raw) for transform in transforms])
    )


def parse_variants(
    layers: CommaList,
    pooling: CommaList | None,
    layer_spec: LayerSpec,
    options: PoolingOptions,
    stored: Sequence[str] | None = None,
) -> list[Variant]:
    """Return a variant for each entry of `--layers` with each of `--pooling`, without duplicates.

    If `pooling` is None, the encoder's default is used. `stored` is as for `parse_layers`.
    """
    poolings = parse_poolings(layer_spec.pooling if pooling is None else pooling, options)
    choices = parse_layers(layers, layer_spec, stored)
    variants = (
        make_variant(choice, parsed, layer_spec) for choice in choices for parsed in poolings
    )
    return list(dict.fromkeys(variants))


def make_variant(choice: LayerChoice, pooling: Pooling, layer_spec: LayerSpec) -> Variant:
    """Build one variant, or raise if the pooling or the combination does not suit the layers."""
    by_layer: list[tuple[PooledLayer, ...]] = []
    layers, heads = zip(*map(layer_spec.locate, choice.layers), strict=True)
    for layer in layers:
        width, poolers = layer_spec.widths[layer], pooling.poolers
        if count := layer_spec.head_count(layer):
            poolers = tuple(pooler.by_head(count) for pooler in poolers)
        if layer_spec.axis(layer) == SENTENCE:
            by_layer.append((PooledLayer(layer, None, width),))
        elif poolers:
            by_layer.append(
                tuple(PooledLayer(layer, pooler, pooler.width(width)) for pooler in poolers)
            )
        else:
            raise LayerprobeError(
                f"Layer {layer} has a vector for each token, so pooling '{NONE}' does not suit "
                "it. Name a pooling such as mean; layers such as output will go without it."
            )
    if all(layer_spec.axis(layer) == SENTENCE for layer in choice.layers):
        pooling = replace(pooling, poolers=())
    variant = Variant(choice, pooling, tuple(by_layer), heads)
    _check_step_widths(variant)
    widths = dict(zip(choice.layers, variant.layer_widths, strict=True))
    if choice.combination != "concat" and len(set(widths.values())) > 1:
        if variant.has_heads:  # there may be hundreds, so name one of each width
            by_width = {width: layer for layer, width in widths.items()}
            widths = {layer: width for width, layer in by_width.items()}
        sizes = ", ".join(f"{layer} is {width} wide" for layer, width in widths.items())
        raise LayerprobeError(f"Cannot average '{choice.label}': {sizes}. Use concat: instead.")
    return variant


def _check_step_widths(variant: Variant) -> None:
    """Raise if a step such as `/dim128` asks for more dimensions than it is given."""
    width, layer = min(zip(variant.pooled_widths, variant.choice.layers, strict=True))
    for name in variant.pooling.steps:
        step = named_step(name)
        if step and step.width and step.width > width:
            raise LayerprobeError(
                f"In {variant.pooling.label}, /{name} asks for {step.width} dimensions, but the "
                f"vectors of layer {layer} have only {width} at that step. Use /dim{width} or "
                "fewer, or leave the step out."
            )
        if step and step.width:
            width = step.width
