"""Defines `ProbeWeights`, which describes any of our probes by a few tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from layerprobe.core.lazy import torch
from layerprobe.probes.features import pair_features

if TYPE_CHECKING:
    from torch import Tensor


class ProbeWeights(NamedTuple):
    """All that a trained probe computes, for vectors as they come: any scaling is folded in.

    A linear probe has only `weight` and `bias`, with an output for each class, or one for a number.
    """

    weight: Tensor
    """(outputs, features), or (outputs, hidden units) after a hidden layer."""
    bias: Tensor
    """(outputs,)"""
    hidden_weight: Tensor | None = None
    """(hidden units, features) of a layer of sigmoid units."""
    hidden_bias: Tensor | None = None
    mix: Tensor | None = None
    """(layers,) the factor of each of the layers that stand side by side in a vector."""
    grades: Tensor | None = None
    """(outputs,) numbers. The probe predicts their mean under the softmax of its outputs."""

    def tensors(self) -> dict[str, Tensor]:
        """Return the fields that it has, by name."""
        return {name: tensor for name, tensor in self._asdict().items() if tensor is not None}

    def rescaled(self, offset: float, scale: float) -> ProbeWeights:
        """Return a regressor that predicts `offset + scale * this one's number`."""
        if self.grades is not None:
            return self._replace(grades=offset + scale * self.grades)
        return self._replace(weight=scale * self.weight, bias=offset + scale * self.bias)

    def features(self, vectors: Tensor, pairs: str) -> Tensor:
        """Map (examples, sides, width) vectors to (examples, features), through any mix."""
        if self.mix is not None:
            vectors = self.mix.to(vectors) @ vectors.unflatten(2, (len(self.mix), -1))
        return pair_features(vectors.flatten(1), pairs)

    def scores(self, features: Tensor) -> Tensor:
        """Map (examples, features) to (examples, classes) scores, or to (examples, 1) numbers."""
        values = features.double()  # a feature's mean may be far larger than its spread
        if self.hidden_weight is not None and self.hidden_bias is not None:
            values = torch.sigmoid(values @ self.hidden_weight.double().T + self.hidden_bias)
        values = values @ self.weight.double().T + self.bias
        if self.grades is not None:
            return values.softmax(1) @ self.grades.double()[:, None]
        return values
