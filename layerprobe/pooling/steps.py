"""Post-processing of a layer's pooled vectors: standardising, L2 norm and SIF's projection."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.threads import one_blas_thread

Transform = Callable[[Tensor], Tensor]
"""A function from a (sentences, width) tensor to another with as many rows."""


class PoolingStep(NamedTuple):
    """A post-processing step, such as `/l2`."""

    make: Callable[[Iterable[Tensor]], Transform]
    """Builds the transform from the training vectors, given in blocks of (sentences, width)."""
    fitted: bool
    """Whether the transform depends on the training vectors."""


def _unit_length(vectors: Tensor) -> Tensor:
    """Scale each row of (sentences, width) to length 1. Rows of zeros stay zeros."""
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors / lengths.where(lengths > 0, 1)


def _standardizer(blocks: Iterable[Tensor]) -> Transform:
    """Fit a transform that gives each dimension zero mean and unit variance on `blocks`."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    for block in blocks:
        scaler.partial_fit(block.double().numpy())
    mean = torch.from_numpy(scaler.mean_)
    scale = torch.from_numpy(scaler.scale_)
    return lambda vectors: ((vectors - mean) / scale).float()


def component_remover(blocks: Iterable[Tensor]) -> Transform:
    """Fit SIF's last step, which projects out the uncentred vectors' first right singular vector.

    `blocks` are the training vectors, each (sentences, width). The transform keeps the shape.
    """
    from scipy.linalg import eigh

    with one_blas_thread():  # torch, NumPy and SciPy take turns here
        gram = np.asarray(sum(x.T @ x for x in (block.double().numpy() for block in blocks)))
        top = torch.from_numpy(eigh(gram, subset_by_index=[len(gram) - 1] * 2)[1]).float()
    return lambda vectors: vectors - (vectors @ top) @ top.T


STEPS = {
    "standardize": PoolingStep(_standardizer, fitted=True),
    "l2": PoolingStep(lambda _: _unit_length, fitted=False),
}
