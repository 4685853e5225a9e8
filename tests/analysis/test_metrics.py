"""Each resample's score against a library's, on the resampled rows themselves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layerprobe.analysis.bootstrap import Resampling
from layerprobe.analysis.metrics import bootstrap
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, mean_squared_error

from layerprobe.analysis.cka import gram_of

ORACLES = {
    "acc": lambda t: 100 * accuracy_score(t.label, t.prediction),
    "f1": lambda t: 100 * f1_score(t.label == "1", t.prediction == "1"),
    "macro_f1": lambda t: 100 * f1_score(t.label, t.prediction, average="macro"),
    "mse": lambda t: mean_squared_error(t.label, t.prediction),
    "pearson": lambda t: 100 * stats.pearsonr(t.label, t.prediction)[0],
    "spearman": lambda t: 100 * stats.spearmanr(t.label, t.prediction)[0],
    "spearman:b": lambda t: ORACLES["spearman"](t[t.split == "b"]),
    "pearson_mean": lambda t: np.mean([ORACLES["pearson"](s) for _, s in t.groupby("split")]),
}


def table_for(metric, rng, count):
    sides = rng.integers(0, 5, (2, count))  # many ties
    sides = sides.astype(str) if "f1" in metric or metric == "acc" else sides / 2
    columns = {"row": np.arange(count), "split": np.where(np.arange(count) % 2, "a", "b")}
    groups = rng.integers(0, count // 2, count)
    return pd.DataFrame({**columns, "label": sides[0], "prediction": sides[1], "group": groups})


def resampled(table, unit, column):
    weights = next(Resampling(table[unit]).weights(np.arange(len(table))))[:, column]
    assert (pd.Series(weights).groupby(table[unit].to_numpy()).nunique() == 1).all()
    return table.loc[table.index.repeat(weights.astype(int))]


@pytest.fixture
def unwidened(monkeypatch):
    monkeypatch.setattr(
        "scipy.special.stdtrit", lambda n, p: stats.norm.ppf(p) * (n / (n + 1)) ** 0.5
    )


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.usefixtures("unwidened")
def test_draws_are_the_metric_of_whole_resampled_groups(metric):
    @given(st.integers(0, 2**32), st.integers(60, 150), st.integers(0, 2000))
    @settings(max_examples=8)
    def check(seed, count, column):
        table = table_for(metric, np.random.default_rng(seed), count)
        expected = ORACLES[metric](resampled(table, "group", column))
        assert bootstrap(table, [metric])[metric].values[column] == pytest.approx(
            expected, abs=1e-3
        )

    check()


@pytest.mark.usefixtures("unwidened")
def test_retrieval_resamples_images_and_averages_its_blocks(monkeypatch):
    monkeypatch.setattr("layerprobe.analysis.metrics.IMAGES_PER_BLOCK", 20)
    image, ranks = np.arange(40).repeat(5), np.random.default_rng(0).integers(0, 20, 200)
    table = pd.DataFrame(
        {"row": range(200), "split": "test-t2i", "label": image, "prediction": ranks}
    )
    draws = bootstrap(table, ["t2i_medr", "t2i_r5"])
    for column in range(5):
        rows = resampled(table, "label", column)
        medians = rows.groupby(rows.label // 20).prediction.median()
        assert draws["t2i_medr"].values[column] == pytest.approx((np.floor(medians) + 1).mean())
        assert draws["t2i_r5"].values[column] == pytest.approx(100 * (rows.prediction < 5).mean())


@pytest.mark.parametrize(("right", "count"), [(800, 1000), (50, 50), (0, 200), (19_000, 20_000)])
def test_an_accuracy_interval_is_close_to_jeffreys(right, count):
    table = pd.DataFrame({"row": range(count), "split": "test", "label": True})
    table["prediction"] = table["row"] < right
    expected = 100 * np.array(stats.beta(right + 0.5, count - right + 0.5).interval(0.95))
    found = bootstrap(table, ["acc"])["acc"].interval()
    assert found == pytest.approx(expected, abs=0.08 * np.ptp(expected))


def test_constant_scores_have_no_interval():
    table = table_for("pearson", np.random.default_rng(0), 50).assign(prediction=0.3)
    assert np.isnan(
        [d.interval() for d in bootstrap(table, ["pearson", "spearman"]).values()]
    ).all()


def hsic(x, y):
    """Song et al. 2012, equation 5."""
    n, (k, m) = len(x), ((each @ each.T) * (1 - np.eye(len(x))) for each in (x, y))
    return np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)


def cka(x, y):
    a, b = (gram_of(each.astype(np.float32)).astype(float) for each in (x, y))
    return a @ b / np.sqrt((a @ a) * (b @ b))


def test_cka_is_the_unbiased_estimator():
    x, noise = np.random.default_rng(0).normal(size=(2, 200, 500))
    y = x + noise + 3
    assert cka(x, y) == pytest.approx(hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)), abs=1e-4)
    assert cka(x, 1e4 * x @ stats.ortho_group.rvs(500, random_state=0)) == pytest.approx(
        1, abs=1e-4
    )
    assert abs(cka(x, noise)) < 0.03
    assert not gram_of(np.full((9, 4), 0.1, np.float32)).any()
