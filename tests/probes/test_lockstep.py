"""Each engine against plain autograd. The engine for GPUs runs on the CPU too."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from layerprobe import LayerprobeError
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.probes import lockstep
from layerprobe.probes.compiled import CompiledEngine
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from tests.support.plain_probe import Split, fast_fits, noisy_classes, plain_fit

PENALTIES = (1e-5, 1e-2, 1.0)
FAST_ENGINES = ["compiled", "batched", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=[*FAST_ENGINES, "autograd"])
def device(request, monkeypatch):
    if request.param == "cuda":
        return torch.device("cuda", 0)
    monkeypatch.setattr(lockstep, "engine_for", lambda *_: request.param)
    return torch.device("cpu")


def assert_same(probe, correct, model):
    assert round(probe.dev_score * len(probe.dev_predictions)) == correct
    weight, bias, *hidden = probe.weights.tensors().values()
    for found, expected in zip([*hidden, weight, bias], model.parameters(), strict=True):
        torch.testing.assert_close(found.cpu(), expected.detach(), atol=5e-4, rtol=1e-3)


def assert_matches_autograd(training, device="cpu", classes=3, width=12):
    features, labels, split = noisy_classes(2, 400, width, classes)
    probes = fast_fits(features.to(device), labels, classes, split, PENALTIES, training, 5)
    assert [probe[:2] for probe in probes] == [(v, k) for v in range(2) for k in range(3)]
    for probe in probes:
        alone = features[probe.spec_index], labels, classes, split, PENALTIES[probe.penalty_index]
        assert_same(probe, *plain_fit(*alone, training, 5))
        np.testing.assert_array_equal(probe.predict(split.dev), probe.dev_predictions)


@pytest.mark.parametrize(
    "name", [name for name in PROTOCOLS if PROTOCOLS[name].probe_record.takes_steps]
)
def test_each_probe_is_the_one_that_autograd_trains_alone(name, device):
    assert_matches_autograd(PROTOCOLS[name].training, device)


def test_little_memory_changes_nothing(device, monkeypatch):
    monkeypatch.setattr(lockstep, "CPU_TILE_PARAMETERS", 80)
    monkeypatch.setattr(lockstep, "free_memory", lambda device: 120_000)
    assert_matches_autograd(Training(), device)


def test_many_classes(device):
    assert_matches_autograd(Training(max_epoch=8), device, classes=200, width=100)


@pytest.mark.parametrize(
    ("classes", "hidden", "width", "batch_size"),
    [
        (2, 0, 64, 64),  # few units, which read the vectors in place
        (7, 0, 1100, 50),  # an odd number of them, over more than one block
        (11, 0, 64, 7),  # many units
        (11, 0, 1100, 130),  # more features than the cache is given at once
        (40, 3, 33, 500),  # one minibatch, and more classes than lanes
    ],
)
def test_shapes_that_do_not_fill_the_cpu_engines_blocks(classes, hidden, width, batch_size):
    training = Training(hidden, batch_size=batch_size, epoch_size=2, max_epoch=0)
    assert_matches_autograd(training, classes=classes, width=width)


def test_the_cpu_engine_flushes_denormal_numbers_only_while_it_trains():
    (features,), labels, split = noisy_classes(1, 60, 4, 2)
    features[:, 0] = 0  # weight decay alone moves this feature's weights
    initial = [torch.full((2, 4), 1e-20), torch.zeros(2)]
    data = Features(features[None]), Objective(labels.numpy(), 2), [FitSpec(0, *split, (1.0,))]
    engine = CompiledEngine(*data, initial, Training())
    engine.train_pass(np.arange(50))
    assert np.float32(1e-20) * np.float32(1e-23) > 0
    squares = engine.state()[4][0, 0]
    assert (squares[:, 0] == 0).all() and (squares[:, 1:] > 0).all()


@pytest.mark.parametrize("max_epoch", [0, 3, 4])
def test_a_round_starts_while_passes_do_not_exceed_max_epoch(max_epoch):
    assert_matches_autograd(replace(Training(), max_epoch=max_epoch))


def test_specs_may_differ_in_rows_size_and_penalty(device):
    features, labels, _ = noisy_classes(2, 400, 12, 3)
    order = np.random.RandomState(1).permutation(400)
    splits = [
        Split(order[:300], order[300:]),
        Split(order[100:], order[:100]),
        Split(order[99:], order[:99]),
    ]
    specs = [FitSpec(i % 2, *split, (10.0**-i,)) for i, split in enumerate(splits)]
    data = Features(features).on(device), Objective(labels.numpy(), 3)
    for probe in lockstep.train_probes(*data, specs, Training(), 2):
        spec = specs[probe.spec_index]
        alone = features[spec.variant], labels, 3, splits[probe.spec_index], spec.penalties[0]
        assert_same(probe, *plain_fit(*alone, Training(), 2))


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("pairs", ["symmetric", "directed"])
def test_pair_features_are_built_per_minibatch(pairs, fits, device, monkeypatch):
    if not fits:  # on a GPU, the vectors then stay on the host
        monkeypatch.setattr("layerprobe.probes.features.free_memory", lambda device: 100)
    (u, v), labels, split = noisy_classes(2, 400, 6, 3)
    whole = torch.cat(
        [(u - v).abs(), u * v] if pairs == "symmetric" else [u, v, u * v, (u - v).abs()], 1
    )
    features = Features(torch.stack([u, v], 1).view(1, 800, 6), pairs).on(device)
    assert features.vectors.is_cuda == (fits and device.type == "cuda")
    specs, objective = [FitSpec(0, *split, (1e-3,))], Objective(labels.numpy(), 3)
    (probe,) = lockstep.train_probes(features, objective, specs, Training(), 3)
    assert_same(probe, *plain_fit(whole, labels, 3, split, 1e-3, Training(), 3))


@pytest.mark.parametrize("loss", ["mean", "sum"])
def test_the_regressor_matches_autograd(loss, device):
    (features,), _, split = noisy_classes(1, 200, 6, 2)
    scores = (2.5 + 4 * features[:, 0]).clamp(0, 5).double().numpy()
    targets = np.zeros((200, 7), np.float32)
    for row, score in enumerate(scores):
        targets[row, int(score) : int(score) + 2] = int(score) + 1 - score, score - int(score)
    torch.manual_seed(4)
    model, rng = nn.Linear(6, 5), np.random.RandomState(4)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        for rows in torch.as_tensor(split.train[rng.permutation(len(split.train))]).split(64):
            optimizer.zero_grad()
            nn.MSELoss(reduction=loss)(
                model(features[rows]).softmax(1), torch.as_tensor(targets)[rows, 1:6]
            ).backward()
            optimizer.step()
    expected = (model(features[split.dev]).softmax(1) @ torch.arange(1.0, 6)).detach()
    data = (
        Features(features[None]).on(device),
        Objective(scores, None),
        [FitSpec(0, *split, (0.0,))],
    )
    (probe,) = lockstep.train_probes(*data, Training(epoch_size=20, max_epoch=0, loss=loss), 4)
    np.testing.assert_allclose(probe.dev_predictions, expected, atol=1e-5)
    assert probe.dev_score == pytest.approx(
        np.corrcoef(expected, scores[split.dev])[0, 1], abs=1e-4
    )


def test_any_loss_trains_as_plain_torch_does():
    def hinge(logits, labels):
        return nn.functional.multi_margin_loss(logits, labels, reduction="none")

    (features,), labels, split = noisy_classes(1, 200, 6, 3)
    torch.manual_seed(4)
    model, rng = nn.Linear(6, 3), np.random.RandomState(4)
    optimizer = torch.optim.Adam(model.parameters(), weight_decay=0.01)
    for _ in range(20):
        for rows in torch.as_tensor(split.train[rng.permutation(len(split.train))]).split(64):
            optimizer.zero_grad()
            nn.MultiMarginLoss()(model(features[rows]), labels[rows]).backward()
            optimizer.step()
    objective, specs = Objective(labels.numpy(), 3, hinge), [FitSpec(0, *split, (0.01,))]
    training = Training(epoch_size=20, max_epoch=0)
    (probe,) = lockstep.train_probes(Features(features[None]), objective, specs, training, 4)
    expected = model(features[split.dev]).detach()
    np.testing.assert_allclose(probe.scores(split.dev), expected, atol=1e-5)


def test_too_few_examples_for_a_holdout():
    features, labels, _ = noisy_classes(1, 19, 4, 2)
    data = (
        Features(features),
        Objective(labels.numpy(), 2),
        [FitSpec(0, np.arange(19), None, (0.1,))],
    )
    with pytest.raises(LayerprobeError, match="19 training examples are too few"):
        list(lockstep.train_probes(*data, Training(), 1))


def test_global_random_state_is_left_alone():
    features, labels, split = noisy_classes(1, 60, 4, 2)
    before = torch.get_rng_state()
    fast_fits(features, labels, 2, split, [0.1], Training(hidden=3, dropout=0.5), 1)
    assert torch.equal(torch.get_rng_state(), before)
