"""Reduces a classifier's scores to the columns that predictions keep: probability and margin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import EvaluationRequest, TargetRequest
from layerprobe.metrics.resampling import Floats
from layerprobe.probes.fit_types import FittedProbe

_LARGEST = float(np.finfo(np.float32).max)


def probabilities(logits: NDArray[Any]) -> Floats:
    """Return the (rows,) probability of the predicted class, from (rows, classes) logits."""
    odds = logits - logits.max(1, keepdims=True)
    return np.asarray(1 / np.exp(odds, out=odds).sum(1, dtype=float)).round(6)


def margins(scores: NDArray[Any], examples: Examples) -> Floats:
    """Return the (rows,) positive class's score less the other's, from (rows, 2) scores."""
    positive = examples.classes.index(examples.positive)
    finite = scores.astype(float).clip(-_LARGEST, _LARGEST)
    return np.asarray(finite[:, positive] - finite[:, 1 - positive])


def fold_margins(
    scores: NDArray[Any], probe: FittedProbe, train: Ints, request: EvaluationRequest
) -> Floats:
    """Return margins that can be ranked together with those of other folds' probes.

    Folds may choose penalties that make their margins differ a thousandfold, so each probe's are
    standardised on its `train` rows. The held-out rows would not do: they may be of one class.
    """
    found = margins(scores, request.examples)
    if request.setup.probe.scores_match_across_folds:
        return found
    return standardised(found, margins(probe.scores(train), request.examples))


def standardised(values: NDArray[Any], reference: Floats) -> Floats:
    """Return `values` less the mean of `reference`, over its standard deviation."""
    return np.asarray((values - reference.mean()) / (reference.std() or 1))


def confidence_columns(
    request: EvaluationRequest | TargetRequest,
    sizes: Mapping[str, int],
    scores: Mapping[str, NDArray[Any]],
    margins_by_split: Mapping[str, Floats | None],
) -> dict[str, dict[str, Floats]]:
    """Return those of the columns `probability` and `margin` that apply, each by split.

    Args:
        request: Says whether the scores are logits, and how many classes there are.
        sizes: The number of rows of each split. Those without scores or margins get NaN.
        scores: (rows, classes) by split.
        margins_by_split: (rows,) by split.
    """
    blank = {split: np.full(size, np.nan) for split, size in sizes.items()}
    columns = {}
    if request.setup.probe.gives_logits:
        columns["probability"] = blank | {split: probabilities(s) for split, s in scores.items()}
    if request.examples.is_binary:
        columns["margin"] = blank | {
            split: shortened(values)
            for split, values in margins_by_split.items()
            if values is not None
        }
    return columns


def shortened(values: Floats) -> Floats:
    """Round to 8 significant digits, which is all that float32 scores hold, for smaller files."""
    exponents = np.floor(np.log10(np.abs(values).clip(1e-300)))
    scale = 10.0 ** (7 - exponents)
    return np.asarray((values * scale).round() / scale)
