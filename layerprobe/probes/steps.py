"""Holds the CPU engine's forward pass, gradients and optimiser steps, compiled by Numba.

They train the probes of one fit spec on one core, and release the GIL.

Shapes: K penalties, B examples of a minibatch, D features, H hidden units, C outputs, and U units
in the first layers of all the probes together, which is K * H or else K * C. Activations have a row
for each unit and a column for each example, so one vector holds `LANES` examples.

Nearly all the arithmetic is in the first layer's two matrix products. Both are computed in blocks
of eight vectors of sums, which stay in registers. A block of the gradient goes straight into
the optimiser, so the whole gradient is never stored. The weights and the minibatch are laid out in
the order in which the products read them, for which the features are cut into P panels of `LANES`.
Everything is padded to whole blocks, and padded weights stay zero.
"""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import scipy.linalg  # noqa: F401 (the BLAS behind the output layer of an MLP)
from numba.extending import register_jitable
from numpy.typing import NDArray

from layerprobe.probes import simd
from layerprobe.probes.simd import LANES, SQUARE, f32

Array = NDArray[Any]
RegisterBlock = tuple[Any, ...]
"""`BLOCK_ROWS` vectors."""
Function = TypeVar("Function", bound=Callable[..., Any])

SIMD_CHECKSUM = 2394689647
"""That of simd.py. Updating it changes this file, so that Numba compiles both again."""
BLOCK_ROWS = 8
PANELS_AT_ONCE = 1024 // LANES
"""So many panels of a minibatch stay in the L2 cache while all the units pass over them."""
FEW_UNITS = 24
"""For up to so many units, transposing a minibatch would cost more than it saves."""
_UNROLLED = 4  # terms of a sum in one turn of its loop

# Numba logs every step of compiling at DEBUG, which would bury the output of a script that has
# turned the root logger to DEBUG. A level that was set for Numba itself stays.
if logging.getLogger("numba").level == logging.NOTSET:
    logging.getLogger("numba").setLevel(logging.WARNING)


class Parameter(NamedTuple):
    """A weight or a bias of all the probes, with the optimiser's two moments. All are matrices."""

    value: Array
    mean: Array
    square: Array


class Model(NamedTuple):
    """K probes. Without a hidden layer, `hidden` is 0 and the top parameters are unused."""

    weight: Parameter
    """(U * P, `LANES`): the blocks of the (U, D) weight, one after another in reading order."""
    bias: Parameter
    """(K, H or C)"""
    top_weight: Parameter
    """(K, C * H)"""
    top_bias: Parameter
    """(K, C)"""
    penalties: Array
    """(K,)"""
    unit_penalties: Array
    """(U,) the penalty of each unit's probe."""
    hidden: int
    outputs: int


class Data(NamedTuple):
    """The examples of a task, as one variant sees them."""

    vectors: Array
    """(sentences, width)"""
    pieces: int
    """The vector widths in an example's features, as in `features.PIECES`."""
    labels: Array
    """(examples,) classes."""
    targets: Array
    """(examples, C) distributions over grades. It is empty if the labels are classes."""


class Buffers(NamedTuple):
    """The matrices that a step works in."""

    source: Array
    """(B, D) features, or the task's own vectors if `is_in_place`."""
    is_in_place: bool
    rows: Array
    """(B,) the row of `source` for each example."""
    panels: Array
    """(P, B, `LANES`) the same features, panel by panel."""
    transposed: Array
    """(B / `LANES`, `PANELS_AT_ONCE` * `LANES`, `LANES`) some of them, a column per example."""
    first: Array
    """(U, B) outputs of the first layer, and later the error there."""
    logits: Array
    """(K * C, B) logits, and later the error there. Without a hidden layer it is `first`."""
    back: Array
    """(H, B) error at one probe's hidden units."""
    gradient: Array
    """(1, size) gradient of one probe's bias or top weight."""
    block: Array
    """(`BLOCK_ROWS`, `LANES`) gradient of some of the first layer's weights."""


class _Optimiser(NamedTuple):
    """Adam with the bias corrections of one step, or else RMSprop."""

    is_adam: bool
    rate: np.float32
    scale: np.float32


_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}}


def _compiled(function: Function) -> Function:
    """Compile a function for Python to call, and keep its machine code on disk."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # there is nowhere to keep the cache
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def _called(function: Function) -> Function:
    """Let compiled functions call this one. It counts no references, so it cannot make arrays."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def _called_with_blas(function: Function) -> Function:
    """Let compiled functions call one that uses `np.dot`, which needs references counted."""
    return register_jitable(_nrt=True, **_OPTIONS)(function)


def _inlined(function: Function) -> Function:
    """Do as `_called` does, for a function whose vectors must stay in the caller's registers."""
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


@_inlined
def round_up(count: int, multiple: int) -> int:
    """Return the first multiple that is not below `count`."""
    return (count + multiple - 1) // multiple * multiple


@_inlined
def _load_block(matrix: Array, top: int, column: int) -> RegisterBlock:
    return (
        simd.load(matrix, top, column),
        simd.load(matrix, top + 1, column),
        simd.load(matrix, top + 2, column),
        simd.load(matrix, top + 3, column),
        simd.load(matrix, top + 4, column),
        simd.load(matrix, top + 5, column),
        simd.load(matrix, top + 6, column),
        simd.load(matrix, top + 7, column),
    )


@_inlined
def _store_block(matrix: Array, top: int, column: int, block: RegisterBlock) -> None:
    for i in range(BLOCK_ROWS):
        simd.store(matrix, top + i, column, block[i])


@_inlined
def _plus_product(
    sums: RegisterBlock, left: Array, top: int, length: int, right: Array, row: int, terms: int
) -> RegisterBlock:
    """Return `sums + left[top : top + BLOCK_ROWS, :terms] @ right[row : row + terms]`.

    `length` is that of the rows of `left`. Where it is a constant, finding them takes no work.
    `terms` is rounded up to a multiple of `_UNROLLED`. Each sum adds its terms in order.
    """
    for start in range(0, terms, _UNROLLED):
        for offset in range(_UNROLLED):
            term = start + offset
            values = simd.load(right, row + term, 0)
            sums = (
                sums[0] + simd.repeat(left, top, term) * values,
                sums[1] + simd.repeat(left, top, term + length) * values,
                sums[2] + simd.repeat(left, top, term + 2 * length) * values,
                sums[3] + simd.repeat(left, top, term + 3 * length) * values,
                sums[4] + simd.repeat(left, top, term + 4 * length) * values,
                sums[5] + simd.repeat(left, top, term + 5 * length) * values,
                sums[6] + simd.repeat(left, top, term + 6 * length) * values,
                sums[7] + simd.repeat(left, top, term + 7 * length) * values,
            )
    return sums


@register_jitable(_nrt=False, fastmath={"reassoc"})  # adding in any order lets it use vectors
def _row_sums(matrix: Array, out: Array) -> None:
    """Put the sum of each row of `matrix` at the start of `out[0]`."""
    for i in range(len(matrix)):
        total = f32(0)
        for b in range(matrix.shape[1]):
            total += matrix[i, b]
        out[0, i] = total


@_called
def _gather(data: Data, rows: Array, buffers: Buffers) -> None:
    """Make the buffers' `source` and `rows` give these examples, as `Features.take` does."""
    for b in range(len(buffers.rows)):
        example = min(b, len(rows) - 1)  # the last one also pads the minibatch
        buffers.rows[b] = rows[example] if buffers.is_in_place else example
    if buffers.is_in_place:
        return
    vectors, pieces = data.vectors, data.pieces
    width = vectors.shape[1]
    for b in range(len(rows)):
        out = buffers.source[b]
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


@_called
def _lay_out(start: int, stop: int, examples: int, buffers: Buffers) -> None:
    """Copy the panels from `start` to `stop` of `source` into `panels` and `transposed`."""
    for top in range(0, examples, SQUARE):
        transposed, lane = buffers.transposed[top // LANES], top % LANES
        for panel in range(start, stop):
            features, feature = buffers.panels[panel], (panel - start) * LANES
            for b in range(top, top + SQUARE):
                values = simd.load(buffers.source, buffers.rows[b], panel * LANES)
                simd.store(features, b, 0, values)
            for j in range(0, LANES, SQUARE):
                simd.transpose_square(features, top, j, transposed, feature + j, lane)


@_called
def _add_for_many_units(weight: Array, examples: int, buffers: Buffers) -> None:
    """Add `weight @ features.T` to `first` block by block, and fill `panels`."""
    first = buffers.first
    panels = len(buffers.panels)
    for start in range(0, panels, PANELS_AT_ONCE):
        stop = min(start + PANELS_AT_ONCE, panels)
        _lay_out(start, stop, round_up(examples, LANES), buffers)
        for top in range(0, len(first), BLOCK_ROWS):
            for b in range(0, examples, LANES):
                sums, transposed = _load_block(first, top, b), buffers.transposed[b // LANES]
                for panel in range(start, stop):
                    row, feature = top * panels + panel * BLOCK_ROWS, (panel - start) * LANES
                    sums = _plus_product(sums, weight, row, LANES, transposed, feature, LANES)
                _store_block(first, top, b, sums)


@_called
def _add_for_few_units(weight: Array, units: int, examples: int, buffers: Buffers) -> None:
    """Add `weight @ features.T` to `first` by dot products, and fill `panels`.

    It takes two units and four examples at a time. Their eight sums stay in registers.
    """
    source, rows, panels, zero = buffers.source, buffers.rows, buffers.panels, simd.zeros()
    for b in range(0, examples, 4):
        row0, row1, row2, row3 = rows[b], rows[b + 1], rows[b + 2], rows[b + 3]
        for unit in range(0, units, 2):
            top = unit - unit % BLOCK_ROWS
            sums = zero, zero, zero, zero, zero, zero, zero, zero
            for panel in range(len(panels)):
                j, row = panel * LANES, top * len(panels) + panel * BLOCK_ROWS + unit - top
                x = (
                    simd.load(source, row0, j),
                    simd.load(source, row1, j),
                    simd.load(source, row2, j),
                    simd.load(source, row3, j),
                )
                if unit == 0:
                    for i in range(4):
                        simd.store(panels[panel], b + i, 0, x[i])
                one, other = simd.load(weight, row, 0), simd.load(weight, row + 1, 0)
                sums = (
                    sums[0] + one * x[0],
                    sums[1] + one * x[1],
                    sums[2] + one * x[2],
                    sums[3] + one * x[3],
                    sums[4] + other * x[0],
                    sums[5] + other * x[1],
                    sums[6] + other * x[2],
                    sums[7] + other * x[3],
                )
            for i in range(4):
                buffers.first[unit, b + i] += simd.total(sums[i])
                buffers.first[unit + 1, b + i] += simd.total(sums[4 + i])


@_called
def _first_layer(model: Model, examples: int, buffers: Buffers) -> None:
    """Set the buffers' `first` to `weight @ features.T + bias`, and fill their `panels`."""
    probes, units = len(model.penalties), model.hidden or model.outputs
    for k in range(probes):
        for unit in range(units):
            bias = simd.repeat(model.bias.value, k, unit)
            for b in range(0, examples, LANES):
                simd.store(buffers.first, k * units + unit, b, bias)
    if probes * units <= FEW_UNITS:
        _add_for_few_units(model.weight.value, probes * units, examples, buffers)
    else:
        _add_for_many_units(model.weight.value, examples, buffers)


@_called_with_blas
def _top_layer(model: Model, k: int, examples: int, buffers: Buffers) -> None:
    """Apply the sigmoid to probe k's hidden units, and compute its logits from them."""
    units, outputs = model.hidden, model.outputs
    weight = model.top_weight.value[k, : outputs * units].reshape(outputs, units)
    hidden = buffers.first[k * units : (k + 1) * units]
    logits = buffers.logits[k * outputs : (k + 1) * outputs]
    for unit in range(units):
        for b in range(0, examples, LANES):
            sigmoid = f32(1) / (f32(1) + simd.exp(f32(0) - simd.load(hidden, unit, b)))
            simd.store(hidden, unit, b, sigmoid)
    np.dot(weight, hidden, logits)
    for c in range(outputs):
        bias = simd.repeat(model.top_bias.value, k, c)
        for b in range(0, examples, LANES):
            simd.store(logits, c, b, simd.load(logits, c, b) + bias)


@_called
def _forward(model: Model, data: Data, rows: Array, buffers: Buffers) -> None:
    """Fill the buffers up to `logits` for these examples."""
    _gather(data, rows, buffers)
    _first_layer(model, len(rows), buffers)
    if model.hidden:
        for k in range(len(model.penalties)):
            _top_layer(model, k, len(rows), buffers)


@_called
def _softmax(logits: Array, examples: int) -> None:
    """Replace one probe's (C, B) logits by probabilities."""
    for b in range(0, examples, LANES):
        peak, total = simd.load(logits, 0, b), simd.zeros()
        for c in range(len(logits)):
            peak = simd.maximum(peak, simd.load(logits, c, b))
        for c in range(len(logits)):
            power = simd.exp(simd.load(logits, c, b) - peak)
            simd.store(logits, c, b, power)
            total = total + power
        for c in range(len(logits)):
            simd.store(logits, c, b, simd.load(logits, c, b) / total)


@_compiled
def predict(model: Model, data: Data, rows: Array, buffers: Buffers) -> Array:
    """Return (K, rows) classes, or if there are target distributions, expected grades."""
    predictions = np.zeros((len(model.penalties), len(rows)))
    for start in range(0, len(rows), len(buffers.rows)):
        some = rows[start : start + len(buffers.rows)]
        _forward(model, data, some, buffers)
        for k in range(len(predictions)):
            values = buffers.logits[k * model.outputs : (k + 1) * model.outputs]
            if data.targets.size:
                _softmax(values, len(some))
                for b in range(len(some)):
                    for c in range(len(values)):
                        predictions[k, start + b] += (c + 1.0) * values[c, b]
            else:
                for b in range(len(some)):
                    predictions[k, start + b] = np.argmax(values[:, b])
    return predictions


@_called
def _to_error(values: Array, data: Data, rows: Array, mean_loss: bool) -> None:
    """Replace one probe's (C, B) logits by the loss's gradient, which is 0 in unused columns.

    The loss is the squared error to the target distributions, if there are any.
    """
    outputs, targets = len(values), data.targets
    _softmax(values, len(rows))
    for b in range(len(rows)):
        row = rows[b]
        if targets.size:
            average = f32(0)
            for c in range(outputs):
                average += (values[c, b] - targets[row, c]) * values[c, b]
            for c in range(outputs):
                values[c, b] *= f32(2) * (values[c, b] - targets[row, c] - average)
        else:
            values[data.labels[row], b] -= f32(1)
    terms = f32(len(rows) * (outputs if targets.size else 1) if mean_loss else 1)
    for c in range(outputs):
        for b in range(0, len(rows), LANES):
            simd.store(values, c, b, simd.load(values, c, b) / terms)
        for b in range(len(rows), values.shape[1]):
            values[c, b] = 0


@_inlined
def _update(
    parameter: Parameter,
    row: int,
    column: int,
    gradient: Any,
    penalty: np.float32,
    optimiser: _Optimiser,
) -> None:
    """Apply torch's Adam or RMSprop, with weight decay, to the vector at [row, column]."""
    value = simd.load(parameter.value, row, column)
    square = simd.load(parameter.square, row, column)
    gradient = gradient + penalty * value
    if optimiser.is_adam:
        mean = simd.load(parameter.mean, row, column)
        mean = mean + f32(1 - 0.9) * (gradient - mean)
        simd.store(parameter.mean, row, column, mean)
        square = f32(0.999) * square + f32(1 - 0.999) * gradient * gradient
    else:
        mean = gradient
        square = f32(0.99) * square + f32(1 - 0.99) * gradient * gradient
    simd.store(parameter.square, row, column, square)
    change = optimiser.rate * mean / (simd.sqrt(square) * optimiser.scale + f32(1e-8))
    simd.store(parameter.value, row, column, value - change)


@_called
def _update_probe(
    parameter: Parameter,
    k: int,
    gradient: Array,
    size: int,
    penalty: np.float32,
    optimiser: _Optimiser,
) -> None:
    """Update probe k's row of a bias or top weight from `gradient[0, :size]`."""
    for j in range(size, round_up(size, LANES)):
        gradient[0, j] = 0
    for j in range(0, size, LANES):
        _update(parameter, k, j, simd.load(gradient, 0, j), penalty, optimiser)


@_called_with_blas
def _train_top_layer(model: Model, k: int, buffers: Buffers, optimiser: _Optimiser) -> None:
    """Update probe k's top layer from its error, and replace its hidden units by their error."""
    units, outputs = model.hidden, model.outputs
    weight = model.top_weight.value[k, : outputs * units].reshape(outputs, units)
    hidden = buffers.first[k * units : (k + 1) * units]
    error = buffers.logits[k * outputs : (k + 1) * outputs]
    gradient, penalty = buffers.gradient, model.penalties[k]
    np.dot(weight.T, error, buffers.back)
    np.dot(error, hidden.T, gradient[0, : weight.size].reshape(weight.shape))
    _update_probe(model.top_weight, k, gradient, weight.size, penalty, optimiser)
    _row_sums(error, gradient)
    _update_probe(model.top_bias, k, gradient, len(error), penalty, optimiser)
    for unit in range(len(hidden)):
        for b in range(0, hidden.shape[1], LANES):
            sigmoid, back = simd.load(hidden, unit, b), simd.load(buffers.back, unit, b)
            simd.store(hidden, unit, b, back * (f32(1) - sigmoid) * sigmoid)


@_called
def _train_weight(model: Model, examples: int, buffers: Buffers, optimiser: _Optimiser) -> None:
    """Update the first layer's weight, block by block, from its gradient `error @ features`."""
    error, block, panels = buffers.first, buffers.block, len(buffers.panels)
    zero, penalties = simd.zeros(), model.unit_penalties
    zeros = zero, zero, zero, zero, zero, zero, zero, zero
    for start in range(0, panels, PANELS_AT_ONCE):
        for top in range(0, len(penalties), BLOCK_ROWS):
            for panel in range(start, min(start + PANELS_AT_ONCE, panels)):
                features = buffers.panels[panel]
                sums = _plus_product(zeros, error, top, error.shape[1], features, 0, examples)
                _store_block(block, 0, 0, sums)
                row = top * panels + panel * BLOCK_ROWS
                for i in range(min(BLOCK_ROWS, len(penalties) - top)):
                    gradient = simd.load(block, i, 0)
                    _update(model.weight, row + i, 0, gradient, penalties[top + i], optimiser)


@_called
def _backward(
    model: Model, data: Data, rows: Array, buffers: Buffers, mean_loss: bool, optimiser: _Optimiser
) -> None:
    """Update every parameter, after `_forward` on the same examples."""
    units, outputs = model.hidden or model.outputs, model.outputs
    for k in range(len(model.penalties)):
        _to_error(buffers.logits[k * outputs : (k + 1) * outputs], data, rows, mean_loss)
        if model.hidden:
            _train_top_layer(model, k, buffers, optimiser)
        _row_sums(buffers.first[k * units : (k + 1) * units], buffers.gradient)
        _update_probe(model.bias, k, buffers.gradient, units, model.penalties[k], optimiser)
    _train_weight(model, len(rows), buffers, optimiser)


@_compiled
def train_pass(
    model: Model,
    data: Data,
    rows: Array,
    buffers: Buffers,
    batch_size: int,
    mean_loss: bool,
    adam: bool,
    step: int,
) -> int:
    """Take a step for each minibatch of `rows`, and return the number of steps taken so far."""
    for start in range(0, len(rows), batch_size):
        some, step = rows[start : start + batch_size], step + 1
        optimiser = _Optimiser(adam, f32(1e-2), f32(1))
        if adam:
            rate, scale = 1e-3 / (1 - 0.9 ** float(step)), (1 - 0.999 ** float(step)) ** -0.5
            optimiser = _Optimiser(adam, f32(rate), f32(scale))
        _forward(model, data, some, buffers)
        _backward(model, data, some, buffers, mean_loss, optimiser)
    return step
