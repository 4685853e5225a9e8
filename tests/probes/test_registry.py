"""Every probe does what its record claims."""

import numpy as np
import pytest
import torch

from layerprobe import LayerprobeError
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.probe import FitRequest, Probe, one_at_a_time
from layerprobe.probes.registry import PROBES

TRAIN, DEV, TEST = np.split(np.arange(450), [300, 375])
LABELS = np.arange(450) % 3
TRAINING = Training(optimizer="rmsprop", batch_size=16, max_epoch=20)


def planted():
    """Two variants: noise, and noise with each row's class marked."""
    vectors = torch.randn(2, 450, 6, generator=torch.Generator().manual_seed(0))
    vectors[1, range(450), LABELS] += 6
    return vectors


def fit(probe, features, objective, dev=DEV):
    specs = [FitSpec(i, TRAIN, dev, probe.penalties) for i in range(len(features.vectors))]
    return list(probe.fit(FitRequest(features, objective, specs, TRAINING, 1)))


def with_claim(field):
    return [name for name, probe in PROBES.items() if getattr(probe, field)]


@pytest.mark.parametrize("dev", [DEV, None], ids=["dev", "refit"])
@pytest.mark.parametrize("name", PROBES)
def test_scores_find_planted_classes_and_none_in_noise(name, dev):
    probe = PROBES[name]
    fitted = fit(probe, Features(planted()), Objective(LABELS, 3), dev)
    positions = sorted((one.spec_index, one.penalty_index) for one in fitted)
    assert positions == list(np.ndindex(2, len(probe.penalties)))
    for one in fitted:
        scores = one.scores(TEST)
        accuracy = np.mean(scores.argmax(1) == LABELS[TEST])
        assert scores.shape == (len(TEST), 3)
        assert accuracy > 0.9 if one.spec_index else accuracy < 0.55
        if dev is not None:
            np.testing.assert_array_equal(one.scores(dev).argmax(1), one.dev_predictions)
            assert one.dev_score == np.mean(one.dev_predictions == LABELS[dev])


@pytest.mark.parametrize("name", with_claim("regresses"))
def test_a_probe_that_regresses_predicts_numbers(name):
    numbers = 1.0 + 2 * LABELS
    for one in fit(PROBES[name], Features(planted()[1:]), Objective(numbers, None)):
        assert np.corrcoef(one.predict(TEST), numbers[TEST])[0, 1] > 0.9


@pytest.mark.parametrize("name", with_claim("takes_mix"))
def test_a_probe_that_takes_a_mix_favours_the_planted_layer(name):
    features = Features(torch.cat(list(planted()), 1)[None], mixed=2)
    for one in fit(PROBES[name], features, Objective(LABELS, 3)):
        assert one.mix[1] > one.mix[0]


def test_only_sentevals_own_probes_are_comparable_and_only_released_ones_fall_back():
    assert with_claim("comparable") == ["torch", "sklearn"]
    assert with_claim("fallback") == ["sklearn", "ridge"]


@pytest.mark.parametrize("scorer", [lambda x: x[:, 0], lambda x: x[:, :3] * np.nan])
def test_scores_of_another_shape_or_with_nan_are_refused(scorer):
    probe = Probe("broken", one_at_a_time(lambda *_: scorer))
    with pytest.raises(LayerprobeError, match=r"scores of shape \(75, 3\) without NaN"):
        fit(probe, Features(planted()), Objective(LABELS, 3))
