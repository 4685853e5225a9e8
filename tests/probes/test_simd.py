"""The vector operations of the CPU engine, against NumPy."""

import zlib
from pathlib import Path

import numba
import numpy as np

from layerprobe.probes import simd, steps
from layerprobe.probes.simd import LANES, SQUARE


@numba.njit(fastmath={"contract"})
def exp_in_place(matrix):
    for row in range(len(matrix)):
        simd.store(matrix, row, 0, simd.exp(simd.load(matrix, row, 0)))


def test_exp_is_within_two_units_in_the_last_place():
    values = np.linspace(-87, 88, 4096 * LANES, dtype=np.float32).reshape(-1, LANES)
    expected = np.exp(values.astype(np.float64)).astype(np.float32)
    exp_in_place(values)
    np.testing.assert_array_max_ulp(values, expected, 2)


def test_exp_of_extreme_values():
    values = np.zeros((1, LANES), np.float32)
    values[0, :5] = -np.inf, -1e30, -104, np.nan, np.inf
    exp_in_place(values)
    np.testing.assert_array_equal(values[0, [0, 1, 2, 3, 5]], [0, 0, 0, np.nan, 1])
    assert 1e38 < values[0, 4] < np.inf


def test_a_square_is_transposed_to_its_place_and_nothing_else_changes():
    source = np.arange(40 * 50, dtype=np.float32).reshape(40, 50)
    found, expected = np.zeros((2, 30, 35), np.float32)
    numba.njit(lambda a, b: simd.transpose_square(a, 3, 5, b, 7, 2))(source, found)
    expected[7 : 7 + SQUARE, 2 : 2 + SQUARE] = source[3 : 3 + SQUARE, 5 : 5 + SQUARE].T
    np.testing.assert_array_equal(found, expected)


def test_a_change_to_these_operations_also_changes_the_file_that_numba_caches():
    assert zlib.crc32(Path(simd.__file__).read_text().encode()) == steps.SIMD_CHECKSUM
