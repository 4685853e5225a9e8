"""Probes in CUDA graphs, against autograd on the CPU."""

import numpy as np
import pytest
import torch

import layerprobe
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.probes.lockstep import train_classifiers
from tests.support.plain_probe import noisy_classes, plain_fit

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", PROTOCOLS)
def test_each_probe_matches_autograd(name, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (replays.append(1), replay(g)))
    features, labels, split = noisy_classes(2, 1500, 24, 3)
    training, penalties = PROTOCOLS[name].training, (1e-4, 1e-2)
    probes = list(
        train_classifiers(features.cuda(), labels.cuda(), 3, split, penalties, training, 7)
    )
    assert len(probes) == 4
    assert replays
    for probe in probes:
        correct, model = plain_fit(
            features[probe.variant], labels, 3, split, penalties[probe.penalty], training, 7
        )
        assert probe.dev_correct == correct
        for found, expected in zip(probe.parameters, model.parameters(), strict=True):
            torch.testing.assert_close(found.cpu(), expected.detach(), atol=1e-3, rtol=1e-3)


def test_training_leaves_no_memory_behind():
    features, labels, split = noisy_classes(4, 3000, 256, 50, "cuda")
    held = []
    for _ in range(4):
        list(
            train_classifiers(
                features, labels, 50, split, [1e-3], PROTOCOLS["senteval"].training, 1
            )
        )
        held.append(torch.cuda.memory_reserved())
    assert held[-1] <= held[1] + 50e6


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_a_sweep_gives_the_scores_of_the_cpu(keep, tiny_bert):
    settings = {"tasks": "starter-length,starter-tense", "pooling": "mean,max", "keep": keep}
    cpu, card = (
        layerprobe.sweep(tiny_bert, device=name, out=name, cache=f"{name}-cache", **settings)
        for name in ("cpu", "cuda")
    )
    assert card.info["hardware"] == [torch.cuda.get_device_name()]
    np.testing.assert_allclose(card.scores(), cpu.scores(), atol=0.5)
