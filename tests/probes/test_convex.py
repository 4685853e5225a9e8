import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from layerprobe.probes.convex import fit_ridge
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective
from tests.support.plain_probe import noisy_classes


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr("layerprobe.probes.convex._ROWS_AT_ONCE", 128)
    features, labels, split = noisy_classes(1, 600, 8, 4)
    features = features * torch.logspace(-2, 2, 8) + 5
    features[..., 3] = 7  # a constant feature has no scale
    return features, labels.numpy(), split


def test_scores_get_ridge_regression_on_features_scaled_by_training_data(data):
    features, labels, (train, dev) = data
    x, scores = features[0].double().numpy(), labels + 0.5
    scaler = StandardScaler().fit(x[train])
    model = Ridge(alpha=0.1 * len(train)).fit(scaler.transform(x[train]), scores[train])
    (probe,) = fit_ridge(
        Features(features), Objective(scores, None), [FitSpec(0, train, dev, (0.1,))]
    )
    np.testing.assert_allclose(probe.dev_predictions, model.predict(scaler.transform(x[dev])))


def test_classes_get_the_linear_discriminant(data):
    features, labels, (train, dev) = data
    x = np.delete(features[0].double().numpy(), 3, 1)
    model = LinearDiscriminantAnalysis("lsqr").fit(x[train], labels[train])
    (probe,) = fit_ridge(
        Features(features), Objective(labels, 4), [FitSpec(0, train, dev, (1e-9,))]
    )
    np.testing.assert_array_equal(probe.dev_predictions, model.predict(x[dev]))
