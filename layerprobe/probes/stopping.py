"""SentEval's random draws and stopping rule, for a grid of probes on any engine."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from threading import Event

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.probes.state import BestRound, ProbeState, ProbeStates
from layerprobe.probes.training import Engine, FitSpec, Objective, ResumableEngine, Training

HOLDOUT = 0.05
STEPS_PER_CHECK = 256
"""Steps between chances to stop or save. It is a whole number of the block engine's graphs."""

Stopped = tuple[int, int, BestRound]
"""A row and a column of the grid, and that probe."""


def with_holdout(specs: Sequence[FitSpec], rng: np.random.RandomState) -> list[FitSpec]:
    """Give dev rows to lanes that have none. All are of one size, so one draw serves them."""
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
    """Yield each probe as it stops, going on from where the ledger has it.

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
        done, progresses = cohorts.popitem()
        grid = _Grid(new_engine(), specs, objective, states, progresses)
        for order, steps, passes in _stretches(len(specs[0].train), training, rng, done):
            grid.engine.train_pass(order)
            if passes and not passes % training.epoch_size:
                yield from grid.judge(training.tenacity, passes > training.max_epoch)
            leaving, due = cancelled.is_set() or not grid.active.any(), states.checkpoints.due()
            if leaving or due:
                paused = time.monotonic()
                grid.record(steps)
                if due:
                    states.checkpoints.save(paused)
                if leaving:
                    break


def _stretches(
    count: int, training: Training, rng: np.random.RandomState, done: int
) -> Iterator[tuple[Ints, int, int]]:
    """The examples of each stretch after step `done`, the steps at its end, and there the passes.

    Inside a pass, the last is 0. Earlier passes are drawn again, which is cheap.
    """
    rng, size, steps, passes = copy.deepcopy(rng), STEPS_PER_CHECK * training.batch_size, 0, 0
    while True:
        order, passes = rng.permutation(count), passes + 1
        for start in range(0, count, size):
            piece = order[start : start + size]
            steps += -(-len(piece) // training.batch_size)
            if steps > done:
                yield piece, steps, passes * (start + size >= count)


class _Grid:
    """Probes at one step. Rows and columns leave the grid when all theirs have stopped."""

    def __init__(
        self,
        engine: Engine,
        specs: Sequence[FitSpec],
        objective: Objective,
        states: ProbeStates,
        progresses: dict[tuple[int, int], ProbeState],
    ) -> None:
        self.engine, self._objective, self._states = engine, objective, states
        self._rows, self._columns = np.arange(len(specs)), np.arange(len(specs[0].penalties))
        self._gold = np.stack([objective.labels[spec.dev] for spec in specs])[:, None]
        shape = len(self._rows), len(self._columns)
        self._scores, self._failures = np.full(shape, -np.inf), np.zeros(shape, int)
        self.active = np.zeros(shape, bool)
        self._best: dict[tuple[int, int], BestRound] = {}
        for place, (steps, failures, best, state) in progresses.items():
            self.active[place], self._failures[place] = True, failures
            if best:
                self._best[place], self._scores[place] = best, best.dev_score
            if state:
                assert isinstance(engine, ResumableEngine)
                engine.count_from(steps)
                for live, saved in zip(engine.state(), state, strict=True):
                    live[place].copy_(saved)
        self._narrow()

    def _place(self, v: int, k: int) -> tuple[int, int]:
        return int(self._rows[v]), int(self._columns[k])

    def judge(self, tenacity: int, last: bool) -> Iterator[Stopped]:
        """End a round, and yield the probes that stop."""
        predictions = self.engine.predict_dev()
        scores = self._objective.score(predictions, self._gold[self._rows])
        improved = self.active & (scores > self._scores)
        self._scores[improved] = scores[improved]
        self._failures += ~improved
        where = np.nonzero(improved)
        # One copy of each parameter for the whole grid; the probes keep views of it.
        copies = [
            each[where[0].tolist(), where[1].tolist()].unbind() for each in self.engine.parameters
        ]
        for v, k, *parameters in zip(*where, *copies, strict=True):
            best = BestRound(float(scores[v, k]), predictions[v, k].copy(), tuple(parameters))
            self._best[self._place(v, k)] = best
        stopped = self.active & ((self._failures > tenacity) | last)
        places = [self._place(v, k) for v, k in np.argwhere(stopped)]
        yield from [(*each, self._states.finish(*each, self._best.pop(each))) for each in places]
        self.active &= ~stopped
        self._narrow()

    def record(self, steps: int) -> None:
        """Write the standing of each probe that is still training to the ledger."""
        if self.active.any() and isinstance(self.engine, ResumableEngine):
            state = [each.to("cpu", copy=True) for each in self.engine.state()]
            for v, k in np.argwhere(self.active).tolist():
                place, own = self._place(v, k), [each[v, k] for each in state]
                progress = ProbeState(steps, int(self._failures[v, k]), self._best.get(place), own)
                self._states.write(*place, progress)

    def _narrow(self) -> None:
        active = self.active
        down, across = np.flatnonzero(active.any(1)), np.flatnonzero(active.any(0))
        if active.any() and (len(down), len(across)) != active.shape:
            self._rows, self._columns = self._rows[down], self._columns[across]
            self._scores, self._failures, self.active = (
                each[down][:, across] for each in (self._scores, self._failures, active)
            )
            self.engine.narrow(down, across)
