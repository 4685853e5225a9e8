"""The registry of steps that act on a layer's pooled vectors, such as `/l2` and `/whiten`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerprobe.core.lazy import torch
from layerprobe.core.threads import one_blas_thread
from layerprobe.pooling.whitening import fit_whitening, whiten

if TYPE_CHECKING:
    from torch import Tensor

Transform = Callable[["Tensor"], "Tensor"]
"""A function from a (sentences, width) tensor to another with as many rows."""
StepParameters = dict[str, "Tensor"]
"""What a step has learned from the training vectors, by name. Its cell keeps these."""


class PoolingStep(NamedTuple):
    """A post-processing step, such as `/l2`."""

    apply: Callable[..., Tensor]
    """Transforms (sentences, width) vectors. It takes the step's parameters as keywords."""
    fit: Callable[..., StepParameters] | None = None
    """Learns them from the training vectors, given in blocks of (sentences, width)."""
    is_affine: bool = False
    """Whether it can be folded into a linear probe's weights."""
    width: int | None = None
    """The width of its result, if that is not the width of its input."""
    equalizes: bool = False
    """Whether it gives all dimensions the same variance, so that none can dominate."""
    decomposes: bool = False
    """Whether `fit` decomposes a (width, width) matrix, and takes how many `components` to keep."""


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
    "standardize": PoolingStep(_standardize, _fit_scaling, is_affine=True, equalizes=True),
    "l2": PoolingStep(_unit_length),
    "whiten": PoolingStep(whiten, fit_whitening, is_affine=True, equalizes=True, decomposes=True),
}
"""The steps that have one name. `named_step` also knows `/dimN`, for any N."""


def _first_dimensions(count: int, vectors: Tensor) -> Tensor:
    return vectors[:, :count]


@cache
def named_step(name: str) -> PoolingStep | None:
    """Return the step with this name, such as 'l2' or 'dim128', or None if there is none."""
    if found := re.fullmatch(r"dim([1-9][0-9]{0,8})", name):
        count = int(found[1])
        return PoolingStep(partial(_first_dimensions, count), is_affine=True, width=count)
    return STEPS.get(name)


def step_chain(names: Sequence[str]) -> list[PoolingStep]:
    """Return the step for each of these valid names.

    In `/whiten/dim128`, the whitening gives only the 128 components that are used, which saves time
    and most of the saved matrix.
    """
    chain: list[PoolingStep] = []
    for name in names:
        step = named_step(name)
        assert step is not None, name
        if step.width and chain and chain[-1].decomposes:
            assert chain[-1].fit is not None
            fit = partial(chain[-1].fit, components=step.width)
            chain[-1] = chain[-1]._replace(fit=fit, width=step.width)
        chain.append(step)
    return chain
