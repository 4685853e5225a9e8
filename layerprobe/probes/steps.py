"""Holds the CPU engine's forward pass, gradients and optimiser steps, compiled by Numba.

They train the probes of one fit spec on one core, and release the GIL.

Shapes: K penalties, B examples of a minibatch, D features, H hidden units, C outputs. A model is
the tuple of weight and bias for two layers, each with K leading; without a hidden layer the last
two are empty.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
import scipy.linalg  # noqa: F401 (the BLAS behind the matrix products)
from numpy.typing import NDArray

Array = NDArray[Any]
ModelArrays = tuple[Array, Array, Array, Array]
Function = TypeVar("Function", bound=Callable[..., Any])
f32 = np.float32

# Numba logs every step of compiling at DEBUG, which would bury the output of a script that has
# turned the root logger to DEBUG. A level that was set for Numba itself stays.
if logging.getLogger("numba").level == logging.NOTSET:
    logging.getLogger("numba").setLevel(logging.WARNING)


def _compiled(function: Function) -> Function:
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        compiled: Any = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is nowhere to keep the cache
        compiled = numba.njit(**options)(function)
    return compiled  # type: ignore[no-any-return]


@_compiled
def _gather(vectors: Array, pieces: int, rows: Array) -> Array:
    """Return the (B, D) features of these rows, as `Features.take` builds them."""
    width = vectors.shape[1]
    batch = np.empty((len(rows), pieces * width), f32)
    for b in range(len(rows)):
        out = batch[b]
        if pieces == 1:
            u = vectors[rows[b]]
            for j in range(width):
                out[j] = u[j]
            continue
        u, v = vectors[2 * rows[b]], vectors[2 * rows[b] + 1]
        distance = out[:width] if pieces == 2 else out[3 * width :]
        product = out[width:] if pieces == 2 else out[2 * width :]
        for j in range(width):
            distance[j], product[j] = abs(u[j] - v[j]), u[j] * v[j]
        if pieces == 4:
            second = out[width:]
            for j in range(width):
                out[j], second[j] = u[j], v[j]
    return batch


@_compiled
def _forward(model: ModelArrays, batch: Array) -> tuple[Array, Array]:
    """Return the first layer's output (B, K, H or C), and the logits (B, K, C)."""
    weight, bias, top_weight, top_bias = model
    size, (probes, units) = len(batch), bias.shape
    flat, offsets = batch @ weight.reshape(probes * units, -1).T, bias.ravel()
    for b in range(size):
        row = flat[b]
        for j in range(len(row)):
            row[j] += offsets[j]
        if top_bias.size:
            for j in range(len(row)):
                row[j] = f32(1) / (f32(1) + np.exp(-row[j]))
    first = flat.reshape(size, probes, units)
    if not top_bias.size:
        return first, first
    logits = np.empty((size, probes, top_bias.shape[1]), f32)
    for b in range(size):
        for k in range(probes):
            for c in range(top_bias.shape[1]):
                total = top_bias[k, c]
                for h in range(units):
                    total += top_weight[k, c, h] * first[b, k, h]
                logits[b, k, c] = total
    return first, logits


@_compiled
def _softmax(values: Array) -> None:
    peak, total = values[0], f32(0)
    for c in range(len(values)):
        peak = max(peak, values[c])
    for c in range(len(values)):
        values[c] = np.exp(values[c] - peak)
        total += values[c]
    for c in range(len(values)):
        values[c] /= total


@_compiled
def predict(model: ModelArrays, vectors: Array, pieces: int, rows: Array, grades: bool) -> Array:
    """Return (K, rows) classes, or with `grades` the expected grade."""
    predictions = np.zeros((len(model[1]), len(rows)))
    for start in range(0, len(rows), 256):
        logits = _forward(model, _gather(vectors, pieces, rows[start : start + 256]))[1]
        for b in range(len(logits)):
            for k in range(len(predictions)):
                values = logits[b, k]
                if grades:
                    _softmax(values)
                    for c in range(len(values)):
                        predictions[k, start + b] += (c + 1.0) * values[c]
                else:
                    predictions[k, start + b] = np.argmax(values)
    return predictions


@_compiled
def _to_error(logits: Array, rows: Array, labels: Array, targets: Array, mean: bool) -> None:
    """Replace the logits by the loss's gradient: squared error to `targets`, if there are any."""
    size, probes, outputs = logits.shape
    terms = f32(size * (outputs if targets.size else 1) if mean else 1)
    for b in range(size):
        for k in range(probes):
            values = logits[b, k]
            _softmax(values)
            if targets.size:
                target, average = targets[rows[b]], f32(0)
                for c in range(outputs):
                    average += (values[c] - target[c]) * values[c]
                for c in range(outputs):
                    values[c] *= f32(2) * (values[c] - target[c] - average)
            else:
                values[labels[rows[b]]] -= f32(1)
            for c in range(outputs):
                values[c] /= terms


@_compiled
def _backward(
    model: ModelArrays, gradients: ModelArrays, batch: Array, first: Array, error: Array
) -> None:
    """Fill `gradients`. `first` ends up as the error at the first layer."""
    size, probes, units = first.shape
    top_weight = model[2]
    gradients[1][:], gradients[2][:], gradients[3][:] = 0, 0, 0
    if top_weight.size:
        back = np.empty(units, f32)
        for b in range(size):
            for k in range(probes):
                hidden = first[b, k]
                back[:] = 0
                for c in range(error.shape[2]):
                    amount, weights, sums = error[b, k, c], top_weight[k, c], gradients[2][k, c]
                    gradients[3][k, c] += amount
                    for h in range(units):
                        sums[h] += amount * hidden[h]
                        back[h] += amount * weights[h]
                for h in range(units):
                    hidden[h] = back[h] * (f32(1) - hidden[h]) * hidden[h]
    flat, sums = first.reshape(size, probes * units), gradients[1].ravel()
    np.dot(flat.T, batch, gradients[0].reshape(probes * units, -1))
    for b in range(size):
        row = flat[b]
        for j in range(len(row)):
            sums[j] += row[j]


@_compiled
def _update(
    value: Array, slope: Array, mean: Array, square: Array, penalty: Any, step: int
) -> None:
    """Apply torch's Adam at update number `step`, or for step 0 its RMSprop, with weight decay."""
    if not step:
        for j in range(len(value)):
            gradient = slope[j] + penalty * value[j]
            square[j] = f32(0.99) * square[j] + f32(1 - 0.99) * gradient * gradient
            value[j] -= f32(1e-2) * gradient / (np.sqrt(square[j]) + f32(1e-8))
        return
    rate, scale = f32(1e-3 / (1 - 0.9 ** float(step))), f32((1 - 0.999 ** float(step)) ** -0.5)
    for j in range(len(value)):
        gradient = slope[j] + penalty * value[j]
        mean[j] += f32(1 - 0.9) * (gradient - mean[j])
        square[j] = f32(0.999) * square[j] + f32(1 - 0.999) * gradient * gradient
        value[j] -= rate * mean[j] / (np.sqrt(square[j]) * scale + f32(1e-8))


@_compiled
def train_pass(
    model: ModelArrays,
    gradients: ModelArrays,
    flat: tuple[ModelArrays, ...],
    penalties: Array,
    data: tuple[Array, int, Array, Array],
    rows: Array,
    batch_size: int,
    mean_loss: bool,
    adam: bool,
    step: int,
) -> int:
    """Take a step for each minibatch of `rows`, and return the number of steps taken so far.

    `flat` has, for each parameter, (K, size) views of its value, gradient and two moments. `data`
    is the vectors, their pieces per example, the labels and the target distributions.
    """
    vectors, pieces, labels, targets = data
    for start in range(0, len(rows), batch_size):
        some = rows[start : start + batch_size]
        batch = _gather(vectors, pieces, some)
        first, logits = _forward(model, batch)
        _to_error(logits, some, labels, targets, mean_loss)
        _backward(model, gradients, batch, first, logits)
        step += 1
        for values, slopes, means, squares in flat:
            for k in range(len(penalties)):
                _update(values[k], slopes[k], means[k], squares[k], penalties[k], step * adam)
    return step
