"""Trains probes with the Numba functions of `steps.py`: the engine for CPUs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.ragged import Ints
from layerprobe.probes import steps
from layerprobe.probes.features import PIECES, Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training


class CompiledEngine:
    """An `Engine` for one fit spec. Its probes stay in the cache of the one core that it uses."""

    def __init__(
        self,
        features: Features,
        objective: Objective,
        specs: Sequence[FitSpec],
        initial: Sequence[Tensor],
        training: Training,
    ) -> None:
        (self._spec,) = specs
        self._training, self._grades = training, objective.classes is None
        self._data = (
            features.vectors[self._spec.variant].numpy(),
            PIECES[features.pairs],
            objective.labels.astype(np.int64),
            objective.distributions() if self._grades else np.empty((0, 0), np.float32),
        )
        self._penalties = np.array(self._spec.penalties, np.float32)
        self._layers, self._step = len(initial), 0
        absent = [torch.empty(0, 0), torch.empty(0)]
        # For each parameter: (value, gradient, mean, square) x penalties x its own shape.
        self._state = []
        for start in [*initial, *absent][:4]:
            state = np.zeros((4, len(self._penalties), *start.shape), np.float32)
            state[0] = start.numpy()
            self._state.append(state)
        self._make_views()

    def _make_views(self) -> None:
        self._model: Any = tuple(state[0] for state in self._state)
        self._gradients: Any = tuple(state[1] for state in self._state)
        self._flat: Any = tuple(
            tuple(state.reshape(4, len(self._penalties), state[0, 0].size)) for state in self._state
        )
        self.parameters = [torch.from_numpy(array[None]) for array in self._model[: self._layers]]

    def train_pass(self, order: Ints) -> None:
        training = self._training
        self._step = steps.train_pass(
            self._model,
            self._gradients,
            self._flat,
            self._penalties,
            self._data,
            self._spec.train[order],
            training.batch_size,
            training.loss == "mean",
            training.optimizer == "adam",
            self._step,
        )

    def predict_dev(self) -> NDArray[Any]:
        dev = np.ascontiguousarray(self._spec.dev)
        found = steps.predict(self._model, *self._data[:2], dev, self._grades)[None]
        return found if self._grades else found.astype(np.int64)

    def state(self) -> list[Tensor]:
        used = self._state[: self._layers]
        saved = 0, 2, 3  # the value, mean and square, but not the gradient
        return [torch.from_numpy(state[index][None]) for index in saved for state in used]

    def count_from(self, steps: int) -> None:
        self._step = steps

    def narrow(self, specs: Ints, penalties: Ints) -> None:
        self._penalties = self._penalties[penalties]
        self._state = [np.ascontiguousarray(state[:, penalties]) for state in self._state]
        self._make_views()
