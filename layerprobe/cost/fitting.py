"""The memory and time of fitting those pooling steps that decompose a matrix, such as `/whiten`."""

from __future__ import annotations

import time
from functools import cache

from layerprobe.core.lazy import torch
from layerprobe.cost.made_up import made_up_vectors
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import default_training_rows
from layerprobe.evaluation.kinds import task_kind
from layerprobe.pooling.variants import Variant
from layerprobe.pooling.whitening import fit_whitening

_MATRICES_AT_ONCE = 5  # in float64: the covariance, its eigenvectors and the solver's workspace
_TIMED_WIDTH, _TIMED_ROWS = 512, 2048


def fitting_bytes(variant: Variant) -> int:
    """Return the memory that fitting a variant's steps takes, beside its vectors."""
    shapes = variant.decompositions
    widest = max((taken for taken, _ in shapes), default=0)
    return 8 * _MATRICES_AT_ONCE * widest**2 + 4 * sum(taken * given for taken, given in shapes)


def fitting_seconds(variant: Variant, examples: Examples, kfold: int) -> float:
    """Return the time to fit and apply one cell's steps, from timing narrower made-up vectors."""
    if not variant.decompositions or not task_kind(examples.task).uses_vectors:
        return 0
    # One fit is scored, or one for each fold, and one more is saved.
    fits = 1 + (kfold if task_kind(examples.task).tests_every_row else 1)
    training = examples.sides * len(default_training_rows(examples))
    seconds = 0.0
    for taken, given in variant.decompositions:
        width = min(taken, _TIMED_WIDTH)
        fixed, per_row = _time_fit(width)
        products = training * taken**2 + examples.vector_count * taken * given / 2  # in float32
        seconds += fixed * (taken / width) ** 3 + per_row * products / width**2
    return fits * seconds


@cache
def _time_fit(width: int) -> tuple[float, float]:
    """Return the seconds that whitening takes whatever its rows, and those that each row adds."""
    block, times = torch.from_numpy(made_up_vectors(_TIMED_ROWS, width)[0]), []
    for blocks in (1, 1, 3):  # the first warms up
        began = time.perf_counter()
        fit_whitening([block] * blocks)
        times.append(time.perf_counter() - began)
    per_block = max(times[2] - times[1], 0) / 2
    return max(times[1] - per_block, 0), per_block / _TIMED_ROWS
