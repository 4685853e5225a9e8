"""`sweep(probe=...)`, against the same estimators fitted by hand."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.probes.estimator_identity import UserEstimator
from tests.support.models import generated_sentences

TEXTS = list(dict.fromkeys(generated_sentences(400)))[:240]
SPLITS = np.tile(["train", "train", "dev", "test"], 60)
LENGTHS = np.array([len(text) for text in TEXTS])


def table(labels):
    return pd.DataFrame({"text": TEXTS, "label": labels, "split": SPLITS})


def classes(count):
    return np.array(list("abcdef"))[LENGTHS.argsort(kind="stable").argsort() * count // 240]


def sweep(estimator, labels, **options):
    return layerprobe.sweep("random-vectors", tasks=table(labels), probe=estimator, **options)


def by_hand(estimator, labels):
    """The estimator fitted on the training rows, and the test rows' vectors."""
    vectors = layerprobe.extract("random-vectors", TEXTS, keep="pooled").pool(0, "mean")
    words = [len(text.split()) for text in TEXTS]
    train = [row for row in np.lexsort([labels, words]) if SPLITS[row] == "train"]
    return clone(estimator).fit(vectors[train], labels[train]), vectors[SPLITS == "test"]


@pytest.mark.parametrize(
    ("estimator", "count"),
    [
        (make_pipeline(StandardScaler(), LinearSVC(C=0.01, random_state=0)), 2),
        (SVC(C=10), 6),
        (RandomForestClassifier(10, random_state=3), 3),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.4), 2),
    ],
)
def test_predictions_are_the_estimators_own(estimator, count):
    labels = classes(count)
    results = sweep(estimator, labels)
    model, x = by_hand(estimator, labels)
    found = results.predictions().query("split == 'test'")
    assert found["prediction"].tolist() == model.predict(x).tolist()
    assert set(results.table["protocol"]) == {type(estimator).__name__}
    assert ("probability" in found) == hasattr(model, "predict_proba")
    if count == 2:
        expected = roc_auc_score(labels[SPLITS == "test"], model.decision_function(x))
        assert results.scores("auroc").iloc[0, 0] == pytest.approx(100 * expected, abs=0.01)
    assert not hasattr(estimator, "classes_")


def test_probabilities_are_the_estimators_own():
    labels, estimator = classes(2), LogisticRegression()
    found = sweep(estimator, labels).predictions().query("split == 'test'")
    model, x = by_hand(estimator, labels)
    assert found["probability"].to_numpy() == pytest.approx(model.predict_proba(x).max(1), abs=1e-4)


def test_a_regressor_learns_the_numbers_as_they_are():
    labels, estimator = LENGTHS + 0.5, SVR(epsilon=3, C=20)
    found = sweep(estimator, labels).predictions().query("split == 'test'")
    model, x = by_hand(estimator, labels)
    assert found["prediction"].to_numpy() == pytest.approx(model.predict(x), abs=1e-3)


def test_cells_are_reused_only_for_the_same_parameters():
    def cells(estimator):
        return len(list(sweep(estimator, classes(2), out="run").path.glob("cells/*.json")))

    own_code = make_pipeline(FunctionTransformer(lambda x: x), LinearSVC())
    estimators = [LinearSVC(), LinearSVC(), LinearSVC(C=2), own_code, own_code]
    assert list(map(cells, estimators)) == [1, 1, 2, 3, 4]


def test_the_fingerprint_is_the_same_in_another_process():
    code = (
        "from sklearn.svm import SVC; from layerprobe.probes.estimator_identity import *;"
        "print(UserEstimator.of(SVC(class_weight={0: 2, 1: 1})).fingerprint)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == UserEstimator.of(SVC(class_weight={0: 2, 1: 1})).fingerprint


def test_seeds_folds_and_the_report():
    results = layerprobe.sweep(
        "random-vectors",
        tasks=table(classes(2)).drop(columns="split"),
        probe=RandomForestClassifier(3),
        seeds=2,
    )
    assert results.scores("acc_seed_sd").iloc[0, 0] > 0
    assert "RandomForestClassifier(n_estimators=3)" in (results.path / "report.html").read_text()


def test_an_iteration_limit_is_saved_with_the_run():
    results = sweep(LogisticRegression(C=1e4, max_iter=1), classes(2))
    assert any("Raise its max_iter" in warning for warning in results.warnings)


class LabelsOnly(ClassifierMixin, BaseEstimator):
    def predict(self, x):
        return np.zeros(len(x), int)


@pytest.mark.parametrize(
    ("estimator", "labels", "options", "message"),
    [
        (LabelsOnly(), classes(2), {}, "LabelsOnly cannot give scores"),
        (LinearSVC, classes(2), {}, "with its brackets"),
        ("logistic", classes(2), {}, "a scikit-learn classifier or regressor"),
        (KMeans(), classes(2), {}, "a scikit-learn classifier or regressor"),
        (SVR(), classes(2), {}, "cannot predict classes"),
        (SVC(), LENGTHS + 0.5, {}, "cannot predict numbers"),
        (SVC(), classes(2), {"protocol": "quick"}, "not both"),
        (SVC(), classes(2), {"layers": "mix:0+0"}, "cannot train the weights"),
    ],
)
def test_what_cannot_work_is_refused_before_extraction(
    estimator, labels, options, message, computed
):
    with pytest.raises(LayerprobeError, match=message):
        sweep(estimator, labels, **options)
    assert not computed


def test_an_estimators_own_error_is_named():
    with pytest.raises(LayerprobeError, match=r"The probe SVC failed: The 'C' parameter"):
        sweep(SVC(C=-1), classes(2))


def test_a_dry_run_plans_with_the_estimator():
    plan = layerprobe.dry_run(
        layerprobe.sweep, "random-vectors", tasks=table(classes(2)), probe=LinearSVC()
    )
    assert "1 of 1 cells to train (LinearSVC)" in plan


def test_probabilities_of_zero_do_not_lower_the_auroc_of_folds():
    labels = np.arange(300) % 2
    vectors = np.random.default_rng(0).normal(size=(300, 32)) + 0.6 * labels[:, None]
    forest = RandomForestClassifier(30, random_state=0)
    results = layerprobe.sweep(layerprobe.from_arrays(vectors), tasks=labels, probe=forest)
    expected = cross_val_score(forest, vectors, labels, scoring="roc_auc").mean()
    assert results.scores("auroc").iloc[0, 0] == pytest.approx(100 * expected, abs=3)


def test_labels_whose_scores_tie_are_still_predicted():
    has = np.random.default_rng(0).random((240, 4)) < 0.3
    has[SPLITS == "dev"] |= np.arange(60)[:, None] < 12  # dev has more of each than training
    frame = pd.DataFrame({"label": has.astype(int).tolist(), "split": SPLITS})
    arrays = layerprobe.from_arrays(has.astype(np.float32))
    results = layerprobe.sweep(arrays, tasks=frame, probe=DecisionTreeClassifier())
    assert results.scores().iloc[0, 0] == 100
