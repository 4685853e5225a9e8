"""Fits probes with a solver, not by minibatches: scikit-learn's logistic regression, and ridge."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.core.threads import sklearn_threads
from layerprobe.probes.checkpoints import Arrays
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective
from layerprobe.probes.weights import ProbeWeights

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_AT_ONCE = 8192
_PARALLEL_PRODUCT = 1 << 26
"""The multiplications in one product of features and weights from which threads are used."""


class _SklearnFit(NamedTuple):
    """The arrays of a fitted `LogisticRegression`, in the order in which checkpoints hold them."""

    coef: NDArray[Any]
    intercept: NDArray[Any]
    classes: Ints
    converged: NDArray[np.bool_]

    def weights(self, classes: int) -> ProbeWeights:
        """Return a row for each class. One that the training rows lack scores minus infinity."""
        weight = np.zeros((classes, self.coef.shape[1]), self.coef.dtype)
        bias = np.full(classes, -np.inf)
        bias[self.classes] = 0
        with_rows = self.classes[-len(self.coef) :]  # of two classes, only the second has one
        weight[with_rows], bias[with_rows] = self.coef, self.intercept
        return ProbeWeights(torch.from_numpy(weight), torch.from_numpy(bias))


def _pieces(features: Features, variant: int, rows: Ints) -> Iterator[tuple[Ints, Tensor]]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        yield some, features.of(variant, some)


def fit_sklearn(
    features: Features, objective: Objective, specs: Sequence[FitSpec], seed: int
) -> Iterator[FittedProbe]:
    """Fit scikit-learn's logistic regression, as SentEval does with `usepytorch=False`.

    A penalty is scikit-learn's C. A spec's features are held in memory. Small fits run on one
    thread, and large ones use more only for their matrix products.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    outputs = objective.outputs if objective.outputs > 2 else 1  # two classes share one weight row

    def fit(x: NDArray[Any], y: Ints, strength: float) -> Arrays:
        with (
            sklearn_threads(parallel_products=x.size * outputs >= _PARALLEL_PRODUCT),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            model = LogisticRegression(C=strength, random_state=seed).fit(x, y)
        converged = np.array([model.n_iter_.max() < model.max_iter])
        return _SklearnFit(model.coef_.copy("K"), model.intercept_, model.classes_, converged)

    def scores(fitted: _SklearnFit, variant: int, rows: Ints) -> NDArray[Any]:
        model = LogisticRegression()
        model.coef_, model.intercept_ = fitted.coef, fitted.intercept
        with sklearn_threads(parallel_products=False):
            logits = model.decision_function(features.of(variant, rows).cpu().numpy())
        if logits.ndim == 1:  # the second class's logit, against 0 for the first
            logits = np.stack([np.zeros_like(logits), logits], 1)
        found = np.full((len(rows), objective.outputs), -np.inf, logits.dtype)
        found[:, fitted.classes] = logits  # the training rows may lack a rare class
        return found

    for spec_index, spec in enumerate(specs):
        x, y = features.of(spec.variant, spec.train).cpu().numpy(), objective.labels[spec.train]
        for penalty_index, strength in enumerate(spec.penalties):
            name = spec.name("scikit-learn", strength, seed)
            saved = features.checkpoints.once(spec.variant, name, partial(fit, x, y, strength))
            fitted = _SklearnFit(*saved)
            of_rows = partial(scores, fitted, spec.variant)
            probe = FittedProbe.scored_on_dev(spec_index, penalty_index, spec, objective, of_rows)
            weights = fitted.weights(objective.outputs)
            yield probe._replace(weights=weights, converged=bool(fitted.converged[0]))


def fit_ridge(
    features: Features, objective: Objective, specs: Sequence[FitSpec]
) -> Iterator[FittedProbe]:
    """Fit penalised least squares on standardised features, with one decomposition per spec.

    For scores that is ridge regression. For classes it is the ridge-penalised linear discriminant,
    which unlike regression on indicators does not mask the middle classes of an ordered task.
    """

    def scores(weight: Tensor, bias: Tensor, variant: int, rows: Ints) -> NDArray[Any]:
        outputs = [(x.double() @ weight + bias).cpu() for _, x in _pieces(features, variant, rows)]
        found = torch.cat(outputs).numpy()
        return found if objective.classes else found[:, 0]

    for spec_index, spec in enumerate(specs):
        solve = partial(_solve, features, objective, spec)
        solved = features.checkpoints.once(spec.variant, spec.name("ridge", spec.penalties), solve)
        for penalty_index, pair in enumerate(zip(solved[::2], solved[1::2], strict=True)):
            weight, bias = (torch.tensor(array, device=features.device) for array in pair)
            of_rows = partial(scores, weight, bias, spec.variant)
            probe = FittedProbe.scored_on_dev(spec_index, penalty_index, spec, objective, of_rows)
            yield probe._replace(weights=ProbeWeights(weight.T, bias))


def _solve(features: Features, objective: Objective, spec: FitSpec) -> Arrays:
    """Return the weight (width, outputs) and the bias for each penalty in turn."""
    mean, covariance, sums = _moments(features, objective, spec)
    deviation = covariance.diagonal().sqrt()
    gold = objective.labels[spec.train]
    scale = torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 0)[:, None]
    covariance, sums = covariance * scale * scale.T, sums * scale
    if objective.classes:
        counts = np.bincount(gold, minlength=objective.classes)
        shares = torch.as_tensor(counts / len(gold), device=mean.device)
        sums = (sums / shares).nan_to_num()  # now each class's mean
        covariance -= (sums * shares) @ sums.T  # now within the classes
    spectrum, axes = torch.linalg.eigh(covariance)
    solved = []
    for penalty in spec.penalties:
        weight = axes @ (axes.T @ sums / (spectrum + penalty)[:, None])
        bias = shares.log() - (sums * weight).sum(0) / 2 if objective.classes else gold.mean()
        weight = weight * scale
        solved += [weight, bias - mean @ weight]
    return [tensor.cpu().numpy() for tensor in solved]


def _moments(
    features: Features, objective: Objective, spec: FitSpec
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the training features' mean (width,) and covariance (width, width).

    The third result, (width, outputs), is their covariance with each class or with the number.
    """
    count, width = len(spec.train), features.width
    pieces = partial(_pieces, features, spec.variant, spec.train)
    mean = torch.stack([x.sum(0, dtype=torch.float64) for _, x in pieces()]).sum(0) / count
    covariance, sums = mean.new_zeros(width, width), mean.new_zeros(objective.classes or 1, width)
    for rows, x in pieces():
        centred = x - mean
        labels = torch.as_tensor(objective.labels[rows], device=mean.device)
        covariance.addmm_(centred.T, centred)
        if objective.classes:
            sums.index_add_(0, labels, centred)
        else:
            sums += labels @ centred
    return mean, covariance / count, sums.T / count
