"""Made-up vectors, on which probes are timed before any real ones exist."""

import numpy as np
from numpy.typing import NDArray


def made_up_vectors(rows: int, width: int) -> NDArray[np.float32]:
    """Return (1, rows, width) vectors that slow solvers down as real ones do.

    They have a few strong directions and an offset.
    """
    vectors = np.random.default_rng(0).standard_normal((1, rows, width), np.float32)
    vectors *= 3 / np.sqrt(np.arange(1, width + 1, dtype=np.float32))
    vectors += 0.2
    return vectors
