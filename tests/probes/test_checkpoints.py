"""Training that is cut short again and again ends where undisturbed training does, bit for bit."""

import threading
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.schemes import evaluate_features
from layerprobe.evaluation.trees import tree_distances
from layerprobe.probes import checkpoints, lockstep, ranker, structural, training_loop
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from tests.support.plain_probe import noisy_classes

FOLDER = Path("progress")
SHORT = Training(batch_size=16, tenacity=1, epoch_size=2, max_epoch=9)
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


class Killed(Exception):
    pass


class Slot(Checkpoints):
    """It is due at every chance, and its process dies after the save at the last one."""

    def __init__(self, keys, chances):
        super().__init__(keys, [FOLDER])
        self.chances = chances

    def due(self):
        self.chances -= 1
        return self.chances <= 0

    def save(self, since=None):
        super().save(since)
        raise Killed


def in_slots(train, features, chances):
    """The result, and how many slots it took."""
    for slots in range(1, 100):
        with suppress(Killed):
            return train(replace(features, checkpoints=Slot("ab", chances))), slots
    raise AssertionError("no progress")


@pytest.fixture(autouse=True)
def _one_core_and_frequent_checks(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(training_loop, "STEPS_PER_CHECK", 4)


@pytest.fixture(params=["compiled", "batched", CUDA])
def device(request, monkeypatch):
    if request.param == "cuda":
        return torch.device("cuda", 0)
    monkeypatch.setattr(lockstep, "engine_for", lambda *_: request.param)
    return torch.device("cpu")


def grid(device, training=SHORT, mixed=0):
    vectors, labels, split = noisy_classes(2, 200, 12, 3)

    def train(features):
        specs = [FitSpec(i, *split, (1e-5, 1e-2, 1.0)) for i in range(len(features.vectors))]
        probes = lockstep.train_probes(features, Objective(labels.numpy(), 3), specs, training, 5)
        return {
            probe[:2]: [
                probe.dev_score,
                probe.dev_predictions,
                probe.predict(split.train),
                *(each.cpu().numpy() for each in probe.weights.tensors().values()),
            ]
            for probe in probes
        }

    return train, Features(vectors, mixed=mixed).on(device)


@pytest.mark.parametrize(
    "training",
    [
        SHORT,
        *(replace(SHORT, hidden=size) for size in (5, 11)),
        replace(SHORT, optimizer="rmsprop"),
    ],
)
def test_a_grid_goes_on_from_any_step(training, device):
    train, features = grid(device, training)
    found, slots = in_slots(train, features, 2)
    assert slots > 6
    np.testing.assert_equal(found, train(features))


@pytest.mark.parametrize("device", ["batched", CUDA], indirect=True)
def test_a_mix_goes_on(device):
    train, features = grid(device, mixed=3)
    np.testing.assert_equal(in_slots(train, features, 5)[0], train(features))


def test_progress_is_kept_for_another_engine_tiling_and_group(monkeypatch):
    train, features = grid(torch.device("cpu"))
    expected = train(features)
    with monkeypatch.context() as patch:
        patch.setattr(lockstep, "CPU_TILE_PARAMETERS", 1)  # a probe at a time
        with pytest.raises(Killed):
            train(replace(features, vectors=features.vectors[1:], checkpoints=Slot("b", 7)))
    monkeypatch.setattr(lockstep, "engine_for", lambda *_: "batched")
    steps = []
    monkeypatch.setattr(
        lockstep.BatchedEngine, "count_from", spying(lockstep.BatchedEngine.count_from, steps)
    )
    found = train(replace(features, checkpoints=Checkpoints("ab", [FOLDER])))
    assert steps and found.keys() == expected.keys()
    for place, probe in expected.items():
        for ours, theirs in zip(found[place], probe, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_last_variant_rounds_as_it_would_have_among_the_others(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    train, features = grid(torch.device("cpu"))
    alone = train(replace(features, vectors=features.vectors[:1], siblings=2))
    np.testing.assert_equal(alone, {k: v for k, v in train(features).items() if k in alone})


def spying(method, calls):
    return lambda *given: calls.append(given[1:]) or method(*given)


@pytest.mark.parametrize("probe", ["torch", "sklearn", "ridge"])
def test_many_short_fits_in_one_cell_add_up(probe):
    vectors, labels, _ = noisy_classes(2, 150, 6, 2)
    columns = labels.numpy(), np.full(150, "all"), np.arange(150)
    examples = Examples(catalogue()["CR"], "synthetic", [""] * 150, ["a", "b"], *columns)
    protocol = Protocol("short", replace(SHORT, batch_size=64), kfold=2, probe=probe)

    def train(features):
        outcomes = evaluate_features(lambda rows: features, examples, protocol, 1)
        return [(each.metrics, each.predictions, each.extra) for each in outcomes]

    found, slots = in_slots(train, Features(vectors), 3 if probe == "ridge" else 11)
    assert slots > 3
    np.testing.assert_equal(found, train(Features(vectors)))


@pytest.mark.parametrize("device", ["batched", CUDA], indirect=True)
def test_the_ranker_goes_on_from_any_step(device, monkeypatch):
    monkeypatch.setattr(ranker, "_SPACE", 8)
    generator, owners = torch.Generator().manual_seed(0), np.arange(400) // 5
    images = torch.randn(1, 80, 6, generator=generator)
    captions = images[:, owners] + torch.randn(1, 400, 6, generator=generator)

    def train(features):
        model = ranker.Ranker(features, 0, Features(images).on(device), owners, 1)
        ranks = model.fit(
            np.arange(300), np.arange(300, 400), lambda found: -float(found.of_images.mean())
        )
        return ranks, model._caption_map.embed(np.arange(400)).cpu().numpy()

    features = Features(captions).on(device)
    found, slots = in_slots(train, features, 2)
    assert slots > 6
    np.testing.assert_equal(found, train(features))


@pytest.mark.parametrize("device", ["batched", CUDA], indirect=True)
def test_the_structural_probe_goes_on_from_any_step(device):
    vectors = 10 * torch.randn(1, 300, 24, generator=torch.Generator().manual_seed(0))
    gold = tree_distances(np.arange(5))
    trees = [structural.Tree(rows, gold) for rows in np.split(np.arange(300), 60)]

    def train(features):
        probe = structural.StructuralProbe(features, 0, 1)
        probe.fit(trees[:50], trees[50:])
        return probe.predict(trees)

    features = Features(vectors).on(device)
    found, slots = in_slots(train, features, 2)
    assert 6 < slots < 60  # so the rate has dropped, and patience has run out
    np.testing.assert_equal(found, train(features))


def test_closing_stops_the_threads_and_saves_their_state(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    vectors, labels, split = noisy_classes(2, 200, 12, 3)
    specs = [FitSpec(0, split.train[:1], split.dev, (0.0,)), FitSpec(1, *split, (0.0,))]
    endless, threads = Training(batch_size=1, tenacity=3000, max_epoch=10**6), threading.enumerate()
    with closing(Checkpoints("ab", [FOLDER])) as saved:
        features, objective = Features(vectors, checkpoints=saved), Objective(labels.numpy(), 3)
        probes = lockstep.train_probes(features, objective, specs, endless, 1)
        saved.forget(next(probes).spec_index)
        assert not FOLDER.exists()
    assert threading.enumerate() == threads
    assert len(list(FOLDER.iterdir())) == 1


def saved_once(key="a", folders=(FOLDER,), value=1):
    with closing(Checkpoints([key], folders)) as saved:
        saved.put(0, "entry", [value, np.arange(50)])


@pytest.mark.parametrize("harm", ["cut", "empty", "flipped", "foreign"])
def test_a_damaged_or_foreign_file_is_ignored(harm, capsys):
    saved_once()
    saved_once("b")
    assert Checkpoints("a", [FOLDER]).get(0, "entry")[0] == 1
    data, other = (FOLDER / "a.state").read_bytes(), (FOLDER / "b.state").read_bytes()
    flipped = data[:400] + bytes([data[400] ^ 1]) + data[401:]
    harmed = {"cut": data[:-9], "empty": b"", "flipped": flipped, "foreign": other}[harm]
    (FOLDER / "a.state").write_bytes(harmed)
    assert Checkpoints("a", [FOLDER]).get(0, "entry") is None
    assert "Ignoring" in capsys.readouterr().err


def test_a_folder_that_refuses_is_passed_over(capsys):
    Path("store").touch()
    folders = [Path("store/progress"), FOLDER]
    saved_once(folders=folders)
    assert Checkpoints("a", folders).get(0, "entry")[0] == 1
    Path("store").unlink()
    saved_once(folders=folders, value=2)
    assert Checkpoints("a", folders).get(0, "entry")[0] == 2
    Checkpoints("a", folders).forget(0)
    assert not list(Path().rglob("*.state"))
    Path("file").touch()
    saved_once(folders=[Path("file/progress")])
    assert "Cannot save the progress" in capsys.readouterr().err


def test_slow_saves_come_less_often(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(checkpoints, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    saved = Checkpoints("a", [FOLDER])
    for cost, pause in ((0, 30), (3, 100)):
        saved.save(now[0] - cost)
        now[0] += pause - 1
        assert not saved.due()
        now[0] += 2
        assert saved.due()
