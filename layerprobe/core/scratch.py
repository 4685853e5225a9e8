"""Allocating arrays that fall back on a memory-mapped temporary file if they exceed memory."""

import errno
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layerprobe.core.devices import cpu, free_memory
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import try_preallocate
from layerprobe.core.units import human_bytes

VECTORS_SHARE = 0.4  # of free memory
_WRITE_BYTES = 1 << 22


def allocate_vectors(
    shape: tuple[int, ...], folder: Path | None, dtype: DTypeLike = np.float32
) -> NDArray[Any]:
    """Return an uninitialised array, in memory if it fits, or else mapped to a file in `folder`.

    If `folder` is None, the system's temporary folder is used.
    """
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if size <= VECTORS_SHARE * free_memory(cpu()):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            _reserve_disk(file, size)
        except OSError as error:
            raise LayerprobeError(
                f"{human_bytes(size)} of vectors fit neither in memory nor in "
                f"{folder or tempfile.gettempdir()}: {error.strerror}. Free some disk there, allow "
                "more --memory, or use --limit."
            ) from error
        return np.memmap(file, dtype, "w+", shape=shape)


def _reserve_disk(file: IO[bytes], size: int) -> None:
    """Reserve `size` bytes of disk for a file, or raise OSError.

    A write to a mapped page that the disk has no block for would end the process with SIGBUS.
    """
    if (code := try_preallocate(file.fileno(), size)) in (errno.ENOSPC, errno.EDQUOT):
        raise OSError(code, os.strerror(code))
    if code or sys.platform != "linux":  # this file system gives blocks only for writes
        for start in range(0, size, _WRITE_BYTES):
            file.write(bytes(min(_WRITE_BYTES, size - start)))
        file.flush()
        os.fsync(file.fileno())  # NFS tells of a full disk no sooner
