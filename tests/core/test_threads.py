"""Which thread pools may run at once. The time that this saves is in benchmarks/threads.py."""

import threading

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

import layerprobe
from layerprobe.analysis import cka
from layerprobe.metrics.resampling import Resampling
from layerprobe.pooling.steps import fit_component
from layerprobe.pooling.variants import Variant
from layerprobe.probes import convex
from layerprobe.probes.compiled import CompiledEngine
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.lockstep import train_probes
from tests.support.plain_probe import noisy_classes

POOLS = ThreadpoolController()


@pytest.fixture(autouse=True)
def _two_threads():
    """Every pool has two threads before the test, and must have them again after it."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with POOLS.limit(limits=2):
            counts = POOLS.info()
            yield
            assert POOLS.info() == counts
    finally:
        torch.set_num_threads(before)


def parallel(**kind):
    """The files of the libraries that would use more than one thread now."""
    pools = POOLS.select(**kind) if kind else POOLS
    return [pool["filepath"] for pool in pools.info() if pool["num_threads"] > 1]


@pytest.fixture
def spy(monkeypatch):
    """Notes what `measure` gives at each call of a function."""

    def spy(owner, name, measure):
        seen, original = [], getattr(owner, name)

        def call(*arguments, **options):
            seen.append(measure())
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, call)
        return seen

    return spy


@pytest.fixture
def problem():
    features, labels, (train, dev) = noisy_classes(1, 300, 16, 3)
    return Features(features), Objective(labels.numpy(), 3), [FitSpec(0, train, dev, (0.5, 2.0))]


def test_small_sklearn_fits_run_on_one_thread(problem, spy):
    features, objective, (lane,) = problem
    x = features.vectors[0].numpy()
    plain = LogisticRegression(C=2.0).fit(x[lane.train], objective.labels[lane.train])
    expected = plain.predict(x[lane.dev])
    fits, predictions = (
        spy(LogisticRegression, name, parallel) for name in ("fit", "decision_function")
    )
    _, probe = convex.fit_sklearn(*problem, 0)
    assert fits == predictions == [[], []]
    np.testing.assert_array_equal(probe.dev_predictions, expected)


def test_large_sklearn_fits_keep_one_pool(problem, spy, monkeypatch):
    monkeypatch.setattr(convex, "_PARALLEL_PRODUCT", 1, raising=False)
    fits = spy(LogisticRegression, "fit", parallel)
    list(convex.fit_sklearn(*problem, 0))
    (pool,) = fits[0]
    assert pool in parallel(user_api="blas") and "scipy.libs" not in pool


def test_probes_that_train_side_by_side_have_one_torch_thread_each(problem, spy):
    seen = spy(CompiledEngine, "train_pass", torch.get_num_threads)
    list(train_probes(*problem, Training(max_epoch=0, epoch_size=1), 0))
    assert set(seen) == {1} and torch.get_num_threads() == 2


def test_a_stores_readers_share_torchs_threads(
    tiny_bert, sentences, small_shards, spy, monkeypatch
):
    store = layerprobe.extract(tiny_bert, sentences, layers=1)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    alone = store.pool(1, "mean+max")
    monkeypatch.setattr("os.cpu_count", lambda: 64)  # of which this process was given two
    seen = spy(Variant, "assemble", lambda: (threading.get_ident(), torch.get_num_threads()))
    np.testing.assert_array_equal(store.pool(1, "mean+max"), alone)
    assert sum(dict(seen).values()) <= 2


def test_numpys_products_between_torchs_run_on_one_thread(spy):
    seen = spy(scipy.linalg, "eigh", lambda: parallel(user_api="blas"))

    class Watched(np.ndarray):
        def __matmul__(self, other):
            seen.append(parallel(user_api="blas"))
            return np.asarray(self) @ np.asarray(other)

        def __rmatmul__(self, other):
            return other.view(Watched) @ np.asarray(self)

    vectors = np.random.RandomState(0).randn(30, 8).astype(np.float32)
    fit_component([torch.from_numpy(vectors)])
    cka.gram_of(vectors.view(Watched))
    resampling = Resampling(np.arange(30))
    resampling._counts = resampling._counts.view(Watched)
    resampling.sums(np.ones(30))
    assert seen == [[], [], []]
