"""Made-up activations for the `logistic` probe, and its objective in plain NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax


def correlated_classes(
    variants: int, rows: int, width: int, classes: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return (variants, rows, width) features and (rows,) labels.

    As in a transformer's layers, the variance along the k-th principal axis falls as 1 / k, and the
    dimensions differ in mean and scale. Each later variant holds more of the label.
    """
    rng = np.random.default_rng(0)
    labels = rng.permutation(rows) % classes
    spread = np.arange(1, width + 1) ** -0.5
    vectors = np.empty((variants, rows, width), np.float32)
    for variant, strength in enumerate(np.linspace(2, 4, variants)):
        centres = rng.normal(size=(classes, width)) * spread**0.5
        centres *= strength * np.log2(classes) ** 0.5 / 2 / np.linalg.norm(spread**0.5)
        axes = np.linalg.qr(rng.normal(size=(width, width)))[0]
        x = ((rng.normal(size=(rows, width)) + centres[labels]) * spread) @ axes
        vectors[variant] = (x + rng.normal(size=width)) * rng.lognormal(size=width)
    return vectors, labels


def penalised_loss(
    x: NDArray[Any], labels: NDArray[Any], c: float, weight: NDArray[Any], bias: NDArray[Any]
) -> float:
    """Return scikit-learn's objective on standardised `x`, divided by `c` times the rows.

    `weight` (classes, width) and `bias` (classes,) apply to `x` as it is. Two classes may have one
    row, or two of which the difference counts.
    """
    x, weight = x.astype(float), weight.astype(float)
    if len(weight) == 2:
        weight, bias = np.diff(weight, axis=0), np.diff(bias)
    logits = x @ weight.T + bias
    if len(weight) == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    loss = -log_softmax(logits, 1)[np.arange(len(x)), labels].mean()
    return float(loss + ((weight * x.std(0)) ** 2).sum() / (2 * c * len(x)))
