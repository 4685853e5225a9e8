"""Provides the checksum function, the `DamagedStore` error and the delays between retries."""

import random
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from fastcrc import crc32

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath


class DamagedStore(LayerprobeError):
    """Stored data is missing, or is not what its record says."""

    def __init__(self, path: StoragePath, problem: str) -> None:
        super().__init__(
            f"{path} {problem}. Run the extract or sweep command that made this store again; "
            "it recomputes only what is lost."
        )
        self.path = path
        self.problem = problem
        self.summary = f"{path} {problem}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.problem)


def checksum(data: Any, running: int = 0) -> int:
    """Return the CRC-32C of a contiguous buffer, continuing from `running`.

    zarr's implementation is half as fast.
    """
    view: Any = np.frombuffer(data, np.uint8).data
    return int(crc32.iscsi(view, running))


def retries(count: int = 8) -> Iterator[int]:
    """Yield attempt numbers from 0, with a growing random pause before each retry.

    This is for files that another run may be changing at the same time.
    """
    for attempt in range(count):
        if attempt > 0:
            time.sleep(random.SystemRandom().uniform(0.5, 1) * 0.02 * 2**attempt)
        yield attempt
