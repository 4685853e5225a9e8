"""Trains one probe at a time with torch's autograd: the engine for any loss or optimiser."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.batched import predict
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.mixing import ScalarMix

if TYPE_CHECKING:
    from torch import Tensor

_OPTIMIZERS = {
    name.lower(): name
    for name in ("Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "RMSprop", "Rprop", "SGD")
}


def parse_optimizer(text: str) -> tuple[Any, dict[str, float]]:
    """Return the optimiser class and the arguments that a string such as 'sgd,lr=0.1' names."""
    name, *pairs = text.split(",")
    check_choice("optimiser", name, _OPTIMIZERS)
    try:
        arguments = {key: float(value) for key, value in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise LayerprobeError(f"Cannot read optimiser '{text}'. Write it like sgd,lr=0.1") from None
    optimizer = getattr(torch.optim, _OPTIMIZERS[name])
    for key in arguments:
        check_choice(f"{name} argument", key, list(inspect.signature(optimizer).parameters)[1:])
    if name == "sgd" and "lr" not in arguments:
        raise LayerprobeError("sgd needs a learning rate. Write it like sgd,lr=0.1")
    return optimizer, arguments


class AutogradEngine:
    """An `Engine` for one fit spec with one penalty. `generator` draws the dropout masks."""

    def __init__(
        self,
        features: Features,
        objective: Objective,
        spec: FitSpec,
        initial: Sequence[Tensor],
        training: Training,
        generator: torch.Generator,
    ) -> None:
        self._features = features
        self._objective = objective
        self._spec = spec
        self._training = training
        self._generator = generator
        self._variants = torch.tensor([spec.variant], device=features.device)
        self._distributions = None if objective.classes else objective.distributions()
        self._leaves = [start.to(features.device, copy=True).requires_grad_() for start in initial]
        self.parameters = [leaf.detach()[None, None] for leaf in self._leaves]
        self._layers = self._leaves[: 4 if training.hidden else 2]
        optimizer_class, arguments = parse_optimizer(training.optimizer)
        self._optimizer = optimizer_class(self._layers, **arguments)
        self._optimizer.param_groups[0]["weight_decay"] = spec.penalties[0]
        if features.mixed:  # the mix's weights are not penalised
            self._optimizer.add_param_group({"params": self._leaves[-2:], "weight_decay": 0})

    def train_pass(self, order: Ints) -> None:
        size = self._training.batch_size
        for start in range(0, len(order), size):
            rows = self._spec.train[order[start : start + size]]
            self._optimizer.zero_grad()
            with torch.enable_grad():
                self._loss(self._logits(rows), rows).backward()
            self._optimizer.step()

    def predict_dev(self) -> NDArray[Any]:
        rows = torch.as_tensor(np.array([self._spec.dev]), device=self._features.device)
        return predict(self.parameters, self._features, self._objective, self._variants, rows)

    def narrow(self, specs: Ints, penalties: Ints) -> None:
        """Do nothing, since a grid of one has nothing to drop."""

    def _logits(self, rows: Ints) -> Tensor:
        """Return (examples, outputs) for a minibatch, with dropout."""
        if self._features.mixed:
            grid = [leaf[None, None] for leaf in self._leaves]
            index = torch.as_tensor(rows, device=self._features.device)[None]
            inputs = ScalarMix(grid, self._features, self._variants, index).features[0, 0]
        else:
            inputs = self._features.of(self._spec.variant, rows)
        values = torch.nn.functional.linear(inputs, *self._layers[:2])
        if not self._training.hidden:
            return values
        kept = 1 - self._training.dropout
        mask = torch.empty(values.shape).bernoulli_(kept, generator=self._generator) / kept
        return torch.nn.functional.linear(
            (values * mask.to(values.device)).sigmoid(), *self._layers[2:]
        )

    def _loss(self, logits: Tensor, rows: Ints) -> Tensor:
        reduction = self._training.loss
        labels = torch.as_tensor(self._objective.labels[rows], device=logits.device)
        if self._objective.loss is not None:
            losses = self._objective.loss(logits, labels)
            return losses.mean() if reduction == "mean" else losses.sum()
        if self._distributions is None:
            return torch.nn.functional.cross_entropy(logits, labels, reduction=reduction)
        targets = torch.as_tensor(self._distributions[rows], device=logits.device)
        return torch.nn.functional.mse_loss(logits.softmax(1), targets, reduction=reduction)
