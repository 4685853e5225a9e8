"""The engine for a GPU, and for mixes: a grid of probes steps as a few batched products.

Shapes: L lanes, K penalties, B examples of a minibatch, D features, H hidden units, C outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from layerprobe.core.cuda import graphed, to_device
from layerprobe.core.kernels import adam_step
from layerprobe.core.ragged import Ints
from layerprobe.probes.features import Features
from layerprobe.probes.mixing import ScalarMix
from layerprobe.probes.training import GRADES, FitSpec, Objective, Training

_STEPS_PER_GRAPH = 16
_SCORING_VALUES = 1 << 24


def _affine(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """(L, K, out, B) from inputs that the penalties share, (L, in, B), or not, (L, K, in, B)."""
    merged = (1, 2) if inputs.ndim == 3 else (0, 1)
    columns = inputs if inputs.ndim == 3 else inputs.flatten(0, 1)
    result = torch.baddbmm(bias.flatten(*merged)[..., None], weight.flatten(*merged), columns)
    return result.view(*bias.shape, -1)


def _forward(parameters: Sequence[Tensor], batch: Tensor) -> tuple[Tensor, Tensor | None]:
    """(L, B, D) or (L, K, B, D) -> logits (L, K, C, B), and any hidden layer (L, K, H, B)."""
    first = _affine(parameters[0], parameters[1], batch.mT)
    if len(parameters) == 2:
        return first, None
    hidden = first.sigmoid_()
    return _affine(parameters[2], parameters[3], hidden), hidden


def _inputs(
    parameters: Sequence[Tensor], features: Features, variants: Tensor, rows: Tensor
) -> tuple[Sequence[Tensor], Tensor, ScalarMix | None]:
    """The probes' own parameters, their features, and the mix that gave those if there is one."""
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
    """(L, K, examples) for the (L, examples) `rows` of each lane's variant."""
    logits = _logits(parameters, features, objective, variants, rows)
    return np.concatenate([objective.decode(each) for each in logits], 2)


def surprisal(
    parameters: Sequence[Tensor], features: Features, objective: Objective, variant: int, rows: Ints
) -> NDArray[np.float64]:
    """The bits that each row's class costs under one probe."""
    variants, index, gold = (
        torch.as_tensor(np.array([each]), device=features.device)
        for each in (variant, rows, objective.labels[rows])
    )
    grid, nats = [each[None, None] for each in parameters], []
    for logits in _logits(grid, features, objective, variants, index):
        own, gold = gold.tensor_split([logits.shape[3]], 1)
        nats.append(functional.cross_entropy(logits[0], own.long(), reduction="none")[0])
    return np.asarray(torch.cat(nats).cpu().double().numpy() / np.log(2))


class BatchedEngine:
    """A stepper with hand-written gradients, whose steps replay as CUDA graphs."""

    def __init__(
        self,
        features: Features,
        objective: Objective,
        lanes: Sequence[FitSpec],
        initial: Sequence[Tensor],
        training: Training,
    ) -> None:
        device = features.device
        self._features, self._objective, self._training = features, objective, training
        self._variants, self._train, self._dev, penalties = (
            torch.as_tensor(np.array(column), device=device) for column in zip(*lanes, strict=True)
        )
        self._penalties = penalties.float()
        targets = objective.labels if objective.classes else objective.distributions()
        self._targets = torch.as_tensor(targets, device=device)
        self._classes = torch.arange(objective.outputs, device=device)[:, None]
        grid = penalties.shape
        self.parameters = [each.to(device).expand(*grid, *each.shape).clone() for each in initial]
        self._means = [torch.zeros_like(each) for each in self.parameters]
        self._squares = [torch.zeros_like(each) for each in self.parameters]
        self._count = torch.zeros((), device=device)
        self._graph: Callable[[Tensor], None] | None = None

    def train_pass(self, order: Ints) -> None:
        device = self._features.device
        streaming = self._features.vectors.device != device  # a graph cannot wait for the host
        self._graph = self._graph or (self._steps if streaming else graphed(self._steps, device))
        for piece in to_device(order, device).split(_STEPS_PER_GRAPH * self._training.batch_size):
            self._graph(piece)

    def predict_dev(self) -> NDArray[Any]:
        return predict(self.parameters, self._features, self._objective, self._variants, self._dev)

    def narrow(self, lanes: Ints, penalties: Ints) -> None:
        down, across = (to_device(each, self._features.device) for each in (lanes, penalties))
        self._variants, self._train, self._dev = (
            self._variants[down],
            self._train[down],
            self._dev[down],
        )
        self._penalties = self._penalties[down][:, across]
        for state in (self.parameters, self._means, self._squares):
            state[:] = [each[down][:, across].contiguous() for each in state]
        self._graph = None

    def state(self) -> list[Tensor]:
        return [*self.parameters, *self._means, *self._squares]

    def count_from(self, steps: int) -> None:
        self._count.fill_(steps)

    def _steps(self, places: Tensor) -> None:
        rows, size = self._train[:, places], self._training.batch_size
        for batch, targets in zip(
            rows.split(size, 1), self._targets[rows].split(size, 1), strict=True
        ):
            self._update(self._gradients(batch, targets))

    def _error(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss's gradient at the logits."""
        chances, terms = logits.softmax(2), targets.shape[1]
        if self._objective.classes:
            error = chances.sub_((self._classes == targets[:, None, None]).float())
        else:  # squared error between the two distributions
            pull, terms = 2 * (chances - targets.mT[:, None]), terms * GRADES
            error = chances * (pull - (pull * chances).sum(2, keepdim=True))
        return error.div_(terms) if self._training.loss == "mean" else error

    def _gradients(self, rows: Tensor, targets: Tensor) -> list[Tensor]:
        own, batch, mix = _inputs(self.parameters, self._features, self._variants, rows)
        logits, hidden = _forward(own, batch)
        error, top = self._error(logits, targets), []
        if hidden is not None:
            top = [error @ hidden.mT, error.sum(3)]
            error = torch.ops.aten.sigmoid_backward(own[2].mT @ error, hidden)
        weight = error @ batch if mix else torch.bmm(error.flatten(1, 2), batch).view_as(own[0])
        gradients = [weight, error.sum(3), *top]
        # SentEval's penalty is the optimiser's weight decay: coupled, and on the biases too.
        for gradient, parameter in zip(gradients, own, strict=True):
            shape = (*self._penalties.shape, *[1] * (parameter.ndim - 2))
            gradient.addcmul_(parameter, self._penalties.view(shape))
        return gradients + (mix.gradients(error.mT @ own[0]) if mix else [])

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
