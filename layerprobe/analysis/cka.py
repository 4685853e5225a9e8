"""Compares variants by linear centred kernel alignment, CKA (Kornblith et al. 2019).

Each cell keeps the Gram matrix of a fixed sample of its vectors, so variants from any runs can be
compared without their stores. The sample is small beside the width, so the estimator is the
unbiased one of Song et al. 2012; the plain one would call unrelated layers alike.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.analysis.cells import ScoredCell
from layerprobe.core.ragged import Ints
from layerprobe.core.threads import one_blas_thread

_SAMPLE_SIZE, _FEWEST_VECTORS = 256, 4


def sample_rows(count: int) -> Ints:
    """Return the sorted numbers of a fixed sample of at most 256 out of `count` rows."""
    return np.sort(np.random.RandomState(0).permutation(count)[:_SAMPLE_SIZE])


def gram_of(vectors: NDArray[np.float32]) -> NDArray[np.float16]:
    """Return the upper triangle of the U-centred Gram matrix of (n, width) vectors.

    The result has shape (n * (n - 1) / 2,) and a root mean square of 1. It holds only zeros if the
    vectors are all equal, and a single zero if there are fewer than four.
    """
    n, shifted = len(vectors), vectors.astype(float) - vectors[0]
    if n < _FEWEST_VECTORS:
        return np.zeros(1, np.float16)
    with one_blas_thread():  # it runs between one probe and the next
        gram = shifted @ shifted.T
    np.fill_diagonal(gram, 0)
    sums = gram.sum(0) / (n - 2)
    upper = (gram - sums - sums[:, None] + sums.sum() / (n - 1))[np.triu_indices(n, 1)]
    return np.asarray(upper / (np.sqrt(np.mean(upper**2)) or 1), np.float16)


def cka_matrix(cells: Sequence[ScoredCell]) -> pd.DataFrame | None:
    """Return the (variants, variants) CKA, averaged over the tasks that two variants share.

    It is NaN for a pair that shares none. The result is None if there are not two variants to
    compare.
    """
    positions: dict[tuple[str, str, str], int] = {}
    by_data: dict[str, dict[int, ScoredCell]] = {}
    for cell in cells:
        position = positions.setdefault((cell.encoder, cell.layers, cell.pooling), len(positions))
        by_data.setdefault(cell.run.info["tasks"][cell.task]["hash"], {})[position] = cell
    totals, counts = np.zeros((2, len(positions), len(positions)))
    for same_data in by_data.values():
        saved = {position: cell.array("gram") for position, cell in same_data.items()}
        if grams := {position: g for position, g in saved.items() if g is not None and g.any()}:
            table = np.array(list(grams.values()), np.float32)
            table /= np.linalg.norm(table, axis=1, keepdims=True)
            totals[np.ix_(list(grams), list(grams))] += table @ table.T
            counts[np.ix_(list(grams), list(grams))] += 1
    if (known := counts.diagonal() > 0).sum() < 2:
        return None
    index = pd.MultiIndex.from_tuples(list(positions), names=["encoder", "layers", "pooling"])
    means = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)
    return pd.DataFrame(means[known][:, known].clip(-1, 1), index[known], index[known])
