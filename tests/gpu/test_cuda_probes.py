"""Probes on a real GPU. tests/probes also runs each engine test there."""

import numpy as np
import pytest
import torch

import layerprobe
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.probes.fit_types import Training
from tests.support.plain_probe import fast_fits, noisy_classes

pytestmark = pytest.mark.gpu


def test_steps_replay_as_graphs_and_leave_no_memory_behind(monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (replays.append(1), replay(g)))
    features, labels, split = noisy_classes(4, 3000, 256, 50, "cuda")
    held = []
    for _ in range(4):
        fast_fits(features, labels, 50, split, [1e-3], Training(), 1)
        held.append(torch.cuda.memory_allocated())
    assert len(replays) > 100
    assert held[-1] <= held[1] + 1e6


@pytest.mark.parametrize("protocol", ["senteval-fast", "quick", "sklearn", "logistic"])
def test_nested_validation_gives_the_scores_of_the_cpu(protocol):
    features, labels, _ = noisy_classes(3, 603, 16, 2)
    rows = np.arange(603)
    examples = Examples(
        catalogue()["CR"],
        "synthetic",
        ["a"] * 603,
        ["n", "p"],
        labels.numpy(),
        np.full(603, "all"),
        rows,
    )
    cpu, gpu = (
        {
            each.variant: each.metrics
            for each in evaluate(features.numpy(), examples, PROTOCOLS[protocol], 1, device)
        }
        for device in (torch.device("cpu"), torch.device("cuda", 0))
    )
    for variant in range(3):
        assert gpu[variant] == pytest.approx(cpu[variant], abs=0.25)


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_a_sweep_gives_the_scores_of_the_cpu(keep, tiny_bert):
    settings = {"tasks": "starter-length,starter-tense", "pooling": "mean,max", "keep": keep}
    cpu, gpu = (
        layerprobe.sweep(tiny_bert, device=name, out=name, cache=f"{name}-cache", **settings)
        for name in ("cpu", "cuda")
    )
    assert gpu.info["hardware"] == [torch.cuda.get_device_name()]
    np.testing.assert_allclose(gpu.scores(), cpu.scores(), atol=0.5)


def test_fitted_poolings_and_mixes_give_the_scores_of_the_cpu(tiny_bert, tmp_path):
    (tmp_path / "counts").write_text("the 900\na 300\n")
    settings = {
        "tasks": "starter-length",
        "limit": 640,
        "layers": "mix:all",
        "word_counts": "counts",
    }
    settings |= {"pooling": "sif,pmean/skip-first/standardize,weighted-mean/l2", "keep": "pooled"}
    cpu, gpu = (
        layerprobe.sweep(tiny_bert, device=name, cache=name, out=f"{name}-run", **settings).scores(
            "devacc"
        )
        for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu, cpu, atol=1)
