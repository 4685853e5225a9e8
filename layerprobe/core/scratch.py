"""Room for arrays that may not fit in memory."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layerprobe.core.devices import CPU, free_memory

VECTORS_SHARE = 0.4  # of free memory


def room_for_vectors(
    shape: tuple[int, ...], folder: Path | None, dtype: DTypeLike = np.float32
) -> NDArray[Any]:
    """An empty array: in memory if it fits, else mapped to a temporary file in `folder`."""
    if np.prod(shape) * np.dtype(dtype).itemsize <= VECTORS_SHARE * free_memory(CPU):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
