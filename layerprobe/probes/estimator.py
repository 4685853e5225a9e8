"""Makes a probe of a user's scikit-learn estimator."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.core.threads import sklearn_threads
from layerprobe.core.value_types import wrong_type
from layerprobe.probes.fit_types import FittedProbe
from layerprobe.probes.linear import in_pieces
from layerprobe.probes.probe import FitRequest, Probe
from layerprobe.probes.weights import ProbeWeights

_PARALLEL_VALUES = 1 << 24
"""The size of the training features from which matrix products use several threads."""
_CHECKED_ROWS = 64


def unfitted_copy(estimator: Any) -> Any:
    """Return a clone of a user's estimator, or raise if it cannot serve as a probe."""
    from sklearn.base import clone, is_classifier, is_regressor

    try:
        copy = clone(estimator)
        classifies, regresses = is_classifier(copy), is_regressor(copy)
    except (TypeError, AttributeError, RuntimeError):
        classifies = regresses = False
    if not (classifies or regresses):
        accepted = "a scikit-learn classifier or regressor, such as LinearSVC() with its brackets"
        raise wrong_type("probe", estimator, accepted)
    if classifies and not (hasattr(copy, "decision_function") or hasattr(copy, "predict_proba")):
        raise LayerprobeError(
            f"The probe {type(copy).__name__} cannot give scores, which metrics such as AUROC "
            "need. Use an estimator that has decision_function or predict_proba."
        )
    return copy


def estimator_probe(estimator: Any) -> Probe:
    """Return the record of a probe that fits a clone of `estimator` on each training set."""
    from sklearn.base import is_classifier

    return Probe(
        f"the estimator {type(estimator).__name__}",
        partial(_fit_all, estimator),
        classifies=is_classifier(estimator),
        regresses=not is_classifier(estimator),
        scales_labels=False,
        gives_logits=hasattr(estimator, "predict_proba"),
        # A probability of 0 has an extreme logarithm, which would decide a mean and a deviation.
        scores_match_across_folds=hasattr(estimator, "predict_proba"),
        is_seeded=bool(_unset_seeds(estimator)),
        unconverged_warning="stopped at the estimator's iteration limit, and may score too low. "
        "Raise its max_iter, or put a StandardScaler before it.",
    )


def _unset_seeds(estimator: Any) -> list[str]:
    """Return the names of the `random_state` parameters that are None, nested ones too."""
    return [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]


@contextmanager
def _naming_failures(estimator: Any) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a user's estimator may raise anything
        raise LayerprobeError(
            f"The probe {type(estimator).__name__} failed: {first_line(error)}. It is given "
            "float32 vectors, and classes as numbers from 0. Change its parameters."
        ) from error


def _fit_all(estimator: Any, request: FitRequest) -> Iterator[FittedProbe]:
    features, objective = request.features, request.objective

    def scores(model: Any, method: str, variant: int, rows: Ints) -> NDArray[Any]:
        with _naming_failures(model), sklearn_threads(parallel_products=False):
            pieces = [
                _scores(model, method, x.cpu().numpy(), objective.classes)
                for _, x in in_pieces(features, variant, rows)
            ]
        return np.concatenate(pieces)

    for spec_index, spec in enumerate(request.specs):
        x = features.of(spec.variant, spec.train).cpu().numpy()
        sample = x[:_CHECKED_ROWS].copy()  # an estimator may overwrite what it is fitted on
        with _naming_failures(estimator):
            model, converged = _fit(estimator, x, objective.labels[spec.train], request.seed)
            method = _scoring_method(model, sample) if objective.classes else "predict"
        of_rows = partial(scores, model, method, spec.variant)
        probe = FittedProbe.scored_on_dev(spec_index, 0, spec, objective, of_rows)
        weights = None
        if not request.dev_only and _ends_in_linear_model(model):
            with _naming_failures(model), sklearn_threads(parallel_products=False):
                weights = _weights(model, method, sample, objective.classes)
        yield probe._replace(weights=weights, converged=converged)


def _fit(estimator: Any, x: NDArray[np.float32], y: NDArray[Any], seed: int) -> tuple[Any, bool]:
    """Return a fitted clone, and whether it converged."""
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning

    model = clone(estimator).set_params(**dict.fromkeys(_unset_seeds(estimator), seed))
    with (
        sklearn_threads(parallel_products=x.size >= _PARALLEL_VALUES),
        warnings.catch_warnings(
            record=True, action="always", category=ConvergenceWarning
        ) as issued,
    ):
        model.fit(x, y)
    others = [found for found in issued if not issubclass(found.category, ConvergenceWarning)]
    for found in others:
        warnings.warn(found.message, stacklevel=1)
    return model, len(others) == len(issued)


def _scoring_method(model: Any, sample: NDArray[np.float32]) -> str:
    """Return the name of the method whose results are a fitted classifier's scores.

    Probabilities come first, unless the decisions are their logits, which do not round to 0 or 1.
    """
    from scipy.special import softmax

    if not hasattr(model, "predict_proba"):
        return "decision_function"
    if hasattr(model, "decision_function"):
        decisions = _by_class(model.decision_function(sample.copy()))
        probabilities = model.predict_proba(sample.copy())
        is_by_class = decisions.shape == probabilities.shape
        if is_by_class and np.allclose(softmax(decisions, 1), probabilities, atol=1e-5):
            return "decision_function"
    return "predict_proba"


def _by_class(decisions: NDArray[Any]) -> NDArray[Any]:
    """Return decisions with a column for each class. Two classes have only the second's."""
    return decisions if decisions.ndim == 2 else np.stack([np.zeros_like(decisions), decisions], 1)


def _scores(model: Any, method: str, x: NDArray[np.float32], classes: int | None) -> NDArray[Any]:
    """Return (rows, classes) scores whose highest is the model's prediction, or (rows,) numbers."""
    found = np.asarray(getattr(model, method)(x.copy()), float)
    if np.isnan(found).any():
        raise ValueError(f"{method} gave NaN")
    if not classes:
        return found.reshape(len(x))
    if method == "predict_proba":
        found = np.log(found.clip(np.finfo(np.float32).tiny))
    scores = np.full((len(x), classes), -np.inf)  # the training rows may lack a rare class
    scores[:, model.classes_] = _by_class(found)
    # A tuned threshold, or an SVM's votes, can overrule the scores. The predicted class then moves
    # just above the top, by an amount that keeps such rows in their order.
    predicted = model.predict(x)
    rows = np.flatnonzero(scores.argmax(1) != predicted)
    own, top = scores[rows, predicted[rows]], scores[rows].max(1)
    scores[rows, predicted[rows]] = top + 1e-6 / (1 + top - own)
    return scores


def _ends_in_linear_model(model: Any) -> bool:
    """Return whether a fitted model has coefficients, within any search or pipeline."""
    if hasattr(model, "best_estimator_"):
        return _ends_in_linear_model(model.best_estimator_)
    if hasattr(model, "steps"):
        return _ends_in_linear_model(model.steps[-1][1])
    return hasattr(model, "coef_")


def _weights(
    model: Any, method: str, sample: NDArray[np.float32], classes: int | None
) -> ProbeWeights | None:
    """Return the weights that give a model's scores on a `sample` of features, if there are any.

    They are measured, by moving one feature at a time, so that they include any scaling or
    projection in a pipeline.
    """
    outputs = model.classes_ if classes else [0]

    def scores(x: NDArray[Any]) -> NDArray[np.float64]:
        return _scores(model, method, x, classes).reshape(len(x), -1)[:, outputs]

    start = sample[:1].astype(float)
    step = float(sample.std()) or 1.0
    at_start = scores(start)[0]
    slopes = (scores(start + step * np.eye(sample.shape[1])) - at_start).T / step
    offsets, expected = at_start - slopes @ start[0], scores(sample)
    if not np.allclose(sample @ slopes.T + offsets, expected, 0, 1e-4 * np.abs(expected).max()):
        return None
    weight, bias = np.zeros((classes or 1, sample.shape[1])), np.full(classes or 1, -np.inf)
    weight[outputs], bias[outputs] = slopes, offsets
    return ProbeWeights(torch.from_numpy(weight), torch.from_numpy(bias))
