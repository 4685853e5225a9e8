"""Gives Numba a `Vector` of float32 values, which stays in the processor's vector registers.

Numba vectorises simple loops by itself, but it cannot keep the sums of a matrix product in
registers, and it calls `exp` one value at a time. The operations here are LLVM's generic ones, so
they compile for any processor. They can be called only from compiled functions, and check no
bounds. An `@intrinsic` gets Numba's types of its arguments, and returns its signature and a
function that emits its LLVM instructions. Callers leave out its first argument.

A matrix is a two-dimensional float32 array whose rows are contiguous. `a + b`, `a - b`, `a * b`
and `a / b` work on two vectors, or on a vector and a float32.

Numba's cache of `steps.py` does not notice a change to this file. After one, update `SIMD_CHECKSUM`
there, as a test demands.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config
from numba.extending import (
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]  # which NUMBA_CPU_FEATURES sets
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES

LANES = 32 if "+avx512f" in _FEATURES else 8
"""The values in a vector. Eight vectors fill half the registers of AVX-512, AVX2 or Arm's Neon."""
SQUARE = min(LANES, 16)
"""The side of the squares that `transpose_square` moves."""

f32 = np.float32
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR, _LINE = ir.VectorType(_FLOAT, LANES), ir.VectorType(_FLOAT, SQUARE)


class Vector(types.Type):
    """Numba's type for `LANES` float32 values."""

    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a `Vector` is one LLVM vector."""

    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


_vector = Vector()


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Emit the address of `matrix[row, column]`. `kind` is the matrix's Numba type."""
    array = context.make_array(kind)(context, builder, matrix)
    row_bytes = builder.extract_value(array.strides, 0)
    start = builder.bitcast(array.data, cgutils.voidptr_t)
    start = builder.gep(start, [builder.mul(row, row_bytes)])
    return builder.gep(builder.bitcast(start, _FLOAT.as_pointer()), [column])


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Emit a vector of these lanes of `first` followed by `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(lanes))(lanes))


def _as_vector(builder: Any, value: Any) -> Any:
    """Emit a vector with a float32 in every lane. A vector stays as it is."""
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, _INT(0))
    return _shuffle(builder, first, first, [0] * LANES)


@intrinsic
def zeros(typing: Any) -> Any:
    """Return a vector of zeros."""
    return _vector(), lambda *_: _VECTOR(None)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return `matrix[row, column : column + LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, matrix, *arguments)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _vector(matrix, types.intp, types.intp), emit


@intrinsic
def repeat(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return a vector with `matrix[row, column]` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(builder, builder.load(_address(context, builder, matrix, *arguments)))

    return _vector(matrix, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, values: Any) -> Any:
    """Set `matrix[row, column : column + LANES]` to a vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, matrix, *arguments[:3])
        builder.store(arguments[3], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(matrix, types.intp, types.intp, _vector), emit


@intrinsic
def sqrt(typing: Any, values: Any) -> Any:
    """Return the square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _vector(_vector), emit


@intrinsic
def total(typing: Any, values: Any) -> Any:
    """Return the sum of the lanes, which it adds pairwise."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while half := sums.type.count // 2:
            lower = _shuffle(builder, sums, sums, list(range(half)))
            upper = _shuffle(builder, sums, sums, list(range(half, 2 * half)))
            sums = builder.fadd(lower, upper)
        return builder.extract_element(sums, _INT(0))

    return types.float32(_vector), emit


@intrinsic
def maximum(typing: Any, values: Any, others: Any) -> Any:
    """Return the larger of each lane and of a float32 or another vector's lane."""
    return _vector(_vector, others), partial(_emit_choice, "<")


@intrinsic
def minimum(typing: Any, values: Any, others: Any) -> Any:
    """Return the smaller of each lane and of a float32 or another vector's lane."""
    return _vector(_vector, others), partial(_emit_choice, ">")


def _emit_choice(comparison: str, context: Any, builder: Any, signature: Any, pair: Any) -> Any:
    """Emit the second of a pair where the comparison holds. NaN in the first is kept."""
    first, second = pair[0], _as_vector(builder, pair[1])
    return builder.select(builder.fcmp_ordered(comparison, first, second), second, first)


@intrinsic
def _low_bits_as_exponent(typing: Any, values: Any) -> Any:
    """Return 2 ** (n - 127), where n is in the lowest 8 bits of each lane. For n = 0 it is 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(_INT, LANES)
        shifted = builder.shl(builder.bitcast(arguments[0], integers), integers([23] * LANES))
        return builder.bitcast(shifted, _VECTOR)

    return _vector(_vector), emit


@register_jitable(forceinline=True)
def exp(values: Any) -> Any:
    """Return e to the power of each lane, by the polynomial of Cephes' `expf`.

    The error is about one unit in the last place. Lanes are first clipped to [-88, 88], so the
    result is finite, and at the lower end it is 0.
    """
    x = minimum(maximum(values, f32(-88)), f32(88))
    # x = n log(2) + r. Adding 1.5 * 2**23 rounds to an integer, which lands in the lowest bits.
    offset = f32(1.5 * 2**23 + 127)
    rounded = x * f32(1.44269504088896341) + offset
    n = rounded - offset
    r = x - n * f32(0.693359375) + n * f32(2.12194440e-4)  # log(2) in two parts, for accuracy
    series = r * f32(1.9875691500e-4) + f32(1.3981999507e-3)
    series = series * r + f32(8.3334519073e-3)
    series = series * r + f32(4.1665795894e-2)
    series = series * r + f32(1.6666665459e-1)
    series = series * r + f32(5.0000001201e-1)
    return (series * (r * r) + r + f32(1)) * _low_bits_as_exponent(rounded)


@intrinsic
def transpose_square(
    typing: Any, source: Any, row: Any, column: Any, target: Any, to_row: Any, to_column: Any
) -> Any:
    """Copy the square at `source[row, column]`, transposed, to `target[to_row, to_column]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def lines_of(kind: Any, matrix: Any, top: Any, left: Any) -> list[Any]:
            rows = [builder.add(top, top.type(i)) for i in range(SQUARE)]
            starts = [_address(context, builder, kind, matrix, each, left) for each in rows]
            return [builder.bitcast(start, _LINE.as_pointer()) for start in starts]

        lines = [builder.load(line, align=4) for line in lines_of(source, *arguments[:3])]
        places = lines_of(target, *arguments[3:])
        for line, place in zip(_transposed(builder, lines), places, strict=True):
            builder.store(line, place, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Emit a square's transpose, by interleaving its upper and lower lines log2(SQUARE) times."""
    half = SQUARE // 2
    interleaved = [lane + offset for lane in range(SQUARE) for offset in (0, SQUARE)]
    for _ in range(half.bit_length()):
        lines = [
            _shuffle(builder, upper, lower, lanes)
            for upper, lower in zip(lines[:half], lines[half:], strict=True)
            for lanes in (interleaved[:SQUARE], interleaved[SQUARE:])
        ]
    return lines


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    """Make an arithmetic operator work on vectors. A product and a sum may fuse into one step."""

    pairs = [(_vector, _vector), (_vector, types.float32), (types.float32, _vector)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [_as_vector(builder, argument) for argument in arguments]
        return getattr(builder, instruction)(*operands, flags=["contract"])

    register_types: Any = type_callable(function)
    register_types(lambda _: lambda a, b: _vector if (a, b) in pairs else None)
    for pair in pairs:
        lower_builtin(function, *pair)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
