"""Plain training, one probe at a time, for the optimisers and dropout that the engines lack."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.ragged import Ints
from layerprobe.probes.batched import predict
from layerprobe.probes.features import Features
from layerprobe.probes.training import FitSpec, Objective, Training

_OPTIMIZERS = {
    name.lower(): getattr(torch.optim, name)
    for name in ("Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "RMSprop", "Rprop", "SGD")
}


def parse_optimizer(text: str) -> tuple[Any, dict[str, float]]:
    """The class and the arguments that a string such as 'sgd,lr=0.1' names."""
    name, *pairs = text.split(",")
    check_choice("optimiser", name, _OPTIMIZERS)
    try:
        arguments = {key: float(value) for key, value in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise LayerprobeError(f"Cannot read optimiser '{text}'. Write it like sgd,lr=0.1") from None
    for key in arguments:
        check_choice(
            f"{name} argument", key, list(inspect.signature(_OPTIMIZERS[name]).parameters)[1:]
        )
    if name == "sgd" and "lr" not in arguments:
        raise LayerprobeError("sgd needs a learning rate. Write it like sgd,lr=0.1")
    return _OPTIMIZERS[name], arguments


class AutogradEngine:
    """A stepper for one lane with one penalty. `generator` draws the dropout masks."""

    def __init__(
        self,
        features: Features,
        objective: Objective,
        lane: FitSpec,
        initial: Sequence[Tensor],
        training: Training,
        generator: torch.Generator,
    ) -> None:
        self._features, self._objective, self._lane = features, objective, lane
        self._training, self._generator = training, generator
        self._leaves = [each.to(features.device, copy=True).requires_grad_() for each in initial]
        self.parameters = [each.detach()[None, None] for each in self._leaves]
        kind, arguments = parse_optimizer(training.optimizer)
        self._optimizer = kind(self._leaves, **arguments)
        self._optimizer.param_groups[0]["weight_decay"] = lane.penalties[0]

    @torch.enable_grad()
    def train_pass(self, order: Ints) -> None:
        size, kept = self._training.batch_size, 1 - self._training.dropout
        for start in range(0, len(order), size):
            rows = self._lane.train[order[start : start + size]]
            values = functional.linear(
                self._features.of(self._lane.variant, rows), *self._leaves[:2]
            )
            if self._training.hidden:
                mask = torch.empty(values.shape).bernoulli_(kept, generator=self._generator) / kept
                values = (values * mask.to(values.device)).sigmoid()
                values = functional.linear(values, *self._leaves[2:])
            labels = torch.as_tensor(self._objective.labels[rows], device=values.device)
            self._optimizer.zero_grad()
            functional.cross_entropy(values, labels, reduction=self._training.loss).backward()
            self._optimizer.step()

    def predict_dev(self) -> NDArray[Any]:
        variants, rows = (
            torch.as_tensor(np.array([each]), device=self._features.device)
            for each in (self._lane.variant, self._lane.dev)
        )
        return predict(self.parameters, self._features, self._objective, variants, rows)

    def narrow(self, lanes: Ints, penalties: Ints) -> None:
        """A grid of one has nothing to drop."""
