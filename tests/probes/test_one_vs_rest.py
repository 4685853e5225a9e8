"""A multi-label probe is a probe of two classes for each label, however it is solved."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from layerprobe.core.threads import sklearn_threads
from layerprobe.evaluation.kind import ProbeSetup
from layerprobe.probes import logistic
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.registry import PROBES
from tests.support.logistic import correlated_classes, penalised_loss

PLANS = {
    "together": logistic._Plan(4, 6, True, True, True),
    "along the path": logistic._Plan(1, 1, True, True, False),
    "streamed": logistic._Plan(1, 1, True, False, False),
}


def planted(rows, width):
    """Two variants, and labels that are common, rare, absent, and on every row."""
    vectors, classes = correlated_classes(2, rows, width, 4)
    columns = classes < 2, np.zeros(rows), classes == 1, np.arange(rows) == 3, np.ones(rows)
    return vectors, np.stack(columns, 1).astype(bool)


def fit(name, features, labels, specs):
    setup = ProbeSetup(PROBES[name], Training(), PROBES[name].penalties)
    probes = setup.fit(
        features, Objective(labels, labels.shape[1] if labels.ndim == 2 else 2), specs, 0
    )
    return sorted(probes, key=lambda probe: (probe.spec_index, probe.penalty_index))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("rows", "width"), [(150, 12), (40, 90)])
def test_each_label_reaches_scikit_learns_objective(rows, width, device, monkeypatch):
    vectors, labels = planted(rows, width)
    penalties = PROBES["logistic"].penalties
    specs = [FitSpec(variant, np.arange(rows - 5 * variant), None, penalties) for variant in (0, 1)]
    features, solved = Features(torch.from_numpy(vectors)).on(torch.device(device)), []
    for plan in PLANS.values():
        monkeypatch.setattr(logistic, "_plan", lambda size, device, plan=plan: plan)
        solved.append(fit("logistic", features, labels, specs))
    for probes in zip(*solved, strict=True):
        spec, c = specs[probes[0].spec_index], penalties[probes[0].penalty_index]
        x, scaler = vectors[spec.variant, spec.train], StandardScaler()
        for label in (0, 2, 3):
            y = 1 * labels[spec.train, label]
            with sklearn_threads(parallel_products=False):
                model = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-9)
                model.fit(scaler.fit_transform(x.astype(float)), y)
            weight = model.coef_ / scaler.scale_
            best = penalised_loss(x, y, c, weight, model.intercept_ - weight @ scaler.mean_)
            for probe in probes:
                ours = penalised_loss(x, y, c, *(p.numpy()[[label]] for p in probe.weights[:2]))
                assert probe.converged and abs(ours - best) < min(1e-4, 1e-3 * best)
        assert (np.sign(probes[0].scores(spec.train)[:, [1, 4]]) == [-1, 1]).all()


@pytest.mark.parametrize("name", [name for name, probe in PROBES.items() if not probe.takes_steps])
def test_each_label_scores_as_it_would_alone(name, tmp_path):
    vectors, labels = planted(80, 6)
    rows = np.arange(80)
    specs = [FitSpec(0, rows[:60], rows[60:], PROBES[name].penalties[:2])]
    plain = Features(torch.from_numpy(vectors))
    saving = Features(plain.vectors, checkpoints=Checkpoints(["a", "b"], [tmp_path]))
    for _ in range(2):  # the second time resumes
        together = fit(name, saving, labels, specs)
        for label in (0, 2):
            for ours, alone in zip(
                together, fit(name, plain, 1 * labels[:, label], specs), strict=True
            ):
                expected = np.diff(alone.scores(rows))[:, 0]
                np.testing.assert_allclose(ours.scores(rows)[:, label], expected, atol=0.02)
    found = together[0].weights.scores(torch.from_numpy(vectors[0]))
    np.testing.assert_allclose(found, together[0].scores(rows), atol=1e-3)


@pytest.mark.parametrize("name", ["logistic", "ridge"])
@pytest.mark.parametrize("columns", [[1, 4], [0, 1], [0, 2]])
def test_two_labels_of_which_any_number_vary(name, columns):
    vectors, labels = planted(80, 6)
    rows = np.arange(80)
    features, specs = Features(torch.from_numpy(vectors)), [FitSpec(1, rows, None, (1.0,))]
    (two,), (five,) = (fit(name, features, y, specs) for y in (labels[:, columns], labels))
    np.testing.assert_allclose(two.scores(rows), five.scores(rows)[:, columns], atol=0.02)
