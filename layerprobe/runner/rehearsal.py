"""Timing the real probes on made-up vectors of the real width, and saving a real cell."""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.devices import CPU
from layerprobe.core.files import files_in
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import PROTOCOLS, Protocol
from layerprobe.evaluation.schemes import evaluate
from layerprobe.extraction.sizes import Blocks
from layerprobe.pooling.variants import Variant
from layerprobe.probes.features import PIECES, Features
from layerprobe.probes.training import FitSpec, Objective
from layerprobe.results.cell import Cell
from layerprobe.results.run import RunFolder
from layerprobe.runner.intervals import add_intervals, cka_arrays

STRETCH = 1.8
"""A probe's rounds, over the fewest that early stopping allows. Only the real data could tell."""
_ENOUGH_SECONDS, _FIRST_ROWS = 0.1, 128


def made_up(rows: int, width: int) -> NDArray[np.float32]:
    """(1, rows, width), with a few strong directions and an offset, which slow solvers down."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((1, rows, width), np.float32)
    vectors *= 3 / np.sqrt(np.arange(1, width + 1, dtype=np.float32))
    vectors += 0.2
    return vectors


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def training_seconds(
    examples: Examples, variant: Variant, cells: int, protocol: Protocol, device: torch.device
) -> float:
    """For `cells` variants like this one."""
    task, width = examples.task, variant.width
    kind = task_kind(task)
    if not kind.trains:
        return 0
    if not kind.uses_protocol_probe:
        few = examples.subsample(kind.sample_rows, 0)
        vectors = made_up(few.vector_count, width // (variant.mixed or 1))
        seconds = _timed(lambda: list(evaluate(vectors, few, protocol, 0, device)))
        return cells * seconds * float((examples.splits == "train").sum() / len(few.rows("train")))
    setup = protocol.setup_for(task)
    takes_steps, timed_width = setup.probe.takes_steps, setup.probe.timed_width
    if timed_width:  # a wide one's decomposition alone takes minutes
        width = min(width, timed_width // PIECES[task.pairs])
    lanes, rows = kind.training_sets(examples, protocol.kfold)
    # Lanes that train side by side: one on each core, or many on a GPU.
    together = torch.get_num_threads() if device.type == "cpu" and not variant.mixed else 64
    together = min(together, math.ceil(lanes * cells)) if takes_steps else 1

    def fit(count: int) -> float:
        held = count // 8 + 2
        vectors = made_up(examples.sides * (count + held), width)
        signal = vectors[0, :: examples.sides, :4].sum(1).argsort().argsort() / (count + held)
        labels = (
            (signal * len(examples.classes)).astype(int) if examples.classes else 1 + 4 * signal
        )
        if takes_steps:  # a dev score that cannot improve stops after the fewest rounds
            labels[count:] = -1 if examples.classes else 1
        features = Features(torch.from_numpy(vectors), task.pairs, mixed=variant.mixed).on(device)
        lane = FitSpec(0, np.arange(count), count + np.arange(held), setup.penalties)
        objective = Objective(labels, len(examples.classes) or None)
        return _timed(lambda: list(setup.fit(features, objective, [lane] * together, 0)))

    warming = fit(16)  # imports, and compiles if need be
    count = min(_FIRST_ROWS, max(rows, 16))
    first = last = fit(count)
    while count < rows and (last < max(_ENOUGH_SECONDS, 3 * first * (not takes_steps))):
        count = min(rows, 4 * count)
        last = fit(count)
    seconds = last * rows / count
    if timed_width:
        wider = variant.width / width
        each_row = max(last - first, 0) / max(count - _FIRST_ROWS, 1)
        seconds = first * wider**2.5 + each_row * rows * wider**2
    elif takes_steps:
        seconds *= STRETCH
    return warming + lanes * cells / together * seconds


class SavedCell(NamedTuple):
    """What one cell of a task takes, beyond training."""

    fixed_bytes: int
    prediction_bytes: float
    seconds: float
    metrics: int


def save_cell(
    cell: Cell, examples: Examples, variant: Variant, protocol: Protocol, blocks: Blocks
) -> SavedCell:
    """Score narrow vectors with a cheap probe, and save the cell in a temporary folder."""
    kind = task_kind(examples.task)
    few = examples.subsample(kind.sample_rows, 0)
    in_folds = kind.dev_split in ("train", "all")
    if in_folds and few.classes and np.bincount(few.labels).min() < protocol.kfold:
        few = examples
    cheap = replace(protocol, probe=PROTOCOLS["quick"].probe)
    (outcome,) = evaluate(made_up(few.vector_count, 2), few, cheap, 0, CPU)

    def rows(examples: Examples) -> int:
        splits = {name.partition("-")[0] for name in outcome.predictions} | {*outcome.predictions}
        splits |= {"all", kind.dev_split}
        return int(np.isin(examples.splits, list(splits)).sum())

    with tempfile.TemporaryDirectory(prefix="layerprobe-") as path:

        def save() -> None:
            sample = cka_arrays(variant, raw) if kind.uses_vectors else {}
            RunFolder(Path(path)).save(add_intervals(cell, outcome, few, {"note": ""}, sample))

        raw = made_up(min(examples.vector_count, 256), variant.raw_width)[0]
        seconds = min(_timed(save), _timed(save))
        sizes = {name: entry.size for name, entry in files_in(Path(path)).items()}
    scale = rows(examples) / rows(few)
    predictions = sum(size for name, size in sizes.items() if name.endswith(".csv"))
    fixed = sum(blocks.file(size) for name, size in sizes.items() if not name.endswith(".csv"))
    return SavedCell(fixed, predictions * scale, seconds * scale, len(outcome.metrics))
