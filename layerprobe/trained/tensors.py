"""Holds a trained probe's tensors, and computes its scores from pooled vectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.probes.weights import ProbeWeights
from layerprobe.trained.outputs import Scores
from layerprobe.trained.steps import as_saved, step_arrays, steps_from_arrays

if TYPE_CHECKING:
    from torch import Tensor


class ProbeTensors(NamedTuple):
    """The probe's own weights, and the parameters of each fitted step of its pooling."""

    weights: ProbeWeights
    steps: list[StepParameters]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return them under the names that files give them: 'probe.bias', 'step.0.mean'."""
        own = {f"probe.{name}": as_saved(tensor) for name, tensor in self.weights.tensors().items()}
        return own | step_arrays(self.steps)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> ProbeTensors:
        """Undo `arrays`."""
        own = {
            name.removeprefix("probe."): torch.tensor(array)
            for name, array in arrays.items()
            if name.startswith("probe.")
        }
        return cls(ProbeWeights(**own), steps_from_arrays(arrays))

    def scores(self, raw: Tensor, variant: Variant, pairs: str) -> Scores:
        """Score (examples * sides, raw_width) vectors from `Variant.assemble`."""
        vectors = variant.final_vectors(raw, self.steps).unflatten(0, (-1, 2 if pairs else 1))
        return self.weights.scores(self.weights.features(vectors, pairs)).numpy()

    def why_not_linear(self, variant: Variant, pairs: str) -> str:
        """Return why `linear_map` does not exist, or an empty string if it does."""
        if self.weights.hidden_weight is not None:
            return "it has a hidden layer"
        if self.weights.grades is not None:
            return "it predicts the mean of a softmax over five grades"
        if pairs and (variant.fitted or variant.mixed):
            return "it fits its pooling, or mixes layers, before it makes the features of a pair"
        if variant.fitted and not all(step.is_affine for step in variant.pooling.step_chain):
            return f"its pooling, {variant.pooling.label}, is fitted and is not linear"
        return ""

    def linear_map(self, variant: Variant) -> tuple[Scores, Scores]:
        """Return the (outputs, features) weight and (outputs,) bias, with all else folded in."""
        weight, bias = self.weights.weight.double(), self.weights.bias.double()
        if variant.fitted or variant.mixed:
            # The slope and the value at zero of an affine function, with a row for each output.
            with torch.inference_mode(False), torch.enable_grad():
                raw = torch.zeros(len(bias), variant.raw_width, dtype=bias.dtype).requires_grad_()
                vectors = variant.transform(self.steps)(raw) if variant.fitted else raw
                values = (self.weights.features(vectors[:, None], "") * weight.clone()).sum(1)
                (weight,) = torch.autograd.grad(values.sum(), raw)
            bias = bias + values.detach()
        return weight.numpy().copy(), bias.numpy().copy()
