"""Turns a weight and a bias into a fitted probe, and fits the difference of the class means."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FittedProbe, labels_from
from layerprobe.probes.probe import FitRequest
from layerprobe.probes.weights import ProbeWeights

if TYPE_CHECKING:
    from torch import Tensor

VALUES_AT_ONCE = 1 << 21
"""About how many features are gathered at a time."""


def in_pieces(features: Features, variant: int, rows: Ints) -> Iterator[tuple[Ints, Tensor]]:
    """Yield a few of the rows at a time, with their (rows, width) features."""
    size = max(64, VALUES_AT_ONCE // features.width)
    for start in range(0, len(rows), size):
        yield rows[start : start + size], features.of(variant, rows[start : start + size])


def linear_probe(
    request: FitRequest, spec_index: int, penalty_index: int, weight: Tensor, bias: Tensor
) -> FittedProbe:
    """Return the probe whose scores are `features @ weight.T + bias`, with its dev results.

    `weight` is (outputs, width) and `bias` is (outputs,), with an output for each class, or one for
    a number. They become its `weights`. If the probe has several penalties it gets a `dev_loss`,
    which is the cross-entropy or the squared error.
    """
    features, objective, spec = request.features, request.objective, request.specs[spec_index]

    def scores(rows: Ints) -> NDArray[Any]:
        # In float64, since a feature's mean may be far larger than its spread.
        matrix = weight.to(features.device, torch.float64).T
        found = torch.empty(len(rows), len(bias), dtype=torch.float64)
        start = 0
        for some, x in in_pieces(features, spec.variant, rows):
            found[start : start + len(some)] = x.double() @ matrix
            start += len(some)
        found += bias
        return (found if objective.classes else found[:, 0]).numpy()

    weights = ProbeWeights(weight, bias)
    probe = FittedProbe(spec_index, penalty_index, np.nan, np.empty(0), scores, weights)
    if spec.dev is None or objective.is_multilabel:  # whose predictions await thresholds
        return probe
    found, gold = scores(spec.dev), objective.labels[spec.dev]
    predictions = labels_from(found)
    probe = probe._replace(
        dev_score=float(objective.score(predictions, gold)), dev_predictions=predictions
    )
    if len(spec.penalties) == 1:
        return probe
    if objective.classes:
        losses = -torch.from_numpy(found).log_softmax(1).numpy()[np.arange(len(gold)), gold]
    else:
        losses = (found - gold) ** 2
    return probe._replace(dev_loss=float(losses.mean()))


def fit_mean_difference(request: FitRequest) -> Iterator[FittedProbe]:
    """Fit probes that predict the class whose training mean is nearest.

    With two classes, the second's score less the first's is the projection on the difference of the
    means (Marks and Tegmark 2023), measured from half-way between them. A class that the training
    rows lack scores minus infinity.
    """
    features, objective = request.features, request.objective
    for spec_index, spec in enumerate(request.specs):
        shape = objective.outputs, features.width
        sums = torch.zeros(shape, dtype=torch.float64, device=features.device)
        for rows, x in in_pieces(features, spec.variant, spec.train):
            sums.index_add_(0, torch.as_tensor(objective.labels[rows], device=x.device), x.double())
        counts = torch.from_numpy(np.bincount(objective.labels[spec.train], minlength=len(sums)))
        known = counts > 0
        means = sums.cpu() / counts.clamp(min=1)[:, None]
        centre = means[known].mean(0)
        weight = (means - centre) * known[:, None]
        bias = torch.where(known, -(weight * (means + centre)).sum(1) / 2, -torch.inf)
        for penalty_index in range(len(spec.penalties)):
            yield linear_probe(request, spec_index, penalty_index, weight, bias)
