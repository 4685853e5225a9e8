"""The ranker's estimate comes from a whole step on distinct images, not from a tiny task."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from layerprobe.core.devices import cpu
from layerprobe.cost import training_time
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.probes import ranker


def test_a_step_is_timed_and_multiplied_by_the_steps(monkeypatch):
    monkeypatch.setattr(ranker, "_SPACE", 8)
    monkeypatch.setattr(training_time, "time", SimpleNamespace(perf_counter=count().__next__))
    negatives, hinge_loss = [], ranker._Projection.hinge_loss
    monkeypatch.setattr(
        ranker._Projection,
        "hinge_loss",
        lambda *arguments: negatives.append(arguments[-1]) or hinge_loss(*arguments),
    )
    rows, task = np.arange(128 * 500), catalogue()["ImageCaptionRetrieval"]
    splits, images = np.full(len(rows), "train"), np.ones((len(rows) // 5, 4), np.float32)
    examples = Examples(task, "unofficial", ["a"] * len(rows), [], rows // 5, splits, rows, images)
    variant = SimpleNamespace(width=6, mixed=0)

    seconds = training_time.training_seconds(examples, variant, 2, PROTOCOLS["senteval"], cpu())
    assert seconds == pytest.approx(2 * 9 * 500 * 0.4)  # cells, passes, steps, a later step's time
    assert min(len(np.unique(drawn)) for drawn in negatives) > 2900  # of 3,840
