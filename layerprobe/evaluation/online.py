"""Online description length (Voita and Titov 2020): the bits that the training labels cost.

The first block is sent under a uniform code, and each other by a probe trained on those before it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.evaluation.protocols import Protocol
from layerprobe.probes.batched import surprisal
from layerprobe.probes.features import Features
from layerprobe.probes.training import FitSpec, Objective

BLOCK_ENDS = np.array([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100]) / 100


def evaluate_online(
    features: Features, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """A code needs honest probabilities, so protocols without a torch probe use SentEval's."""
    protocol, dev = replace(protocol, probe="torch"), examples.rows("dev")
    order = np.random.RandomState(seed).permutation(examples.rows("train"))
    ends = np.unique(np.ceil(BLOCK_ENDS * len(order)).astype(int))
    penalties, uniform = protocol.penalties(examples.task), np.log2(len(examples.classes))
    objective, count = Objective(examples.labels, len(examples.classes)), len(features.vectors)
    bits, blocks = np.full((count, len(order)), uniform), len(ends) - 1
    lanes = [FitSpec(i, order[:end], dev, penalties) for i in range(count) for end in ends[:-1]]
    probes, left = protocol.fit(examples.task, features, objective, lanes, seed), [blocks] * count
    for candidates in in_groups(probes, lambda probe: probe.lane, len(penalties)):
        variant, block = divmod(candidates[0].lane, blocks)
        costs = [
            (surprisal(probe.parameters, features, objective, variant, dev).sum(), probe.penalty)
            for probe in candidates
        ]
        best, sent = candidates[costs.index(min(costs))], slice(*ends[block : block + 2])
        bits[variant, sent] = surprisal(best.parameters, features, objective, variant, order[sent])
        left[variant] -= 1
        if not left[variant]:
            total = float(bits[variant].sum())
            metrics = {"codelength": total / 1000, "compression": uniform * len(order) / total}
            cost = {"bits": {"train": bits[variant].round(4)}}
            yield Outcome(variant, metrics, {"train": (order, examples.labels[order])}, extra=cost)
