"""Noticing when one position or one dimension decides most of a sentence vector."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints, offsets_of
from layerprobe.pooling.variants import Variant

NORM_RATIO, VARIANCE_SHARE = 5, 0.5
_LEAST_WIDTH = 16  # among fewer dimensions, one may well hold half the variance
_SAMPLE_ROWS = 2000


def first_ratio(norms: NDArray[np.float32], lengths: Ints) -> float:
    """The first tokens' mean norm over the others' median norm; 0 if that is undefined."""
    firsts = offsets_of(lengths)[:-1][lengths > 0]
    others = np.delete(norms, firsts)
    usual = float(np.median(others)) if len(others) else 0
    return round(float(norms[firsts].mean()) / usual, 1) if usual else 0


def dominance(
    variant: Variant, ratio: Callable[[str], float], vectors: NDArray[np.float32]
) -> dict[str, float]:
    """What dominates a variant's vectors, and by how much.

    `ratio` gives a layer's `first_ratio`, or 0 if the variant does not see that token anyway.
    """
    found = {}
    exposed = [
        ratio(layer)
        for layer, pooler, _ in variant.ingredients
        if pooler and not pooler.skip_first and pooler.name not in ("first", "last")
    ]
    if max(exposed, default=0) >= NORM_RATIO:
        found["position"] = max(exposed)
    if "standardize" not in variant.pooling.steps and vectors.shape[1] >= _LEAST_WIDTH:
        variances = vectors[:: -(-len(vectors) // _SAMPLE_ROWS)].var(0, dtype=np.float64)
        if variances.max() > VARIANCE_SHARE * variances.sum():
            found["dimension"] = round(100 * float(variances.max() / variances.sum()))
    return found


def advice(kind: str, size: float, bound: str = "") -> str:
    """One finding of `dominance` in words, with the step that helps."""
    if kind == "dimension":
        return f"one dimension holds {bound}{size:.0f}% of the variance (try /standardize)"
    return f"the first token's norm is {bound}{size:.0f} times the others' (try /skip-first)"
