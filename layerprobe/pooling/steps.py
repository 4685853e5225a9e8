"""Post-processing of a layer's pooled vectors: standardising, L2 norm and SIF's projection."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.threads import one_blas_thread

Transform = Callable[[Tensor], Tensor]
"""A function from a (sentences, width) tensor to another with as many rows."""
StepParameters = dict[str, Tensor]
"""What a step has learned from the training vectors, by name. A saved probe keeps these."""


class PoolingStep(NamedTuple):
    """A post-processing step, such as `/l2`."""

    apply: Callable[..., Tensor]
    """Transforms (sentences, width) vectors. It takes the step's parameters as keywords."""
    fit: Callable[[Iterable[Tensor]], StepParameters] | None = None
    """Learns them from the training vectors, given in blocks of (sentences, width)."""
    is_affine: bool = False
    """Whether it can be folded into a linear probe's weights."""


def _unit_length(vectors: Tensor) -> Tensor:
    """Scale each row of (sentences, width) to length 1. Rows of zeros stay zeros."""
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors / lengths.where(lengths > 0, 1)


def _fit_scaling(blocks: Iterable[Tensor]) -> StepParameters:
    """Return the (width,) mean and scale that give each dimension zero mean and unit variance."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    for block in blocks:
        scaler.partial_fit(block.double().numpy())
    return {"mean": torch.from_numpy(scaler.mean_), "scale": torch.from_numpy(scaler.scale_)}


def _standardize(vectors: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return ((vectors - mean) / scale).to(vectors.dtype)


def fit_component(blocks: Iterable[Tensor]) -> StepParameters:
    """Return the uncentred vectors' first right singular vector, as a (width, 1) `component`."""
    from scipy.linalg import eigh

    with one_blas_thread():  # torch, NumPy and SciPy take turns here
        gram = np.asarray(sum(x.T @ x for x in (block.double().numpy() for block in blocks)))
        top = torch.from_numpy(eigh(gram, subset_by_index=[len(gram) - 1] * 2)[1]).float()
    return {"component": top}


def _remove_component(vectors: Tensor, component: Tensor) -> Tensor:
    top = component.to(vectors.dtype)
    return vectors - (vectors @ top) @ top.T


SIF_STEP = PoolingStep(_remove_component, fit_component, is_affine=True)
"""The last step of SIF pooling, which projects out the vectors' common component."""

STEPS = {
    "standardize": PoolingStep(_standardize, _fit_scaling, is_affine=True),
    "l2": PoolingStep(_unit_length),
}
