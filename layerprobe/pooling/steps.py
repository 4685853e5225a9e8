"""What can be done to a layer's sentence vectors after pooling. Some of it is fitted first."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.threads import one_blas_thread

Transform = Callable[[Tensor], Tensor]


class PoolingStep(NamedTuple):
    """`make` gets the training vectors, in blocks of (sentences, width)."""

    make: Callable[[Iterable[Tensor]], Transform]
    fitted: bool


def _unit_length(vectors: Tensor) -> Tensor:
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors / lengths.where(lengths > 0, 1)


def _standardizer(blocks: Iterable[Tensor]) -> Transform:
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    for block in blocks:
        scaler.partial_fit(block.double().numpy())
    mean, scale = torch.from_numpy(scaler.mean_), torch.from_numpy(scaler.scale_)
    return lambda vectors: ((vectors - mean) / scale).float()


def component_remover(blocks: Iterable[Tensor]) -> Transform:
    """SIF's last step: project out the first right singular vector of the uncentred vectors."""
    from scipy.linalg import eigh

    with one_blas_thread():  # torch, NumPy and SciPy take turns here
        gram = np.asarray(sum(x.T @ x for x in (block.double().numpy() for block in blocks)))
        top = torch.from_numpy(eigh(gram, subset_by_index=[len(gram) - 1] * 2)[1]).float()
    return lambda vectors: vectors - (vectors @ top) @ top.T


STEPS = {
    "standardize": PoolingStep(_standardizer, fitted=True),
    "l2": PoolingStep(lambda _: _unit_length, fitted=False),
}
