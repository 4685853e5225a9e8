"""Detecting sentence vectors that are dominated by the first token or by a single dimension."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints, gather_index, offsets_of
from layerprobe.pooling.token_steps import SKIP_FIRST
from layerprobe.pooling.variants import Variant

NORM_RATIO = 5
VARIANCE_SHARE = 0.5
_MIN_WIDTH = 16  # among fewer dimensions, one may well hold half the variance
_SAMPLE_ROWS = 2000


def first_ratio(norms: NDArray[np.float32], lengths: Ints) -> float:
    """Return the first tokens' mean norm over the other tokens' median norm, or 0 if undefined.

    Args:
        norms: (tokens,) the norm of each token's vector.
        lengths: (sentences,) the number of tokens in each sentence.
    """
    first_tokens = offsets_of(lengths)[:-1][lengths > 0]
    others = np.delete(norms, first_tokens)
    median = float(np.median(others)) if len(others) else 0
    return round(float(norms[first_tokens].mean()) / median, 1) if median else 0


def dominance(
    variant: Variant, ratio: Callable[[str], float], vectors: NDArray[np.float32]
) -> dict[str, float]:
    """Return what dominates a variant's vectors, and by how much.

    Args:
        variant: The variant that made the vectors.
        ratio: Gives a layer's `first_ratio`, or 0 if the variant does not see that token anyway.
        vectors: (sentences, raw_width).

    Returns:
        The first token's norm ratio under 'position', and the largest dimension's percentage of the
            variance under 'dimension'. Each is present only if it reaches its threshold.
    """
    found = {}
    ratios = [
        ratio(layer)
        for layer, pooler, _ in variant.pooled_layers
        if pooler and not pooler.skip_first and pooler.name not in ("first", "last")
    ]
    # The norms are those of a block's heads together, which say nothing of one head.
    if max(ratios, default=0) >= NORM_RATIO and not variant.has_heads:
        found["position"] = max(ratios)
    if not any(step.equalizes for step in variant.pooling.step_chain):
        variances = vectors[:: -(-len(vectors) // _SAMPLE_ROWS)].var(0, dtype=np.float64)
        if variant.fitted:  # its vectors still have the dimensions that /dimN drops
            variances = variances[gather_index(*_kept_columns(variant))]
        if len(variances) >= _MIN_WIDTH and variances.max() > VARIANCE_SHARE * variances.sum():
            found["dimension"] = round(100 * float(variances.max() / variances.sum()))
    return found


def _kept_columns(variant: Variant) -> tuple[Ints, Ints]:
    """Return where each layer starts in the pooled vectors, and how many of its columns stay."""
    return offsets_of(variant.pooled_widths)[:-1], np.array(variant.layer_widths)


def describe_dominance(kind: str, size: float, pooling: str, bound: str = "") -> str:
    """Describe one finding of `dominance`, and name the pooling to use instead.

    Args:
        kind: 'position' or 'dimension'.
        size: The finding's ratio or percentage.
        pooling: The label of the pooling that was used.
        bound: Words to put before the number, such as 'up to '.
    """
    if kind == "dimension":
        return (
            f"one dimension holds {bound}{size:.0f}% of the variance "
            f"(try --pooling {pooling}/standardize)"
        )
    poolers, *steps = pooling.split("/")
    return (
        f"the first token's norm is {bound}{size:.0f} times the others' "
        f"(use --pooling {'/'.join([poolers, SKIP_FIRST, *steps])}, or in a causal model "
        f"--pooling {'/'.join(['last', *steps])})"
    )
