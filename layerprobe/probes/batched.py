"""Trains many probes at once as batched matrix products: the engine for GPUs and layer mixes.

Shapes: L fit specs, K penalties, B examples of a minibatch, D features, H hidden units, C outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.cuda import as_cuda_graph, to_device
from layerprobe.core.kernels import adam_step
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import GRADES, FitSpec, Objective, Training
from layerprobe.probes.mixing import ScalarMix

if TYPE_CHECKING:
    from torch import Tensor

_STEPS_PER_GRAPH = 16
_SCORING_VALUES = 1 << 24


def _affine(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """Return (L, K, out, B) from inputs that penalties share, (L, in, B), or not, (L, K, in, B)."""
    merged = (1, 2) if inputs.ndim == 3 else (0, 1)
    columns = inputs if inputs.ndim == 3 else inputs.flatten(0, 1)
    result = torch.baddbmm(bias.flatten(*merged)[..., None], weight.flatten(*merged), columns)
    return result.view(*bias.shape, -1)


def _forward(parameters: Sequence[Tensor], batch: Tensor) -> tuple[Tensor, Tensor | None]:
    """Map (L, B, D) or (L, K, B, D) to logits (L, K, C, B) and any hidden layer (L, K, H, B)."""
    first = _affine(parameters[0], parameters[1], batch.mT)
    if len(parameters) == 2:
        return first, None
    hidden = first.sigmoid_()
    return _affine(parameters[2], parameters[3], hidden), hidden


def _inputs(
    parameters: Sequence[Tensor], features: Features, variants: Tensor, rows: Tensor
) -> tuple[Sequence[Tensor], Tensor, ScalarMix | None]:
    """Return the parameters without the mix's, the features, and any mix that gave those."""
    if not features.mixed:
        return parameters, features.take(variants, rows), None
    mix = ScalarMix(parameters, features, variants, rows)
    return parameters[:-2], mix.features, mix


def _logits(
    parameters: Sequence[Tensor],
    features: Features,
    objective: Objective,
    variants: Tensor,
    rows: Tensor,
) -> Iterator[Tensor]:
    """Yield the (L, K, C, examples) logits of (L, examples) `rows`, in pieces of bounded size."""
    taken = len(variants) * features.width * (features.mixed or 1)
    per_row = max(parameters[1].numel(), objective.outputs * parameters[1][..., 0].numel(), taken)
    for piece in rows.split(max(1, _SCORING_VALUES // per_row), 1):
        yield _forward(*_inputs(parameters, features, variants, piece)[:2])[0]


def predict(
    parameters: Sequence[Tensor],
    features: Features,
    objective: Objective,
    variants: Tensor,
    rows: Tensor,
) -> NDArray[Any]:
    """Return (L, K, examples) predictions for the (L, examples) `rows` of the (L,) `variants`."""
    logits = _logits(parameters, features, objective, variants, rows)
    return np.concatenate([objective.decode(piece) for piece in logits], 2)


def scores_of(
    parameters: Sequence[Tensor], features: Features, objective: Objective, variant: int, rows: Ints
) -> NDArray[Any]:
    """Return one probe's (examples, classes) logits, or its (examples,) expected grades."""
    variants = torch.tensor([variant], device=features.device)
    index = torch.as_tensor(np.array([rows]), device=features.device)
    grid = [parameter[None, None] for parameter in parameters]
    if not objective.classes:
        return np.asarray(predict(grid, features, objective, variants, index)[0, 0])
    pieces = _logits(grid, features, objective, variants, index)
    return np.concatenate([logits[0, 0].T.cpu().numpy() for logits in pieces])


class BatchedEngine:
    """An `Engine` with hand-written gradients, whose steps replay as CUDA graphs."""

    def __init__(
        self,
        features: Features,
        objective: Objective,
        specs: Sequence[FitSpec],
        initial: Sequence[Tensor],
        training: Training,
    ) -> None:
        device = features.device
        self._features, self._objective, self._training = features, objective, training
        self._variants, self._train, self._dev, penalties = (
            torch.as_tensor(np.array(column), device=device) for column in zip(*specs, strict=True)
        )
        self._penalties = penalties.float()
        targets = objective.labels if objective.classes else objective.distributions()
        self._targets = torch.as_tensor(targets, device=device)
        self._classes = torch.arange(objective.outputs, device=device)[:, None]
        grid = penalties.shape
        self.parameters = [
            tensor.to(device).expand(*grid, *tensor.shape).clone() for tensor in initial
        ]
        self._means = [torch.zeros_like(tensor) for tensor in self.parameters]
        self._squares = [torch.zeros_like(tensor) for tensor in self.parameters]
        self._count = torch.zeros((), device=device)
        self._graph: Callable[[Tensor], None] | None = None

    def train_pass(self, order: Ints) -> None:
        device = self._features.device
        streaming = self._features.vectors.device != device  # a graph cannot wait for the host
        self._graph = self._graph or (
            self._steps if streaming else as_cuda_graph(self._steps, device)
        )
        for piece in to_device(order, device).split(_STEPS_PER_GRAPH * self._training.batch_size):
            self._graph(piece)

    def predict_dev(self) -> NDArray[Any]:
        return predict(self.parameters, self._features, self._objective, self._variants, self._dev)

    def narrow(self, specs: Ints, penalties: Ints) -> None:
        down = to_device(specs, self._features.device)
        across = to_device(penalties, self._features.device)
        self._variants = self._variants[down]
        self._train = self._train[down]
        self._dev = self._dev[down]
        self._penalties = self._penalties[down][:, across]
        for state in (self.parameters, self._means, self._squares):
            state[:] = [tensor[down][:, across].contiguous() for tensor in state]
        self._graph = None

    def state(self) -> list[Tensor]:
        return [*self.parameters, *self._means, *self._squares]

    def load_state(self, state: Sequence[Tensor]) -> None:
        for live, saved in zip(self.state(), state, strict=True):
            live.copy_(saved)

    def count_from(self, steps: int) -> None:
        self._count.fill_(steps)

    def _steps(self, positions: Tensor) -> None:
        rows, size = self._train[:, positions], self._training.batch_size
        for batch, targets in zip(
            rows.split(size, 1), self._targets[rows].split(size, 1), strict=True
        ):
            self._update(self._gradients(batch, targets))

    def _error(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the loss's gradient at the (L, K, C, B) logits."""
        probabilities = logits.softmax(2)
        terms = targets.shape[1]
        if self._objective.classes:
            error = probabilities.sub_((self._classes == targets[:, None, None]).float())
        else:  # squared error between the two distributions
            terms *= GRADES
            pull = 2 * (probabilities - targets.mT[:, None])
            error = probabilities * (pull - (pull * probabilities).sum(2, keepdim=True))
        return error.div_(terms) if self._training.loss == "mean" else error

    def _gradients(self, rows: Tensor, targets: Tensor) -> list[Tensor]:
        layers, batch, mix = _inputs(self.parameters, self._features, self._variants, rows)
        logits, hidden = _forward(layers, batch)
        error = self._error(logits, targets)
        top = []
        if hidden is not None:
            top = [error @ hidden.mT, error.sum(3)]
            error = torch.ops.aten.sigmoid_backward(layers[2].mT @ error, hidden)
        weight = error @ batch if mix else torch.bmm(error.flatten(1, 2), batch).view_as(layers[0])
        gradients = [weight, error.sum(3), *top]
        # SentEval's penalty is the optimiser's weight decay: coupled, and on the biases too.
        for gradient, parameter in zip(gradients, layers, strict=True):
            shape = (*self._penalties.shape, *[1] * (parameter.ndim - 2))
            gradient.addcmul_(parameter, self._penalties.view(shape))
        if mix:
            gradients += mix.gradients(error.mT @ layers[0])
        return gradients

    def _update(self, gradients: list[Tensor]) -> None:
        if self._training.optimizer == "adam":
            self._count += 1
            adam_step(self.parameters, gradients, self._means, self._squares, self._count)
            return
        for gradient, parameter, square in zip(
            gradients, self.parameters, self._squares, strict=True
        ):
            square.mul_(0.99).addcmul_(gradient, gradient, value=1 - 0.99)
            parameter.addcdiv_(gradient, square.sqrt().add_(1e-8), value=-1e-2)
