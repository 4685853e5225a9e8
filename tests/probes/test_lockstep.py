from dataclasses import replace

import pytest
import torch

from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.probes import lockstep
from layerprobe.probes.training import Training
from tests.support.plain_probe import noisy_classes, plain_fit

PENALTIES = (1e-5, 1e-2, 1.0)


def assert_matches_autograd(training, classes=3, width=12):
    features, labels, split = noisy_classes(3, 400, width, classes)
    probes = list(
        lockstep.train_classifiers(features, labels, classes, split, PENALTIES, training, 5)
    )
    assert sorted(probe[:2] for probe in probes) == [(v, k) for v in range(3) for k in range(3)]
    for probe in probes:
        correct, model = plain_fit(
            features[probe.variant], labels, classes, split, PENALTIES[probe.penalty], training, 5
        )
        assert probe.dev_correct == correct
        for found, expected in zip(probe.parameters, model.parameters(), strict=True):
            torch.testing.assert_close(found, expected.detach(), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_each_probe_is_the_one_that_autograd_trains_alone(name):
    assert_matches_autograd(PROTOCOLS[name].training)


@pytest.mark.parametrize("room", [1, 80, 250])
def test_the_size_of_a_block_changes_nothing(room, monkeypatch):
    monkeypatch.setattr(lockstep, "CPU_BLOCK_PARAMETERS", room)
    assert_matches_autograd(Training())


def test_many_classes():
    assert_matches_autograd(Training(max_epoch=8), classes=200, width=100)


@pytest.mark.parametrize("max_epoch", [0, 3, 4])
def test_a_round_starts_while_passes_do_not_exceed_max_epoch(max_epoch):
    assert_matches_autograd(replace(Training(), max_epoch=max_epoch))


def test_global_random_state_is_left_alone():
    features, labels, split = noisy_classes(1, 60, 4, 2)
    before = torch.get_rng_state()
    list(lockstep.train_classifiers(features, labels, 2, split, [0.1], Training(), 1))
    assert torch.equal(torch.get_rng_state(), before)
