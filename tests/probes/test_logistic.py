"""`logistic` and `mean-diff` against scikit-learn, however they are batched or streamed."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import StandardScaler

from layerprobe.core.threads import sklearn_threads
from layerprobe.probes import lbfgs, logistic
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.probe import FitRequest, ProblemSize
from layerprobe.probes.registry import PROBES
from tests.support.logistic import correlated_classes, penalised_loss

PENALTIES = PROBES["logistic"].penalties
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def fit(features, labels, classes, specs, name="logistic"):
    if isinstance(features, np.ndarray):
        features = Features(torch.from_numpy(features))
    fitted = PROBES[name].fit(
        FitRequest(features, Objective(labels, classes), specs, Training(), 0)
    )
    return sorted(fitted, key=lambda probe: (probe.spec_index, probe.penalty_index))


def assert_optimal(probes, x, labels):
    """Each of a spec's probes is as good as scikit-learn's, on the classes that `labels` has."""
    known, labels = np.unique(labels, return_inverse=True)
    scaler = StandardScaler()
    standardised = scaler.fit_transform(x.astype(float))
    model = LogisticRegression(solver="newton-cg", tol=1e-8, max_iter=1000, warm_start=True)
    for probe, c in zip(probes, PENALTIES, strict=True):
        with sklearn_threads(parallel_products=False):
            model.set_params(C=c).fit(standardised, labels)
        weight = model.coef_ / scaler.scale_
        best = penalised_loss(x, labels, c, weight, model.intercept_ - weight @ scaler.mean_)
        ours = penalised_loss(x, labels, c, *(part.numpy()[known] for part in probe.weights[:2]))
        assert probe.converged
        assert abs(ours - best) < min(1e-4, 1e-3 * best)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("rows", "width", "classes"),
    [(300, 20, 2), (300, 20, 7), (40, 200, 2), (60, 200, 5), (1500, 128, 2), (900, 64, 20)],
)
def test_the_objective_is_that_of_converged_scikit_learn(rows, width, classes, device):
    vectors, labels = correlated_classes(2, rows, width, classes)
    features = Features(torch.from_numpy(vectors)).on(torch.device(device))
    specs = [FitSpec(i, np.arange(rows - 3 * i), None, PENALTIES) for i in range(2)]
    probes = fit(features, labels, classes, specs)
    for i, spec in enumerate(specs):
        assert_optimal(probes[6 * i : 6 * i + 6], vectors[i, spec.train], labels[spec.train])


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_a_class_that_the_training_rows_lack_is_never_predicted_and_has_a_finite_loss(classes):
    vectors, labels = correlated_classes(1, 150, 12, classes)
    train, rows = np.flatnonzero(labels != 0), np.arange(150)
    probes = fit(vectors, labels, classes, [FitSpec(0, train, rows, PENALTIES)])
    if classes > 2:
        assert_optimal(probes, vectors[0, train], labels[train])
    for probe in probes:
        probabilities = torch.from_numpy(probe.scores(rows)).softmax(1).numpy()
        assert probe.dev_predictions.min() > 0
        assert probe.dev_loss == pytest.approx(log_loss(labels, probabilities))


def test_constant_repeated_and_far_off_features_and_a_rare_class_do_no_harm():
    vectors, labels = correlated_classes(1, 400, 12, 3)
    vectors[0, :, 0], vectors[0, :, 1], vectors[0, :, 2] = 0, 0.1, vectors[0, :, 3]
    vectors[0, :, 4] += 1000
    vectors[0, :, 5] *= 1e-12
    labels[:2] = 3
    probes = fit(vectors, labels, 4, [FitSpec(0, np.arange(400), None, PENALTIES)])
    assert_optimal(probes, vectors[0], labels)


def test_pairs_are_standardised_after_they_are_combined():
    vectors, labels = correlated_classes(1, 200, 6, 2)
    u, v = vectors[0, ::2], vectors[0, 1::2]
    features = Features(torch.from_numpy(vectors), "symmetric")
    probes = fit(features, labels[::2], 2, [FitSpec(0, np.arange(100), None, PENALTIES)])
    assert_optimal(probes, np.hstack([abs(u - v), u * v]), labels[::2])


@pytest.mark.parametrize("share", [0, 0.5], ids=["unrotated", "rotated"])
@pytest.mark.parametrize("classes", [2, 4])
def test_features_that_do_not_fit_in_memory_are_streamed(monkeypatch, share, classes):
    vectors, labels = correlated_classes(1, 2000, 16, classes)
    size = ProblemSize(2000, 16, classes, 6, False)
    spare = logistic.most_bytes(size) - logistic.least_bytes(size)
    free = (logistic.least_bytes(size) + share * spare) / 0.6
    monkeypatch.setattr(logistic, "free_memory", lambda device: free)
    gathered, gather = [], Features.of
    monkeypatch.setattr(Features, "of", lambda *given: gathered.append(1) or gather(*given))
    probes = fit(vectors, labels, classes, [FitSpec(0, np.arange(2000), None, PENALTIES)])
    assert len(gathered) > 6
    assert_optimal(probes, vectors[0], labels)


def test_a_fit_does_not_depend_on_those_beside_it():
    vectors, labels = correlated_classes(3, 120, 80, 3)
    specs = [FitSpec(i, np.arange(50 + 10 * i), None, PENALTIES) for i in range(3)]
    together, rows = fit(vectors, labels, 3, specs), np.arange(120)
    for probe in together[::5]:
        spec = specs[probe.spec_index]._replace(penalties=(PENALTIES[probe.penalty_index],))
        (alone,) = fit(vectors, labels, 3, [spec])
        np.testing.assert_allclose(probe.scores(rows), alone.scores(rows), atol=0.03)


@pytest.mark.parametrize(("rows", "width"), [(200, 10), (30, 100)])
def test_numbers_get_ridge_regression(rows, width):
    vectors, labels = correlated_classes(1, rows + 20, width, 5)
    x, numbers, dev = vectors[0].astype(float), 1.0 + labels, rows + np.arange(20)
    standardised = StandardScaler().fit(x[:rows]).transform(x)
    probes = fit(vectors, numbers, None, [FitSpec(0, np.arange(rows), dev, PENALTIES)])
    for probe, c in zip(probes, PENALTIES, strict=True):
        expected = Ridge(1 / c).fit(standardised[:rows], numbers[:rows]).predict(standardised[dev])
        np.testing.assert_allclose(probe.scores(dev), expected, atol=0.01)
        assert probe.dev_loss == pytest.approx(np.mean((expected - numbers[dev]) ** 2), abs=0.01)


def test_a_fit_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_ITERATIONS", 5)
    vectors, labels = correlated_classes(1, 60, 40, 3)
    probes = fit(vectors, labels, 3, [FitSpec(0, np.arange(60), None, PENALTIES)])
    assert probes[0].converged and not probes[-1].converged


def test_a_saved_fit_is_not_solved_again(tmp_path, monkeypatch):
    vectors, labels = correlated_classes(1, 60, 8, 3)
    specs, found = [FitSpec(0, np.arange(40), np.arange(40, 60), PENALTIES)], []
    for _ in range(2):
        checkpoints = Checkpoints(["cell"], [tmp_path])
        features = Features(torch.from_numpy(vectors), checkpoints=checkpoints)
        found.append([probe.dev_loss for probe in fit(features, labels, 3, specs)])
        checkpoints.close()
        monkeypatch.setattr(lbfgs, "MAX_ITERATIONS", 0)
    assert found[0] == found[1]


@pytest.mark.parametrize("device", DEVICES)
def test_mean_diff_projects_on_the_difference_of_the_means_from_half_way(device):
    vectors, labels = correlated_classes(1, 90, 10, 3)
    x, labels, rows = vectors[0].astype(float), (labels == 0).astype(int), np.arange(90)
    features = Features(torch.from_numpy(vectors)).on(torch.device(device))
    (probe,) = fit(features, labels, 2, [FitSpec(0, rows, None, (0.0,))], "mean-diff")
    low, high = x[labels == 0].mean(0), x[labels == 1].mean(0)
    expected = (x - (low + high) / 2) @ (high - low)
    np.testing.assert_allclose(np.diff(probe.scores(rows))[:, 0], expected, atol=1e-9)


def test_mean_diff_predicts_the_nearest_of_the_known_classes():
    vectors, labels = correlated_classes(1, 90, 10, 5)
    train = np.flatnonzero(labels != 1)
    (probe,) = fit(vectors, labels, 5, [FitSpec(0, train, np.arange(90), (0.0,))], "mean-diff")
    expected = NearestCentroid().fit(vectors[0, train], labels[train]).predict(vectors[0])
    np.testing.assert_array_equal(probe.dev_predictions, expected)
