"""Runs SentEval's training loop, with its minibatch order and early stopping, on any engine."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from threading import Event

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.probes.fit_types import Engine, FitSpec, Objective, ResumableEngine, Training
from layerprobe.probes.state import BestRound, ProbeState, ProbeStates

HOLDOUT = 0.05
STEPS_PER_CHECK = 256
"""Steps between chances to stop or save. It is a whole number of the batched engine's graphs."""

Stopped = tuple[int, int, BestRound]
"""A row and a column of the grid, and that probe."""


def with_holdout(specs: Sequence[FitSpec], rng: np.random.RandomState) -> list[FitSpec]:
    """Give dev rows to specs that have none. All are of one size, so one draw serves them."""
    if specs[0].dev is not None:
        return list(specs)
    order = rng.permutation(len(specs[0].train))
    held, rest = np.split(order, [int(HOLDOUT * len(order))])
    if not len(held):
        raise LayerprobeError(
            f"{len(order)} training examples are too few to hold 5% out for stopping. "
            "Use more data, or a larger --limit."
        )
    return [spec._replace(train=spec.train[rest], dev=spec.train[held]) for spec in specs]


def train_until_stopped(
    new_engine: Callable[[], Engine],
    specs: Sequence[FitSpec],
    objective: Objective,
    training: Training,
    rng: np.random.RandomState,
    states: ProbeStates,
    cancelled: Event,
) -> Iterator[Stopped]:
    """Yield each probe as it stops, going on from its saved state.

    Probes that were saved from different grids may be at different steps. Those train in turn.
    """
    cohorts: dict[int, dict[tuple[int, int], ProbeState]] = {}
    for row, column in np.ndindex(len(specs), len(specs[0].penalties)):
        progress = states.read(row, column)
        if progress.best and progress.stopped:
            yield row, column, progress.best
        else:
            cohorts.setdefault(progress.steps, {})[row, column] = progress
    while cohorts and not cancelled.is_set():
        done, saved_states = cohorts.popitem()
        grid = _Grid(new_engine(), specs, objective, states, saved_states)
        for order, steps, passes in _pieces_of_passes(len(specs[0].train), training, rng, done):
            grid.engine.train_pass(order)
            if passes and not passes % training.epoch_size:
                yield from grid.end_round(training.tenacity, passes > training.max_epoch)
            leaving, due = cancelled.is_set() or not grid.active.any(), states.checkpoints.due()
            if leaving or due:
                paused = time.monotonic()
                grid.record(steps)
                if due:
                    states.checkpoints.save(paused)
                if leaving:
                    break


def _pieces_of_passes(
    count: int, training: Training, rng: np.random.RandomState, done: int
) -> Iterator[tuple[Ints, int, int]]:
    """Yield (examples, steps, passes) for each piece of training that follows step `done`.

    `steps` is the total at the piece's end. So is `passes` if the piece ends a pass; otherwise it
    is 0. The orders of earlier passes are drawn again, which is cheap.
    """
    rng, size, steps, passes = copy.deepcopy(rng), STEPS_PER_CHECK * training.batch_size, 0, 0
    while True:
        order, passes = rng.permutation(count), passes + 1
        for start in range(0, count, size):
            piece = order[start : start + size]
            steps += -(-len(piece) // training.batch_size)
            if steps > done:
                yield piece, steps, passes if start + size >= count else 0


class _Grid:
    """Probes that train in step. A row or column leaves the grid when all its probes stop."""

    def __init__(
        self,
        engine: Engine,
        specs: Sequence[FitSpec],
        objective: Objective,
        states: ProbeStates,
        saved_states: dict[tuple[int, int], ProbeState],
    ) -> None:
        self.engine, self._objective, self._states = engine, objective, states
        self._rows, self._columns = np.arange(len(specs)), np.arange(len(specs[0].penalties))
        self._gold = np.stack([objective.labels[spec.dev] for spec in specs])[:, None]
        shape = len(self._rows), len(self._columns)
        self._scores, self._failures = np.full(shape, -np.inf), np.zeros(shape, int)
        self.active = np.zeros(shape, bool)
        self._best: dict[tuple[int, int], BestRound] = {}
        for position, (_, failures, best, _) in saved_states.items():
            self.active[position], self._failures[position] = True, failures
            if best:
                self._best[position], self._scores[position] = best, best.dev_score
        if begun := {position: saved for position, saved in saved_states.items() if saved.state}:
            assert isinstance(engine, ResumableEngine)
            state = engine.state()
            for position, saved in begun.items():
                engine.count_from(saved.steps)
                for whole, own in zip(state, saved.state, strict=True):
                    whole[position].copy_(own)
            engine.load_state(state)
        self._narrow()

    def _position(self, row: int, column: int) -> tuple[int, int]:
        """Return where a probe stood in the grid before any row or column left."""
        return int(self._rows[row]), int(self._columns[column])

    def end_round(self, tenacity: int, last: bool) -> Iterator[Stopped]:
        """Score the probes on dev, and yield those that stop."""
        predictions = self.engine.predict_dev()
        scores = self._objective.score(predictions, self._gold[self._rows])
        improved = self.active & (scores > self._scores)
        self._scores[improved] = scores[improved]
        self._failures += ~improved
        where = np.nonzero(improved)
        # One copy of each parameter for the whole grid; the probes keep views of it.
        copies = [
            tensor[where[0].tolist(), where[1].tolist()].unbind()
            for tensor in self.engine.parameters
        ]
        for row, column, *parameters in zip(*where, *copies, strict=True):
            best = BestRound(
                float(scores[row, column]), predictions[row, column].copy(), tuple(parameters)
            )
            self._best[self._position(row, column)] = best
        stopped = self.active & ((self._failures > tenacity) | last)
        positions = [self._position(row, column) for row, column in np.argwhere(stopped)]
        # All are recorded before any is yielded, since the caller may stop at any of them.
        finished = [(*at, self._states.finish(*at, self._best.pop(at))) for at in positions]
        yield from finished
        self.active &= ~stopped
        self._narrow()

    def record(self, steps: int) -> None:
        """Keep the state of each probe that is still training, for the next save."""
        if self.active.any() and isinstance(self.engine, ResumableEngine):
            state = [tensor.to("cpu", copy=True) for tensor in self.engine.state()]
            for row, column in np.argwhere(self.active).tolist():
                position, own = (
                    self._position(row, column),
                    [tensor[row, column] for tensor in state],
                )
                progress = ProbeState(
                    steps, int(self._failures[row, column]), self._best.get(position), own
                )
                self._states.write(*position, progress)

    def _narrow(self) -> None:
        active = self.active
        down, across = np.flatnonzero(active.any(1)), np.flatnonzero(active.any(0))
        if active.any() and (len(down), len(across)) != active.shape:
            self._rows, self._columns = self._rows[down], self._columns[across]
            self._scores, self._failures, self.active = (
                array[down][:, across] for array in (self._scores, self._failures, active)
            )
            self.engine.narrow(down, across)
