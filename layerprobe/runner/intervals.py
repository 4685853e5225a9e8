"""What is saved of a cell beside its scores: intervals, and what later comparisons need."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.analysis.cka import gram_of, sample_rows
from layerprobe.analysis.metrics import bootstrap, dev_metric
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.outcome import Outcome
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell, CellResult


def add_intervals(
    cell: Cell,
    outcome: Outcome,
    examples: Examples,
    details: dict[str, Any],
    arrays: dict[str, NDArray[Any]],
) -> CellResult:
    """Add the intervals. The draws are kept, each after its step, for the paired tests."""
    table, dev = pd.DataFrame(outcome.columns(examples)), dev_metric(cell.metric, outcome.metrics)
    metrics = outcome.metrics | {
        f"{dev}:fold-{i}": scores[dev] for i, scores in enumerate(outcome.folds) if dev
    }
    intervals = {}
    if examples.task.scheme != "online":
        tested = [name for name in metrics if not name.startswith(("dev", "mix_"))]
        draws = bootstrap(table, [*tested, *([dev] if dev else [])], *examples.classes[1:2])
        for name in tested:
            if not np.isnan([*(ends := draws[name].interval()), metrics[name]]).any():
                low, high = (round(end, 4) for end in ends)
                intervals[name] = min(low, metrics[name]), max(high, metrics[name])
        for split, metric in (("test", cell.metric), ("dev", dev)):
            if metric in draws:
                arrays[split] = np.r_[draws[metric].step, draws[metric].values].astype(np.float32)
    details = {**details, "penalty": outcome.penalty, "intervals": intervals}
    return CellResult(cell, metrics, details, table, arrays)


def cka_arrays(variant: Variant, raw: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """What CKA needs. A fitted pooling is fitted on the sample; a mix has no vectors of its own."""
    if variant.mixed:
        return {}
    sample = vectors = raw[sample_rows(len(raw))]
    if variant.fitted:
        vectors = np.empty((len(sample), variant.width), np.float32)
        variant.finish(sample, np.arange(len(sample)), vectors)
    return {"gram": gram_of(vectors)}
