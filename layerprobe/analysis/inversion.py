"""Finds the probes that are inverted on a target: that rank its rows the wrong way round."""

import math

from layerprobe.analysis.cells import ScoredCell
from layerprobe.metrics.registry import METRICS


def direction_metric(cell: ScoredCell) -> str | None:
    """Return the metric of a cell that shows an inversion, if it has one. The main one leads."""
    for name in [cell.metric, *METRICS]:
        if name in cell.scores and name in METRICS and METRICS[name].inverted_below is not None:
            return name
    return None


def is_inverted(cell: ScoredCell) -> bool:
    """Return whether the whole 95% interval lies below an AUROC of 50, or a correlation of 0."""
    return _interval_above_chance(cell)[1] < 0


def ranks_rightly(cell: ScoredCell) -> bool:
    """Return whether the whole 95% interval lies above an AUROC of 50, or a correlation of 0."""
    return _interval_above_chance(cell)[0] > 0


def _interval_above_chance(cell: ScoredCell) -> tuple[float, float]:
    """Return the ends of the interval of `direction_metric`, less its chance value, or NaN."""
    name = direction_metric(cell)
    if name is None:
        return math.nan, math.nan
    score, chance = cell.scores[name], METRICS[name].inverted_below or 0
    return score.low - chance, score.high - chance
