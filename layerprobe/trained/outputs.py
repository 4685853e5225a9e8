"""Turns a probe's scores into predictions, for each kind of thing that a probe can predict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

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


def _class_decision(scores: Scores) -> Scores:
    """Return the scores, or for two classes the (examples,) second less the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


OUTPUTS = {
    "class": OutputKind(
        lambda scores, info: np.array(info.classes, object)[scores.argmax(1)],
        _class_decision,
        lambda scores: torch.from_numpy(scores).softmax(1).numpy(),
    ),
    "number": OutputKind(lambda scores, info: scores[:, 0], lambda scores: scores[:, 0]),
}
