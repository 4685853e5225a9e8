"""Fits a multi-label probe as one probe of two classes for each label."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.probes.fit_types import FittedProbe, Objective
from layerprobe.probes.probe import FitRequest, Probe
from layerprobe.probes.weights import ProbeWeights


def varying_labels(labels: NDArray[np.bool_]) -> Ints:
    """Return the columns of (rows, labels) that some rows have and others lack."""
    return np.flatnonzero(labels.any(0) & ~labels.all(0))


def constant_logits(labels: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the (labels,) scores for labels that all or none of these training rows have."""
    return np.where(labels[0], 1, -1) * math.log(len(labels) + 1)


def fit_each_label(probe: Probe, request: FitRequest) -> Iterator[FittedProbe]:
    """Yield a probe for each spec and penalty, whose scores are (examples, labels).

    A label's score is that of having it, less that of lacking it.
    """
    labels = request.objective.labels
    # Checkpoints are named by their rows, so one label would be given another's.
    features = replace(request.features, checkpoints=Checkpoints())
    for spec_index, spec in enumerate(request.specs):
        by_penalty: list[dict[int, FittedProbe]] = [{} for _ in spec.penalties]
        for label in varying_labels(labels[spec.train]).tolist():
            objective = Objective(labels[:, label].astype(np.int64), 2)
            one_label = request._replace(features=features, objective=objective, specs=[spec])
            for fitted in probe.fit(one_label):
                by_penalty[fitted.penalty_index][label] = fitted
        constants = constant_logits(labels[spec.train])
        for penalty_index, by_label in enumerate(by_penalty):
            yield FittedProbe(
                spec_index,
                penalty_index,
                np.nan,
                np.empty(0),
                partial(_scores, by_label, constants),
                _weights(by_label, constants, features.width),
                converged=all(fitted.converged for fitted in by_label.values()),
            )


def _scores(
    by_label: Mapping[int, FittedProbe], constants: NDArray[np.float64], rows: Ints
) -> NDArray[Any]:
    found = np.tile(constants, (len(rows), 1))
    for label, fitted in by_label.items():
        lacks, has = fitted.scores(rows).astype(float).T
        found[:, label] = has - lacks
    return found


def _weights(
    by_label: Mapping[int, FittedProbe], constants: NDArray[np.float64], width: int
) -> ProbeWeights | None:
    """Return a row of weights for each label, or None unless every label's probe is linear."""
    weight = torch.zeros(len(constants), width, dtype=torch.float64)
    bias = torch.tensor(constants)
    for label, fitted in by_label.items():
        if fitted.weights is None or fitted.weights.hidden_weight is not None:
            return None
        rows, biases = fitted.weights.weight.cpu().double(), fitted.weights.bias.cpu().double()
        weight[label], bias[label] = rows[1] - rows[0], biases[1] - biases[0]
    return ProbeWeights(weight, bias)
