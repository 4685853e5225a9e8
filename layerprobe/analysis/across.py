"""Summaries across tasks and layers."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from layerprobe.analysis.cells import ScoredCell

_FEWEST_VARIANTS = 3


class MixWeights(NamedTuple):
    """A trained scalar mix."""

    weights: dict[str, float]
    gamma: float
    centre: float | None
    """The mean layer under the weights (Tenney, Das and Pavlick 2019), if all are numbered."""


def mix_of(cell: ScoredCell) -> MixWeights | None:
    """None unless the cell trained one."""
    weights = {
        name.removeprefix("mix_weight:"): estimate.value
        for name, estimate in cell.estimates.items()
        if name.startswith("mix_weight:")
    }
    if not weights:
        return None
    numbered = all(layer.isdecimal() for layer in weights)
    centre = sum(int(layer) * weight for layer, weight in weights.items()) if numbered else None
    return MixWeights(weights, cell.estimates["mix_gamma"].value, centre)


def task_correlations(cells: Sequence[ScoredCell]) -> pd.DataFrame | None:
    """Spearman's rho over the variants: probing tasks down, and downstream tasks across.

    It has no p-values, as an encoder's layers are not independent. None if nothing is defined.
    """
    scores: dict[str, dict[tuple[str, str, str], float]] = {}
    probing = {}
    for cell in cells:
        variant = cell.encoder, cell.layers, cell.pooling
        scores.setdefault(cell.task, {})[variant] = cell.test.value
        probing[cell.task] = cell.run.info["tasks"][cell.task]["probing"]
    down = [task for task in scores if probing[task]]
    across = [task for task in scores if not probing[task]]
    table = pd.DataFrame(scores).corr("spearman", _FEWEST_VARIANTS).loc[down, across]
    return table if table.notna().any(axis=None) else None
