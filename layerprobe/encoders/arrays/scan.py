"""Reads all of a user's arrays once, for their key, their identical rows and their bad values."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.progress import progress
from layerprobe.core.ragged import Ints
from layerprobe.encoders.arrays.layers import ArrayLayer

LARGEST = 1e15
"""Sums of squares overflow float32 beyond about this size, and vanish below its inverse."""
_BLOCK_VALUES = 1 << 24


@dataclass(frozen=True)
class ArrayScan:
    """What one pass over the values found."""

    sha256: str
    """Of the values as float32, so the file's format does not matter."""
    first_identical: Ints
    """(rows,) the first row that equals each row in every layer. Mostly that is the row itself."""
    bad_rows: Mapping[str, NDArray[np.bool_]]
    """For each layer, (rows,): whether a row holds NaN, infinity or a value beyond `LARGEST`."""
    peaks: Mapping[str, float]
    """Each layer's largest absolute value, outside its bad rows."""


def block_rows(layers: Iterable[ArrayLayer]) -> int:
    """Return how many rows of these layers to hold in memory at once."""
    return max(1, _BLOCK_VALUES // sum(layer.width for layer in layers))


def scan_layers(layers: Mapping[str, ArrayLayer], title: str) -> ArrayScan:
    """Read the layers a block of rows at a time. `title` names them in the progress bar."""
    rows, step = next(iter(layers.values())).rows, block_rows(layers.values())
    bad_rows = {name: np.zeros(rows, bool) for name in layers}
    peaks, row_digests = dict.fromkeys(layers, 0.0), np.empty(rows, "S32")
    with progress(f"Reading {title}", rows, "rows") as advance, np.errstate(all="ignore"):
        for start in range(0, rows, step):
            hashes = [hashlib.sha256() for _ in range(min(step, rows - start))]
            for name, layer in layers.items():
                values = layer.read(start, start + step)
                sizes = np.abs(values).max(1)
                is_good = sizes <= LARGEST  # false for NaN
                bad_rows[name][start : start + step] = ~is_good
                peaks[name] = max(peaks[name], float(sizes[is_good].max(initial=0)))
                plain = np.ascontiguousarray(values + 0.0, "<f4")  # adding 0 turns -0 into 0
                for row_hash, row in zip(hashes, plain, strict=True):
                    row_hash.update(row)
            row_digests[start : start + step] = [row_hash.digest() for row_hash in hashes]
            advance(len(hashes))
    _, first, of_row = np.unique(row_digests, return_index=True, return_inverse=True)
    sha256 = hashlib.sha256(row_digests.tobytes()).hexdigest()
    return ArrayScan(sha256, first[of_row], bad_rows, peaks)
