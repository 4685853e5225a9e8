"""Training every variant and penalty of one split together, under SentEval's stopping rule.

SentEval reseeds before each fit, so all these probes start alike and see the same minibatches.
Stepping them together therefore changes no result.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.cuda import upload
from layerprobe.core.devices import free_memory
from layerprobe.core.ragged import Ints
from layerprobe.probes.block import Block
from layerprobe.probes.training import Training, initial_parameters

# On a CPU, probes gain from company only while all their state stays in the cache.
CPU_BLOCK_PARAMETERS = 1 << 19
_BYTES_PER_PARAMETER = 64  # value, two moments, gradient, best copy, and room to work


class Split(NamedTuple):
    """Rows to train on, in SentEval's order, and rows to stop and score on."""

    train: Ints
    dev: Ints


class Fitted(NamedTuple):
    """A probe at its best round."""

    variant: int
    penalty: int
    """Its place in the list of penalties."""
    dev_correct: int
    parameters: list[Tensor]


def train_classifiers(
    features: Tensor,
    labels: Tensor,
    classes: int,
    split: Split,
    penalties: Sequence[float],
    training: Training,
    seed: int,
) -> Iterator[Fitted]:
    """Yield one probe for each variant and penalty, as soon as it stops.

    `features` is (variants, rows, width) in float32 and `labels` is (rows,), on the same device.
    """
    initial = initial_parameters(features.shape[2], training.hidden, classes, seed)
    on_cpu = features.device.type == "cpu"
    room = CPU_BLOCK_PARAMETERS if on_cpu else free_memory(features.device) // _BYTES_PER_PARAMETER
    probes = max(1, room // sum(each.numel() for each in initial))
    across, down = min(probes, len(penalties)), max(1, probes // len(penalties))
    for first in range(0, len(features), down):
        variants = np.arange(len(features))[first : first + down]
        for start in range(0, len(penalties), across):
            columns = np.arange(len(penalties))[start : start + across]
            chosen = [penalties[column] for column in columns]
            block = Block(features, labels, variants.tolist(), chosen, initial, training)
            yield from _train(block, variants, columns, split, training, seed)


def _train(
    block: Block, variants: Ints, columns: Ints, split: Split, training: Training, seed: int
) -> Iterator[Fitted]:
    device = block.variants.device
    rng, dev = np.random.RandomState(seed), upload(split.dev, device)
    best = np.full((len(variants), len(columns)), -1)
    failures, active = np.zeros_like(best), np.ones(best.shape, bool)
    snapshots = [each.clone() for each in block.parameters]
    passes = 0
    while active.any():
        for _ in range(training.epoch_size):
            block.train_pass(upload(split.train[rng.permutation(len(split.train))], device))
        passes += training.epoch_size
        correct = block.correct(dev).cpu().numpy()
        improved = active & (correct > best)
        best[improved] = correct[improved]
        failures += ~improved
        where = tuple(upload(index, device) for index in np.nonzero(improved))
        for snapshot, parameter in zip(snapshots, block.parameters, strict=True):
            snapshot[where] = parameter[where]
        stopped = active & ((failures > training.tenacity) | (passes > training.max_epoch))
        for v, k in np.argwhere(stopped):
            parameters = [snapshot[v, k].clone() for snapshot in snapshots]
            yield Fitted(int(variants[v]), int(columns[k]), int(best[v, k]), parameters)
        active &= ~stopped
        rows, cols = np.flatnonzero(active.any(1)), np.flatnonzero(active.any(0))
        if active.any() and (len(rows), len(cols)) != active.shape:
            variants, columns = variants[rows], columns[cols]
            best, failures, active = (each[rows][:, cols] for each in (best, failures, active))
            kept = torch.as_tensor(rows, device=device), torch.as_tensor(cols, device=device)
            snapshots = [each[kept[0]][:, kept[1]] for each in snapshots]
            block.narrow(*kept)
