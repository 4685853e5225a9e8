"""Trains probes with the Numba functions of `steps.py`: the engine for CPUs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.ragged import Ints
from layerprobe.probes import steps
from layerprobe.probes.features import PIECES, Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.simd import LANES
from layerprobe.probes.steps import BLOCK_ROWS, PANELS_AT_ONCE, round_up

Float32s = NDArray[np.float32]


class CompiledEngine:
    """An `Engine` for one fit spec, which runs on one core.

    It holds its probes in the padded layout of `steps.Model`, which depends on the processor.
    What it takes and returns has the plain shapes, so checkpoints do not.
    """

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
        self._data = steps.Data(
            np.ascontiguousarray(features.vectors[self._spec.variant].numpy(), np.float32),
            PIECES[features.pairs],
            np.ascontiguousarray(objective.labels, np.int64),
            objective.distributions() if self._grades else np.empty((0, 0), np.float32),
        )
        self._shapes, self._step = [tuple(tensor.shape) for tensor in initial], 0
        self._allocate(np.array(self._spec.penalties, np.float32))
        grid = 1, len(self._spec.penalties)
        self._write("value", [tensor.expand(*grid, *tensor.shape) for tensor in initial])
        # Any compiling happens now: it runs Python code, which must still see denormal numbers.
        self._steps(np.empty(0, np.int64))

    @property
    def parameters(self) -> list[Tensor]:
        return self._read("value")

    def train_pass(self, order: Ints) -> None:
        with _denormals_as_zero():
            self._steps(order)

    def predict_dev(self) -> NDArray[Any]:
        dev = np.ascontiguousarray(self._spec.dev)
        found = steps.predict(self._model, self._data, dev, self._buffers)[None]
        return found if self._grades else found.astype(np.int64)

    def state(self) -> list[Tensor]:
        return [*self._read("value"), *self._read("mean"), *self._read("square")]

    def load_state(self, state: Sequence[Tensor]) -> None:
        count = len(self._shapes)
        self._write("value", state[:count])
        self._write("mean", state[count : 2 * count])
        self._write("square", state[2 * count :])

    def count_from(self, steps: int) -> None:
        self._step = steps

    def narrow(self, specs: Ints, penalties: Ints) -> None:
        kept = [tensor[:, penalties.tolist()] for tensor in self.state()]
        self._allocate(self._model.penalties[penalties])
        self.load_state(kept)

    def _steps(self, order: Ints) -> None:
        training = self._training
        self._step = steps.train_pass(
            self._model,
            self._data,
            self._spec.train[order],
            self._buffers,
            training.batch_size,
            training.loss == "mean",
            training.optimizer == "adam",
            self._step,
        )

    def _allocate(self, penalties: Float32s) -> None:
        """Make a probe of zeros for each penalty, and the buffers that their steps work in."""
        probes, hidden = len(penalties), self._training.hidden
        (units, width), (outputs,) = self._shapes[0], self._shapes[-1]
        all_units, panels = round_up(probes * units, BLOCK_ROWS), math.ceil(width / LANES)
        sizes = [round_up(size, LANES) for size in (units, outputs * hidden, outputs)]
        shapes = [(all_units * panels, LANES), *((probes, size) for size in sizes)]
        weight, bias, top_weight, top_bias = (
            steps.Parameter(_zeros(*shape), _zeros(*shape), _zeros(*shape)) for shape in shapes
        )
        self._model = steps.Model(
            weight, bias, top_weight, top_bias, penalties, penalties.repeat(units), hidden, outputs
        )
        examples = round_up(min(self._training.batch_size, max(len(self._spec.train), 1)), LANES)
        is_in_place = self._data.pieces == 1 and width % LANES == 0
        first = _zeros(all_units, examples)
        self._buffers = steps.Buffers(
            source=self._data.vectors if is_in_place else _zeros(examples, panels * LANES),
            is_in_place=is_in_place,
            rows=np.zeros(examples, np.int64),
            panels=_zeros(panels, examples, LANES),
            transposed=_zeros(examples // LANES, min(panels, PANELS_AT_ONCE) * LANES, LANES),
            first=first,
            logits=_zeros(probes * outputs, examples) if hidden else first,
            back=_zeros(hidden, examples),
            gradient=_zeros(1, max(sizes)),
            block=_zeros(BLOCK_ROWS, LANES),
        )

    def _matrices(self, field: str) -> list[Float32s]:
        """Return one field of `steps.Parameter` for each parameter that the probes have."""
        return [getattr(parameter, field) for parameter in self._model[: len(self._shapes)]]

    def _read(self, field: str) -> list[Tensor]:
        """Return the values, means or squares of the parameters, each leading with (1, K)."""
        (blocks, *others), (units, width) = self._matrices(field), self._shapes[0]
        probes, panels = len(self._model.penalties), len(self._buffers.panels)
        padded = _by_unit(blocks, panels).reshape(-1, panels * LANES)
        arrays = [padded[: probes * units, :width]]
        for matrix, shape in zip(others, self._shapes[1:], strict=True):
            arrays.append(matrix[:, : math.prod(shape)])
        return [
            torch.from_numpy(array.reshape(1, probes, *shape))
            for array, shape in zip(arrays, self._shapes, strict=True)
        ]

    def _write(self, field: str, tensors: Sequence[Tensor]) -> None:
        """Set what `_read` returns."""
        (blocks, *others), (_, width) = self._matrices(field), self._shapes[0]
        probes, panels = len(self._model.penalties), len(self._buffers.panels)
        weight, by_unit = tensors[0].numpy().reshape(-1, width), _by_unit(blocks, panels)
        padded = np.zeros((len(self._buffers.first), panels * LANES), np.float32)
        padded[: len(weight), :width] = weight
        by_unit[:] = padded.reshape(by_unit.shape)
        for matrix, tensor in zip(others, tensors[1:], strict=True):
            values = tensor.numpy().reshape(probes, -1)
            matrix[:, : values.shape[1]] = values


@contextmanager
def _denormals_as_zero() -> Iterator[None]:
    """Make this thread treat float32 numbers below 1e-38 as zero, if its processor can.

    Weight decay takes the weights of an unused feature that low, and arithmetic on such numbers
    can make a whole step five times slower. Beside the optimiser's epsilon they count for nothing.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _by_unit(blocks: Float32s, panels: int) -> Float32s:
    """View a weight's blocks as (U / BLOCK_ROWS, BLOCK_ROWS, P, LANES): the order of (U, D)."""
    return blocks.reshape(-1, panels, BLOCK_ROWS, LANES).swapaxes(1, 2)


def _zeros(*shape: int) -> Float32s:
    """Return an array that starts on a line of the cache, as torch's do and NumPy's need not."""
    return torch.zeros(shape, dtype=torch.float32).numpy()
