"""The disk and time that saving a cell takes, from saving a made-up one in a temporary folder."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerprobe.analysis.cka import gram_of
from layerprobe.analysis.intervals import add_intervals
from layerprobe.core.devices import cpu
from layerprobe.core.files import files_in
from layerprobe.cost.disk import Blocks
from layerprobe.cost.made_up import made_up_vectors
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import PROTOCOLS, Protocol
from layerprobe.evaluation.schemes import evaluate
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell
from layerprobe.results.folder import RunFolder

_REPORT_BYTES_PER_CELL, _BYTES_PER_METRIC = 1500, 200
_CKA_ROWS = 256


class CellCost(NamedTuple):
    """What one cell of a task takes, beyond its training."""

    fixed_bytes: int
    """Its record and arrays, and its share of results.csv and the report."""
    prediction_bytes: float
    seconds: float
    """For its intervals, and to write it."""


def cell_cost(
    cell: Cell, examples: Examples, variant: Variant, protocol: Protocol, blocks: Blocks
) -> CellCost:
    """Score a sample of a task on narrow vectors with a cheap probe, save that, and scale it up."""
    kind = task_kind(examples.task)
    few = examples.subsample(kind.sample_rows, 0)
    in_folds = kind.dev_split in ("train", "all")
    if in_folds and few.classes and few.class_counts(few.labels).min() < protocol.kfold:
        few = examples
    cheap = replace(protocol, probe=PROTOCOLS["quick"].probe, estimator=None)
    narrow = made_up_vectors(few.vector_count + few.document_count, 2)
    (outcome,) = evaluate(narrow, few, cheap, 0, cpu())
    vectors = made_up_vectors(min(examples.vector_count, _CKA_ROWS), variant.width)[0]
    has_gram = kind.uses_vectors and not variant.mixed

    with tempfile.TemporaryDirectory(prefix="layerprobe-") as path:
        for _ in range(2):  # the first time includes imports
            began = time.perf_counter()
            arrays = {"gram": gram_of(vectors)} if has_gram else {}
            RunFolder(Path(path)).save(add_intervals(cell, outcome, few, {"note": ""}, arrays))
            seconds = time.perf_counter() - began
        sizes = {name: file.size for name, file in files_in(Path(path)).items()}

    predicted = ["all", kind.dev_split, *outcome.predictions]
    predicted += [split.partition("-")[0] for split in outcome.predictions]
    scale = 1.0
    if few is not examples:
        scale = np.isin(examples.splits, predicted).sum() / np.isin(few.splits, predicted).sum()
    predictions = sum(size for name, size in sizes.items() if name.endswith(".csv"))
    fixed = sum(blocks.file(size) for name, size in sizes.items() if not name.endswith(".csv"))
    fixed += _REPORT_BYTES_PER_CELL + _BYTES_PER_METRIC * len(outcome.metrics)
    return CellCost(fixed, predictions * scale, seconds * scale)
