"""Probes that need no stopping rule: scikit-learn's logistic regression, and closed forms."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.ragged import Ints
from layerprobe.core.threads import sklearn_threads
from layerprobe.probes.checkpoints import Arrays
from layerprobe.probes.features import Features
from layerprobe.probes.training import FitSpec, FittedProbe, Objective

_ROWS_AT_ONCE = 8192
_PARALLEL_PRODUCT = 1 << 26
"""The multiplications in one product of features and weights from which threads are used."""


def _fitted(
    number: int, penalty: int, lane: FitSpec, objective: Objective, predict: Any
) -> FittedProbe:
    if lane.dev is None:
        return FittedProbe(number, penalty, np.nan, np.empty(0), predict)
    predictions = predict(lane.dev)
    score = float(objective.score(predictions, objective.labels[lane.dev]))
    return FittedProbe(number, penalty, score, predictions, predict)


def _pieces(features: Features, variant: int, rows: Ints) -> Iterator[tuple[Ints, Tensor]]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        yield some, features.of(variant, some)


def fit_sklearn(
    features: Features, objective: Objective, lanes: Sequence[FitSpec], seed: int
) -> Iterator[FittedProbe]:
    """Fit scikit-learn's logistic regression, as SentEval does with `usepytorch=False`.

    A penalty is scikit-learn's C. A lane's features are held in memory. Small fits run on one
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
        return [model.coef_.copy("K"), model.intercept_, model.classes_, converged]

    def predict(fitted: Arrays, variant: int, rows: Ints) -> NDArray[Any]:
        model = LogisticRegression()
        model.coef_, model.intercept_, model.classes_, _ = fitted
        with sklearn_threads(parallel_products=False):
            return np.asarray(model.predict(features.of(variant, rows).cpu().numpy()))

    for number, lane in enumerate(lanes):
        x, y = features.of(lane.variant, lane.train).cpu().numpy(), objective.labels[lane.train]
        for place, strength in enumerate(lane.penalties):
            name = lane.name("scikit-learn", strength, seed)
            fitted = features.checkpoints.once(lane.variant, name, partial(fit, x, y, strength))
            probe = _fitted(number, place, lane, objective, partial(predict, fitted, lane.variant))
            yield probe._replace(converged=bool(fitted[-1][0]))


def fit_ridge(
    features: Features, objective: Objective, lanes: Sequence[FitSpec]
) -> Iterator[FittedProbe]:
    """Penalised least squares on standardised features, with one decomposition per lane.

    For scores that is ridge regression. For classes it is the ridge-penalised linear discriminant,
    which unlike regression on indicators does not mask the middle classes of an ordered task.
    """

    def predict(weight: Tensor, bias: Tensor, variant: int, rows: Ints) -> NDArray[Any]:
        outputs = (x.double() @ weight + bias for _, x in _pieces(features, variant, rows))
        found = [each.argmax(1) if objective.classes else each[:, 0] for each in outputs]
        return torch.cat(found).cpu().numpy()

    for number, lane in enumerate(lanes):
        name, solve = lane.name("ridge", lane.penalties), partial(_solve, features, objective, lane)
        solved = features.checkpoints.once(lane.variant, name, solve)
        for place, pair in enumerate(zip(solved[::2], solved[1::2], strict=True)):
            weight, bias = (torch.tensor(each, device=features.device) for each in pair)
            model = partial(predict, weight, bias, lane.variant)
            yield _fitted(number, place, lane, objective, model)


def _solve(features: Features, objective: Objective, lane: FitSpec) -> Arrays:
    """The weight and the bias for each penalty in turn."""
    mean, covariance, sums = _moments(features, objective, lane)
    deviation, gold = covariance.diagonal().sqrt(), objective.labels[lane.train]
    scale = torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 0)[:, None]
    covariance, sums = covariance * scale * scale.T, sums * scale
    if objective.classes:
        counts = np.bincount(gold, minlength=objective.classes)
        shares = torch.as_tensor(counts / len(gold), device=mean.device)
        sums = (sums / shares).nan_to_num()  # now each class's mean
        covariance -= (sums * shares) @ sums.T  # now within the classes
    (spectrum, axes), solved = torch.linalg.eigh(covariance), []
    for penalty in lane.penalties:
        weight = axes @ (axes.T @ sums / (spectrum + penalty)[:, None])
        bias = shares.log() - (sums * weight).sum(0) / 2 if objective.classes else gold.mean()
        weight = weight * scale
        solved += [weight, bias - mean @ weight]
    return [each.cpu().numpy() for each in solved]


def _moments(
    features: Features, objective: Objective, lane: FitSpec
) -> tuple[Tensor, Tensor, Tensor]:
    """The features' mean and covariance, and their covariance with each class or with the score."""
    count, width = len(lane.train), features.width
    pieces = partial(_pieces, features, lane.variant, lane.train)
    mean = torch.stack([x.sum(0, dtype=torch.float64) for _, x in pieces()]).sum(0) / count
    covariance, sums = mean.new_zeros(width, width), mean.new_zeros(objective.classes or 1, width)
    for rows, x in pieces():
        centred, labels = x - mean, torch.as_tensor(objective.labels[rows], device=mean.device)
        covariance.addmm_(centred.T, centred)
        if objective.classes:
            sums.index_add_(0, labels, centred)
        else:
            sums += labels @ centred
    return mean, covariance / count, sums.T / count
