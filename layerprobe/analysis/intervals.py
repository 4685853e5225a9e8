"""Turns an outcome into a cell's saved result, with its intervals and bootstrap draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.analysis.cka import gram_of, sample_rows
from layerprobe.core.lazy import torch
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.outcome import ExternalResults, Outcome
from layerprobe.metrics.measure import Measure, dev_measure
from layerprobe.metrics.predictions import split_predictions, to_frame
from layerprobe.metrics.resampling import Draws
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell, CellResult


def add_intervals(
    cell: Cell,
    outcome: Outcome,
    examples: Examples,
    details: dict[str, Any],
    arrays: dict[str, NDArray[Any]],
) -> CellResult:
    """Return all that is saved of a cell, with an interval for each test score.

    The draws of the main metric and of the dev metric join `arrays`, for the paired tests.
    """
    if outcome.external is not None:
        return _with_external_results(cell, outcome.metrics, outcome.external, details, arrays)
    whole, arrays = outcome.table(examples), dict(arrays)
    tables = split_predictions(whole, outcome.dev_splits)
    intervals = {}
    for measure, value in outcome.values.items():
        if measure.split == "test" and measure.record.value is not None:
            draws = measure.draws(tables["test"])
            low, high = draws.interval()
            if not np.isnan([low, high, value]).any():
                intervals[measure.name] = min(round(low, 4), value), max(round(high, 4), value)
            if measure == Measure(cell.metric):
                arrays["test"] = _as_saved(draws)
    if dev := dev_measure(cell.metric, outcome.metrics):
        arrays["dev"] = _as_saved(dev.draws(tables["dev"]))
        by_fold = {replace(dev, fold=i): values[dev] for i, values in enumerate(outcome.folds)}
        outcome = outcome.with_values(by_fold)
    details = {**details, "penalty": outcome.penalty, "intervals": intervals}
    return CellResult(cell, outcome.metrics, details, to_frame(whole), arrays)


def _with_external_results(
    cell: Cell,
    metrics: dict[str, float],
    external: ExternalResults,
    details: dict[str, Any],
    arrays: dict[str, NDArray[Any]],
) -> CellResult:
    """Return the result of a cell that another package scored. Only its main metric has draws."""
    low, high = external.draws["test"].interval()
    intervals = {} if np.isnan(low) else {cell.metric: (round(low, 4), round(high, 4))}
    note = "; ".join(filter(None, [external.note, details["note"]]))
    details = {**details, "note": note, "penalty": None, "intervals": intervals}
    arrays = arrays | {split: _as_saved(draws) for split, draws in external.draws.items()}
    return CellResult(cell, metrics, details, external.table, arrays)


def _as_saved(draws: Draws) -> NDArray[np.float32]:
    """Return (2 + resamples,) values: one example's worth, the score, and its bootstrap draws."""
    return np.asarray(np.r_[draws.step, draws.values], np.float32)


def cka_arrays(
    variant: Variant,
    raw: NDArray[np.float32],
    spans_per_text: int = 1,
    steps: Sequence[StepParameters] = (),
) -> dict[str, NDArray[Any]]:
    """Return the Gram matrix that CKA needs, from a sample of (sentences, raw_width) `raw`.

    A fitted pooling has a matrix only if the parameters of its `steps` are given: whitening that is
    fitted on the sample itself would leave all its vectors equally far apart. A mix has no vectors
    of its own, and so no matrix. A text's two spans are joined, so that they can be compared with
    the whole text's vector.
    """
    if variant.mixed or (variant.fitted and not steps):
        return {}
    texts = sample_rows(len(raw) // spans_per_text)
    sample = raw[(spans_per_text * texts[:, None] + np.arange(spans_per_text)).ravel()]
    vectors = variant.final_vectors(torch.from_numpy(sample), steps).numpy()
    return {"gram": gram_of(vectors.reshape(len(texts), -1))}
