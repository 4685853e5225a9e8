"""The time to train a task's probes, from timing the real probe on a few made-up rows."""

from __future__ import annotations

import math
import time

import numpy as np

from layerprobe.core.lazy import torch
from layerprobe.cost.made_up import made_up_vectors
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import (
    COSINES_AT_ONCE,
    DOCUMENTS_AT_ONCE,
    best_documents,
    dense_cosines,
    in_blocks,
)
from layerprobe.evaluation.kind import ProbeSetup
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.schemes import evaluate
from layerprobe.metrics.search import DEPTH
from layerprobe.pooling.variants import Variant
from layerprobe.probes.features import PIECES, Features
from layerprobe.probes.fit_types import FitSpec, Objective
from layerprobe.probes.ranker import Ranker, step_range

_EARLY_STOPPING_FACTOR = 1.8
"""A probe's passes, over the fewest that early stopping allows. Only the real data could tell."""
_FIRST_ROWS, _ENOUGH_SECONDS = 128, 0.1
_FITS_AT_ONCE_ON_A_GPU = 64
_RANKER_ROWS = 8192  # enough for most of a minibatch's negatives to be distinct
_LATER_RANKER_STEP = 0.4
"""A CPU's time for a usual step of the ranker, over that for its first, which skips no negative."""


def training_seconds(
    examples: Examples, variant: Variant, cells: int, protocol: Protocol, device: torch.device
) -> float:
    """Return the time to train `cells` variants like this one."""
    kind = task_kind(examples.task)
    if examples.documents is not None:
        return cells * _search_seconds(examples, variant.width // (variant.mixed or 1), device)
    if examples.images is not None:
        return cells * _ranker_seconds(examples, variant.width // (variant.mixed or 1), device)
    if not kind.trains:
        return 0
    if not kind.uses_protocol_probe:
        few = examples.subsample(kind.sample_rows, 0)
        vectors = made_up_vectors(few.vector_count, variant.width // (variant.mixed or 1))
        began = time.perf_counter()
        list(evaluate(vectors, few, protocol, 0, device))
        scale = float((examples.splits == "train").sum() / (few.splits == "train").sum())
        return cells * scale * (time.perf_counter() - began)

    setup = protocol.setup_for(examples.task)
    probe, (sets, rows) = setup.probe, kind.training_sets(examples, protocol.kfold)
    width = variant.width
    if probe.timed_width:  # a wide one's decomposition alone takes minutes
        width = min(width, probe.timed_width // PIECES[examples.task.pairs])
    at_once = 1
    if probe.takes_steps:
        one_on_each_core = device.type == "cpu" and not variant.mixed
        at_once = torch.get_num_threads() if one_on_each_core else _FITS_AT_ONCE_ON_A_GPU
        at_once = min(at_once, math.ceil(sets * cells))

    def time_fits(count: int) -> float:
        return _time_fits(setup, examples, count, width, variant.mixed, at_once, device)

    compiling = time_fits(16)
    count = min(_FIRST_ROWS, max(rows, 16))
    first = last = time_fits(count)
    # A solver has a fixed cost, so its rows grow until they take most of the time.
    enough = _ENOUGH_SECONDS if probe.takes_steps else max(_ENOUGH_SECONDS, 3 * first)
    while count < rows and last < enough:
        count = min(rows, 4 * count)
        last = time_fits(count)

    seconds = last * rows / count
    if probe.timed_width:
        wider = variant.width / width
        per_row = max(last - first, 0) / max(count - _FIRST_ROWS, 1)
        seconds = first * wider**2.5 + per_row * rows * wider**2
    elif probe.takes_steps:
        seconds *= _EARLY_STOPPING_FACTOR
    return compiling + seconds * sets * cells / at_once


def _search_seconds(examples: Examples, width: int, device: torch.device) -> float:
    """Return the time of one variant's search, from that of one block."""
    documents = min(examples.document_count, DOCUMENTS_AT_ONCE)
    queries = min(examples.vector_count, COSINES_AT_ONCE // documents)
    vectors = torch.from_numpy(made_up_vectors(max(queries, documents), width))
    for _ in range(2):  # the first time includes starting the device
        began = time.perf_counter()
        cosines = dense_cosines([vectors[0, :queries]], in_blocks(vectors[:, :documents]), device)
        best_documents(cosines, queries, np.arange(documents), DEPTH)
        seconds = time.perf_counter() - began
    return seconds * examples.vector_count / queries * examples.document_count / documents


def _ranker_seconds(examples: Examples, width: int, device: torch.device) -> float:
    """Return the time to train one variant's image-caption ranker, from that of its first step."""
    assert examples.images is not None
    train = examples.rows("train")
    image_of = examples.labels[train[:: math.ceil(len(train) / _RANKER_ROWS)]]
    captions = Features(torch.from_numpy(made_up_vectors(len(image_of), width))).on(device)
    images = Features(torch.from_numpy(examples.images[image_of])[None]).on(device)
    rows = np.arange(len(image_of))
    ranker = Ranker(captions, 0, images, np.searchsorted(image_of, image_of), 0)
    for _ in range(2):  # the first time includes starting the device
        began = time.perf_counter()
        with torch.enable_grad():
            loss = ranker.loss(rows, rows, 0)
            loss.backward()
        loss.item()  # waits for the device
        seconds = time.perf_counter() - began
    if device.type == "cpu":
        seconds *= _LATER_RANKER_STEP
    fewest, most = step_range(len(train))
    return seconds * min(_EARLY_STOPPING_FACTOR * fewest, most)


def _time_fits(
    setup: ProbeSetup,
    examples: Examples,
    rows: int,
    width: int,
    mixed: int,
    fits: int,
    device: torch.device,
) -> float:
    """Return the time of `fits` equal fits on `rows` made-up examples with learnable labels."""
    dev_rows, classes = rows // 8 + 2, len(examples.classes)
    vectors = made_up_vectors(examples.sides * (rows + dev_rows), width)
    rank = vectors[0, :: examples.sides, :4].sum(1).argsort().argsort() / (rows + dev_rows)
    labels = (rank * classes).astype(int) if classes else 1 + 4 * rank
    if examples.is_multilabel:
        labels = labels[:, None] == np.arange(classes)
    elif setup.probe.takes_steps:  # a dev score that cannot improve stops after the fewest passes
        labels[rows:] = -1 if classes else 1
    features = Features(torch.from_numpy(vectors), examples.task.pairs, mixed=mixed).on(device)
    spec = FitSpec(0, np.arange(rows), rows + np.arange(dev_rows), setup.penalties)
    began = time.perf_counter()
    list(setup.fit(features, Objective(labels, classes or None), [spec] * fits, 0))
    return time.perf_counter() - began
