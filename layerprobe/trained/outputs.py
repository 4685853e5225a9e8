"""Turns a probe's scores into predictions, for each kind of thing that a probe can predict."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.trained.info import ProbeInfo

Scores = NDArray[np.float64]
"""(examples, outputs), with an output for each class, or one for a number."""


class OutputKind(NamedTuple):
    """How to read the scores of one kind of probe."""

    predict: Callable[[Scores, ProbeInfo], NDArray[Any]]
    """Gives each example's prediction."""
    decision: Callable[[Scores], Scores]
    """Gives scikit-learn's decision function. It is linear, so it also makes `coef_` of weights."""
    probabilities: Callable[[Scores], Scores] | None = None
    confidence: Callable[[Scores, ProbeInfo], list[Any]] | None = None
    """Gives the probability of each example's prediction, rounded."""


def _class_decision(scores: Scores) -> Scores:
    """Return the scores, or for two classes the (examples,) second less the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _softmax(scores: Scores) -> Scores:
    return torch.from_numpy(scores).softmax(1).numpy()


def _sigmoid(scores: Scores) -> Scores:
    return torch.from_numpy(scores).sigmoid().numpy()


def _label_lists(scores: Scores, info: ProbeInfo) -> NDArray[Any]:
    """Return (examples,) lists, each of the labels whose scores are above their thresholds."""
    names, above = np.array(info.classes, object), scores > np.array(info.thresholds)
    return np.fromiter((names[row].tolist() for row in above), object, len(scores))


def _probabilities_of_labels(scores: Scores, info: ProbeInfo) -> list[list[float]]:
    above = scores > np.array(info.thresholds)
    rows = zip(_sigmoid(scores).round(6), above, strict=True)
    return [probabilities[is_predicted].tolist() for probabilities, is_predicted in rows]


OUTPUTS = {
    "class": OutputKind(
        lambda scores, info: np.array(info.classes, object)[scores.argmax(1)],
        _class_decision,
        _softmax,
        lambda scores, info: _softmax(scores).max(1).round(6).tolist(),
    ),
    "labels": OutputKind(_label_lists, lambda scores: scores, _sigmoid, _probabilities_of_labels),
    "number": OutputKind(lambda scores, info: scores[:, 0], lambda scores: scores[:, 0]),
}
