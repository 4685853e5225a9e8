"""Evaluates online description length (Voita and Titov 2020): the bits that training labels cost.

The first block is sent under a uniform code, and each other by a probe trained on those before it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import EvaluationRequest, TrainingSets, one_training_set
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.metrics.measure import Measure
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective

BLOCK_ENDS = np.array([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100]) / 100


def online_sets(examples: Examples, kfold: int) -> TrainingSets:
    """Return the work of an online code, whose blocks cost about 1.5 fits on all the rows."""
    return one_training_set(examples, kfold)._replace(sets=1.5)


def surprisal(logits: NDArray[Any], labels: Ints) -> NDArray[np.float64]:
    """Return the (rows,) bits that (rows,) `labels` cost under (rows, classes) `logits`."""
    by_class = torch.from_numpy(np.ascontiguousarray(logits.T))[None]
    nats = torch.nn.functional.cross_entropy(
        by_class, torch.tensor(labels).long()[None], reduction="none"
    )
    return np.asarray(nats[0].double().numpy() / np.log(2))


def evaluate_online(request: EvaluationRequest) -> Iterator[Outcome]:
    """Send the shuffled training labels block by block. Dev loss chooses each block's penalty."""
    examples, features, penalties = request.examples, request.features, request.setup.penalties
    dev, labels = examples.rows("dev"), examples.labels
    order = np.random.RandomState(request.seed).permutation(examples.rows("train"))
    ends = np.unique(np.ceil(BLOCK_ENDS * len(order)).astype(int))
    variants, blocks = len(features.vectors), len(ends) - 1
    uniform = np.log2(len(examples.classes))
    bits = np.full((variants, len(order)), uniform)
    blocks_left = [blocks] * variants

    def dev_cost(probe: FittedProbe) -> tuple[float, int]:
        return surprisal(probe.scores(dev), labels[dev]).sum(), probe.penalty_index

    specs = [FitSpec(i, order[:end], dev, penalties) for i in range(variants) for end in ends[:-1]]
    objective = Objective(labels, len(examples.classes))
    probes = request.setup.fit(features, objective, specs, request.seed)
    for candidates in in_groups(probes, lambda probe: probe.spec_index, len(penalties)):
        best = min(candidates, key=dev_cost)
        variant, block = divmod(best.spec_index, blocks)
        sent = slice(ends[block], ends[block + 1])
        bits[variant, sent] = surprisal(best.scores(order[sent]), labels[order[sent]])
        blocks_left[variant] -= 1
        if not blocks_left[variant]:
            total = float(bits[variant].sum())
            values = {
                Measure("codelength"): total / 1000,
                Measure("compression"): uniform * len(order) / total,
            }
            costs = {"bits": {"train": bits[variant].round(4)}}
            yield Outcome(variant, {"train": (order, labels[order])}, values, extra=costs)
