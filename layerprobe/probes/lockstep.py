"""Trains many logistic or MLP probes at once: picks an engine, and groups the fits to suit it.

SentEval reseeds before each fit, so probes with as many examples start alike and draw the same
minibatch positions, whatever their layer, fold or penalty. Training them together changes nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layerprobe.core.devices import free_memory
from layerprobe.core.lazy import torch
from layerprobe.core.threads import one_blas_thread, torch_workers
from layerprobe.probes.autograd import AutogradEngine
from layerprobe.probes.batched import BatchedEngine, scores_of
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import (
    GRADES,
    Engine,
    FitSpec,
    FittedProbe,
    Objective,
    Training,
    initial_parameters,
)
from layerprobe.probes.mixing import initial_mix, learned_mix
from layerprobe.probes.state import ProbeStates
from layerprobe.probes.training_loop import train_until_stopped, with_holdout
from layerprobe.probes.weights import ProbeWeights

if TYPE_CHECKING:
    from torch import Tensor

# On a CPU, small probes gain from sharing a minibatch. A larger one takes its steps alone, so that
# its state stays as near the core as it can.
CPU_TILE_PARAMETERS = 1 << 18
_CPU_BATCHED_BYTES = 1 << 28
_BYTES_PER_PARAMETER = 96  # value, two moments, gradient, copies of the best, and working space
_BYTES_PER_BATCH_VALUE = 48


class _Tile(NamedTuple):
    """The probes that one engine trains together: specs of one size, by some penalties."""

    specs: list[int]
    penalties: slice


def engine_for(features: Features, objective: Objective, training: Training) -> str:
    """Return the fastest engine that can do this training: 'compiled', 'batched' or 'autograd'."""
    has_dropout = training.dropout > 0 and training.hidden > 0
    if objective.loss is not None or has_dropout or training.optimizer not in ("adam", "rmsprop"):
        return "autograd"
    return "compiled" if features.device.type == "cpu" and not features.mixed else "batched"


def train_probes(
    features: Features,
    objective: Objective,
    specs: Sequence[FitSpec],
    training: Training,
    seed: int,
    *,
    dev_only: bool = False,
) -> Iterator[FittedProbe]:
    """Train a probe for each spec and penalty, and yield them in the order in which they finish.

    Args:
        features: The vectors, with the device to train on and the checkpoints to resume from.
        objective: The labels and the loss.
        specs: The variants and rows to fit. All have equally many penalties.
        training: The optimiser's settings and the stopping rule.
        seed: Fixes the initial weights and the minibatches.
        dev_only: Whether to drop the parameters, which keeps a cell's checkpoint small.
    """
    engine = engine_for(features, objective, training)
    cancelled = Event()
    tiles = _tiles(features, objective, specs, training, engine)

    def train(tile: _Tile) -> Iterator[FittedProbe]:
        rng, generator = np.random.RandomState(seed), torch.Generator().manual_seed(seed)
        tile_specs = [
            specs[i]._replace(penalties=specs[i].penalties[tile.penalties]) for i in tile.specs
        ]
        states = ProbeStates(features, tile_specs, training, seed, dev_only)
        tile_specs = with_holdout(tile_specs, rng)
        initial = initial_parameters(features.width, training.hidden, objective.outputs, generator)
        if features.mixed:
            initial += initial_mix(features.mixed)
        new_engine: Callable[[], Engine] = (
            partial(
                AutogradEngine, features, objective, tile_specs[0], initial, training, generator
            )
            if engine == "autograd"
            else partial(_fast_engine(engine), features, objective, tile_specs, initial, training)
        )
        stopped = train_until_stopped(
            new_engine, tile_specs, objective, training, rng, states, cancelled
        )
        for row, column, probe in stopped:
            yield FittedProbe(
                tile.specs[row],
                tile.penalties.start + column,
                probe.dev_score,
                probe.dev_predictions,
                partial(scores_of, probe.parameters, features, objective, tile_specs[row].variant),
                None if dev_only else _weights(probe.parameters, features, objective),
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


def _weights(
    parameters: Sequence[Tensor], features: Features, objective: Objective
) -> ProbeWeights:
    """Name an engine's parameters: each layer's weight and bias, and then any mix's w and gamma."""
    mix = grades = None
    if features.mixed:
        *parameters, shares, gamma = parameters
        mix = shares.softmax(0) * gamma
    if not objective.classes:
        grades = torch.arange(1, GRADES + 1, dtype=torch.float64)
    *hidden, weight, bias = parameters
    return ProbeWeights(weight, bias, *hidden)._replace(mix=mix, grades=grades)


def _fast_engine(engine: str) -> Any:
    if engine == "batched":
        return BatchedEngine
    from layerprobe.probes.compiled import CompiledEngine  # Numba takes a second to import

    return CompiledEngine


def _tiles(
    features: Features,
    objective: Objective,
    specs: Sequence[FitSpec],
    training: Training,
    engine: str,
) -> list[_Tile]:
    """Cut the grid of specs by penalties into tiles that suit the engine and the memory."""
    units = training.hidden or objective.outputs
    parameters = features.width * units + training.hidden * objective.outputs
    penalties = len(specs[0].penalties)
    down = across = 1  # the specs and the penalties of one tile
    if engine == "compiled":
        # A tile's width shows in its rounding, so it must not depend on what is left to do.
        variants = len({spec.variant for spec in specs})
        busy = len(specs) // variants if len(specs) > variants else features.siblings or variants
        shares = 2 if busy < torch.get_num_threads() else 1  # idle cores take half the penalties
        across = max(1, min(CPU_TILE_PARAMETERS // parameters, penalties // shares))
    elif engine == "batched":
        probe_bytes = _BYTES_PER_PARAMETER * parameters + 16 * len(specs[0].train)
        taken = features.width * (features.mixed or 1)
        probe_bytes += _BYTES_PER_BATCH_VALUE * training.batch_size * (taken + units)
        probes = max(1, free_memory(features.device) // probe_bytes)
        if features.device.type == "cpu":
            probes = min(probes, max(penalties, _CPU_BATCHED_BYTES // probe_bytes))
        down, across = max(1, probes // penalties), min(probes, penalties)
    by_size: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for number, spec in enumerate(specs):
        by_size[len(spec.train), -1 if spec.dev is None else len(spec.dev)].append(number)
    tiles = [
        _Tile(alike[first : first + down], slice(start, start + across))
        for alike in by_size.values()
        for first in range(0, len(alike), down)
        for start in range(0, penalties, across)
    ]
    return sorted(tiles, key=lambda tile: tile.specs[0])
