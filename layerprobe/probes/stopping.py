"""SentEval's random draws and stopping rule, for a grid of probes on any engine."""

from collections.abc import Iterator, Sequence
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.errors import LayerprobeError
from layerprobe.probes.training import Lane, Objective, Stepper, Training

HOLDOUT = 0.05


class Stopped(NamedTuple):
    """A place in the grid, and that probe at its best round."""

    row: int
    column: int
    dev_score: float
    dev_predictions: NDArray[Any]
    parameters: tuple[Tensor, ...]


def with_holdout(lanes: Sequence[Lane], rng: np.random.RandomState) -> list[Lane]:
    """Give dev rows to lanes that have none. All are of one size, so one draw serves them."""
    if lanes[0].dev is not None:
        return list(lanes)
    order = rng.permutation(len(lanes[0].train))
    held, rest = np.split(order, [int(HOLDOUT * len(order))])
    if not len(held):
        raise LayerprobeError(
            f"{len(order)} training examples are too few to hold 5% out for stopping. "
            "Use more data, or a larger --limit."
        )
    return [lane._replace(train=lane.train[rest], dev=lane.train[held]) for lane in lanes]


def train_until_stopped(
    stepper: Stepper,
    lanes: Sequence[Lane],
    objective: Objective,
    training: Training,
    rng: np.random.RandomState,
    cancelled: Event,
) -> Iterator[Stopped]:
    """Yield each probe as it stops. Rows and columns leave the grid when all theirs have."""
    rows, columns = np.arange(len(lanes)), np.arange(len(lanes[0].penalties))
    gold = np.stack([objective.labels[lane.dev] for lane in lanes])[:, None]
    best = np.full((len(rows), len(columns)), -np.inf)
    failures, active = np.zeros(best.shape, int), np.ones(best.shape, bool)
    snapshots: dict[tuple[int, int], Stopped] = {}
    passes = 0
    while active.any():
        for _ in range(training.epoch_size):
            if cancelled.is_set():
                return
            stepper.train_pass(rng.permutation(len(lanes[0].train)))
        passes += training.epoch_size
        predictions = stepper.predict_dev()
        scores = objective.score(predictions, gold[rows])
        improved = active & (scores > best)
        best[improved] = scores[improved]
        failures += ~improved
        where = np.nonzero(improved)
        # One copy of each parameter for the whole grid; the probes keep views of it.
        copies = [
            each[where[0].tolist(), where[1].tolist()].unbind() for each in stepper.parameters
        ]
        for v, k, *parameters in zip(*where, *copies, strict=True):
            place = int(rows[v]), int(columns[k])
            snapshots[place] = Stopped(
                *place, best[v, k], predictions[v, k].copy(), tuple(parameters)
            )
        stopped = active & ((failures > training.tenacity) | (passes > training.max_epoch))
        for v, k in np.argwhere(stopped):
            yield snapshots.pop((rows[v], columns[k]))
        active &= ~stopped
        down, across = np.flatnonzero(active.any(1)), np.flatnonzero(active.any(0))
        if active.any() and (len(down), len(across)) != active.shape:
            rows, columns = rows[down], columns[across]
            best, failures, active = (each[down][:, across] for each in (best, failures, active))
            stepper.narrow(down, across)
