"""PCA whitening, which turns vectors into uncorrelated components of variance 1."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from layerprobe.core.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor


# A direction counts as empty if its variance could be rounding. Each bound is relative to the
# dimensions that the direction is made of, so that one huge dimension hides no other direction.
_SHARE_OF_VARIANCE = 1e-5  # bfloat16 rounds by about 3e-6 of a value's square
_SHARE_OF_SQUARED_MEAN = 2.0**-22  # float16's largest relative error, squared
_FLOAT16_VARIANCE = 4e-8  # of its rounding error, on average, as a share of a value's square
_MOST_EMPTY_SHARE, _MOST_NOISE_SHARE = 0.05, 0.001


def fit_whitening(blocks: Iterable[Tensor], components: int | None = None) -> dict[str, Tensor]:
    """Return the (width,) `mean` and the (width, components) `matrix` that whiten some vectors.

    The columns are the principal components in falling order of variance, each divided by its
    standard deviation, and signed so that its largest entry is positive. Directions in which the
    vectors do not vary beyond rounding, such as the one that LayerNorm removes, would be amplified
    noise. They come last, as columns of zeros.

    Args:
        blocks: The training vectors, in blocks of (sentences, width).
        components: How many columns to keep. By default, all.
    """
    mean, covariance = _mean_and_covariance(blocks)
    variances, directions = torch.linalg.eigh(covariance)
    rounding = _SHARE_OF_VARIANCE * covariance.diagonal() + _SHARE_OF_SQUARED_MEAN * mean**2
    solver_error = len(mean) * torch.finfo(torch.float64).eps * variances.abs().max()
    has_variance = variances > rounding @ directions**2 + solver_error
    kept = has_variance.nonzero()[:, 0].flip(0)[:components]
    variances, directions = variances[kept], directions[:, kept]
    signs = directions[directions.abs().argmax(0), torch.arange(len(kept))].sign()
    matrix = torch.zeros(len(mean), components or len(mean), dtype=torch.float32)
    matrix[:, : len(kept)] = directions * signs / variances.sqrt()
    return {"mean": mean, "matrix": matrix}


def whiten(vectors: Tensor, mean: Tensor, matrix: Tensor) -> Tensor:
    """Map (sentences, width) to (sentences, components), with what `fit_whitening` found."""
    return (vectors - mean).to(vectors.dtype) @ matrix.to(vectors.dtype)


def whitening_notes(parameters: dict[str, Tensor], from_float16: bool) -> list[str]:
    """Return clauses on empty components and on rounding, if these are a whitening's parameters.

    `from_float16` says whether the vectors were pooled from values that were rounded to float16.
    """
    if "matrix" not in parameters:
        return []
    mean, matrix, notes = parameters["mean"], parameters["matrix"].double(), []
    total, filled = matrix.shape[1], int(matrix.any(0).sum())
    # One empty component is to be expected of any layer that ends in LayerNorm.
    if total - filled > max(1, _MOST_EMPTY_SHARE * total) or not filled:
        notes.append(
            f"the training vectors vary in only {filled} directions, so {total - filled} of the "
            f"{total} whitened dimensions are zeros"
        )
    noise = _FLOAT16_VARIANCE * float((mean**2 @ matrix**2).sum()) / max(filled, 1)
    if from_float16 and noise > _MOST_NOISE_SHARE:
        notes.append(
            f"the vectors vary so little that rounding to float16 may be {noise:.1%} of the "
            "whitened variance (use --dtype float32, or keep fewer components with /dimN)"
        )
    return notes


def _mean_and_covariance(blocks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the (width,) mean and (width, width) sample covariance in float64, in one pass."""
    count, origin = 0, None
    for block in blocks:
        # A row with NaN then spoils only its own vector, and the error for that names its text.
        rows = block.double().nan_to_num(0, 0, 0)
        if origin is None:  # sums around a point near the mean lose no digits
            origin = rows.mean(0)
            total, products = torch.zeros_like(origin), origin.new_zeros(len(origin), len(origin))
        rows -= origin
        count += len(rows)
        total += rows.sum(0)
        products.addmm_(rows.T, rows)
    assert origin is not None, "there is no vector to fit on"
    products.addr_(total, total, alpha=-1 / count)
    return origin + total / count, products.div_(max(count - 1, 1))
