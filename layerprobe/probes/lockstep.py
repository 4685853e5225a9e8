"""Sharing many probes out among the engines.

SentEval reseeds before each fit, so probes with as many examples start alike and draw the same
minibatch positions, whatever their layer, fold or penalty. Training them together changes nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from functools import partial
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.devices import free_memory
from layerprobe.core.ragged import Ints
from layerprobe.core.threads import one_blas_thread, torch_workers
from layerprobe.probes.autograd import AutogradEngine
from layerprobe.probes.batched import BatchedEngine, predict
from layerprobe.probes.features import Features
from layerprobe.probes.mixing import initial_mix, learned_mix
from layerprobe.probes.state import ProbeStates
from layerprobe.probes.stopping import train_until_stopped, with_holdout
from layerprobe.probes.training import (
    Engine,
    FitSpec,
    FittedProbe,
    Objective,
    Training,
    initial_parameters,
)

# On a CPU, a lane's probes gain from sharing a minibatch only while their state stays in the cache.
CPU_LANE_PARAMETERS = 1 << 18
_CPU_BLOCK_BYTES = 1 << 28
_BYTES_PER_PARAMETER = 96  # value, two moments, gradient, copies of the best, and room to work
_BYTES_PER_BATCH_VALUE = 48


class _Tile(NamedTuple):
    """A rectangle of the work: lanes of one size, and a stretch of their penalties."""

    lanes: list[int]
    penalties: slice


def engine_for(features: Features, training: Training) -> str:
    """'autograd', 'compiled' or 'block'."""
    if training.optimizer not in ("adam", "rmsprop") or (training.dropout and training.hidden):
        return "autograd"
    return "compiled" if features.device.type == "cpu" and not features.mixed else "block"


def train_probes(
    features: Features,
    objective: Objective,
    lanes: Sequence[FitSpec],
    training: Training,
    seed: int,
    *,
    dev_only: bool = False,
) -> Iterator[FittedProbe]:
    """Yield a probe for each lane and penalty, in the order in which they finish.

    With `dev_only` they come without parameters, which keeps a cell's checkpoint small.
    """
    engine, cancelled = engine_for(features, training), Event()
    tiles = _tiles(features, objective, lanes, training, engine)

    def train(tile: _Tile) -> Iterator[FittedProbe]:
        rng, generator = np.random.RandomState(seed), torch.Generator().manual_seed(seed)
        own = [lanes[i]._replace(penalties=lanes[i].penalties[tile.penalties]) for i in tile.lanes]
        ledger = ProbeStates(features, own, training, seed, dev_only)
        own = with_holdout(own, rng)
        initial = initial_parameters(features.width, training.hidden, objective.outputs, generator)
        initial += initial_mix(features.mixed) if features.mixed else []
        stepper: Callable[[], Engine] = (
            partial(AutogradEngine, features, objective, own[0], initial, training, generator)
            if engine == "autograd"
            else partial(_fast_stepper(engine), features, objective, own, initial, training)
        )
        stopped = train_until_stopped(stepper, own, objective, training, rng, ledger, cancelled)
        for row, column, probe in stopped:
            yield FittedProbe(
                tile.lanes[row],
                tile.penalties.start + column,
                probe.dev_score,
                probe.dev_predictions,
                partial(_predict, probe.parameters, features, objective, own[row].variant),
                probe.parameters,
                learned_mix(probe.parameters) if features.mixed and not dev_only else None,
            )

    if engine != "compiled":
        for tile in tiles:
            yield from train(tile)
        return
    with one_blas_thread(), torch_workers(torch.get_num_threads()) as cores:

        def stop() -> None:
            cancelled.set()
            cores.shutdown(cancel_futures=True)

        # An exception's traceback can keep this generator, and so its threads, alive.
        features.checkpoints.trainers.append(stop)
        try:
            for done in as_completed(cores.submit(list, train(tile)) for tile in tiles):
                yield from done.result()
        finally:
            stop()
            features.checkpoints.trainers.remove(stop)


def _fast_stepper(engine: str) -> Any:
    if engine == "block":
        return BatchedEngine
    from layerprobe.probes.compiled import CompiledEngine  # Numba takes a second to import

    return CompiledEngine


def _predict(
    parameters: Sequence[Tensor], features: Features, objective: Objective, variant: int, rows: Ints
) -> NDArray[Any]:
    variants, index = (
        torch.as_tensor(np.array([each]), device=features.device) for each in (variant, rows)
    )
    grid = [each[None, None] for each in parameters]
    return np.asarray(predict(grid, features, objective, variants, index)[0, 0])


def _tiles(
    features: Features,
    objective: Objective,
    lanes: Sequence[FitSpec],
    training: Training,
    engine: str,
) -> list[_Tile]:
    units = training.hidden or objective.outputs
    parameters = features.width * units + training.hidden * objective.outputs
    penalties, down, across = len(lanes[0].penalties), 1, 1
    if engine == "compiled":
        # A tile's width shows in its rounding, so it must not depend on what is left to do.
        variants = len({lane.variant for lane in lanes})
        busy = len(lanes) // variants if len(lanes) > variants else features.siblings or variants
        idle_cores = busy < torch.get_num_threads()
        across = max(1, min(CPU_LANE_PARAMETERS // parameters, penalties // (1 + idle_cores)))
    elif engine == "block":
        each = _BYTES_PER_PARAMETER * parameters + 16 * len(lanes[0].train)
        taken = features.width * (features.mixed or 1)
        each += _BYTES_PER_BATCH_VALUE * training.batch_size * (taken + units)
        probes = max(1, free_memory(features.device) // each)
        if features.device.type == "cpu":
            probes = min(probes, max(penalties, _CPU_BLOCK_BYTES // each))
        down, across = max(1, probes // penalties), min(probes, penalties)
    by_size: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for number, lane in enumerate(lanes):
        by_size[len(lane.train), -1 if lane.dev is None else len(lane.dev)].append(number)
    tiles = [
        _Tile(alike[first : first + down], slice(start, start + across))
        for alike in by_size.values()
        for first in range(0, len(alike), down)
        for start in range(0, penalties, across)
    ]
    return sorted(tiles, key=lambda tile: tile.lanes[0])
