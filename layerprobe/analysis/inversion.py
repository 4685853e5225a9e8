"""Finds the probes that are inverted on a target: that rank its rows the wrong way round."""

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
    name = direction_metric(cell)
    if name is None:
        return False
    return cell.scores[name].high < (METRICS[name].inverted_below or 0)
