"""Each metric's value and resamples, against a library's score of the resampled rows themselves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    f1_score,
    mean_squared_error,
    roc_curve,
)

from layerprobe import LayerprobeError
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import from_frame
from layerprobe.metrics.registry import METRICS, get_metric
from layerprobe.metrics.resampling import Resampling, half_count
from tests.support.threshold_metrics import THRESHOLD_ORACLES


def pearson(table):
    return 100 * stats.pearsonr(table.label, table.prediction)[0]


def spearman(table):
    return 100 * stats.spearmanr(table.label, table.prediction)[0]


ORACLES = {
    Measure("acc"): lambda t: 100 * accuracy_score(t.label, t.prediction),
    Measure("f1"): lambda t: 100 * f1_score(t.label == "1", t.prediction == "1"),
    Measure("macro_f1"): lambda t: 100 * f1_score(t.label, t.prediction, average="macro"),
    Measure("mse"): lambda t: mean_squared_error(t.label, t.prediction),
    Measure("pearson"): pearson,
    Measure("spearman"): spearman,
    Measure("spearman", subset="b"): lambda t: spearman(t[t.split == "b"]),
    Measure("pearson_mean"): lambda t: np.mean([pearson(s) for _, s in t.groupby("split")]),
}


def table_for(metric, rng, count):
    sides = rng.integers(0, 5, (2, count))  # many ties
    sides = sides.astype(str) if "f1" in metric or metric == "acc" else sides / 2
    columns = {"row": np.arange(count), "split": np.where(np.arange(count) % 2, "a", "b")}
    groups = rng.integers(0, count // 2, count)
    return pd.DataFrame({**columns, "label": sides[0], "prediction": sides[1], "group": groups})


def draws(table, metric):
    return Measure(metric).draws(from_frame(table)["test"])


def resampled(table, unit, column):
    weights = next(Resampling(table[unit]).weights(np.arange(len(table))))[:, column]
    assert (pd.Series(weights).groupby(table[unit].to_numpy()).nunique() == 1).all()
    return table.loc[table.index.repeat(weights.astype(int))]


@pytest.fixture
def unwidened(monkeypatch):
    monkeypatch.setattr(
        "scipy.special.stdtrit", lambda n, p: stats.norm.ppf(p) * (n / (n + 1)) ** 0.5
    )


@pytest.mark.parametrize("measure", ORACLES, ids=lambda measure: measure.name)
@pytest.mark.usefixtures("unwidened")
def test_draws_are_the_metric_of_whole_resampled_groups(measure):
    @given(st.integers(0, 2**32), st.integers(60, 150), st.integers(0, 2000))
    @settings(max_examples=8)
    def check(seed, count, column):
        table = table_for(measure.metric, np.random.default_rng(seed), count)
        predictions, oracle = from_frame(table)["test"], ORACLES[measure]
        assert measure.value(predictions) == pytest.approx(oracle(table), abs=0.0051)
        expected = oracle(resampled(table, "group", column))
        assert measure.draws(predictions).values[column] == pytest.approx(expected, abs=1e-3)

    check()


def with_unseen_negatives(name, is_positive, margins, unseen, value):
    """scikit-learn's score of a resample, with a fraction of a negative row above all others."""
    if is_positive.nunique() == 1:
        return np.nan
    if name == "average_precision":
        weights = np.r_[unseen * (1 - value / 100), np.ones(len(margins))]
        rows = np.r_[False, is_positive], np.r_[1e12, margins]
        return 100 * average_precision_score(*rows, sample_weight=weights)
    if name == "recall_at_1pct_fpr":
        false, true, _ = roc_curve(is_positive, margins, drop_intermediate=False)
        return 100 * true[false + unseen / (~is_positive).sum() <= 0.01].max(initial=0)
    return THRESHOLD_ORACLES[name](is_positive, margins)


@pytest.mark.usefixtures("unwidened")
def test_threshold_metrics_and_their_draws_equal_scikit_learns():
    @given(
        st.integers(0, 2**32),
        st.integers(2, 500),
        st.sampled_from([1, 2, 7, 60, 10**9]),
        st.sampled_from([0.03, 0.5, 0.9]),
        st.sampled_from(["a", "b"]),
        st.integers(1, 2000),
    )
    @settings(max_examples=40)
    def check(seed, count, levels, share, positive, column):
        rng = np.random.default_rng(seed)
        is_positive = rng.random(count) < share
        margins = rng.integers(0, levels, count) + is_positive * (levels // 3)  # ties, if few
        table = pd.DataFrame({"row": range(count), "split": "test", f"margin:{positive}": margins})
        table["label"] = np.where(is_positive, positive, "c")
        table["group"] = np.r_[0, 1, rng.integers(0, count, count - 2)]
        predictions = from_frame(table)["test"]
        for name, oracle in THRESHOLD_ORACLES.items():
            value, drawn = Measure(name).value(predictions), Measure(name).draws(predictions).values
            if table["label"].nunique() == 1:
                assert np.isnan([value, *drawn]).all()
                continue
            expected = oracle(is_positive, margins)
            assert value == pytest.approx(expected, abs=0.0051)
            assert drawn[0] == pytest.approx(expected)
            rows = resampled(table, "group", column)
            sample = rows["label"] == positive, rows[f"margin:{positive}"]
            expected = with_unseen_negatives(name, *sample, half_count(3)[column - 1], value)
            np.testing.assert_allclose(drawn[column], expected, atol=1e-6)

    check()


@pytest.mark.usefixtures("unwidened")
def test_retrieval_resamples_images_and_averages_its_blocks(monkeypatch):
    monkeypatch.setattr("layerprobe.metrics.ranking.IMAGES_PER_BLOCK", 20)
    image, ranks = np.arange(40).repeat(5), np.random.default_rng(0).integers(0, 20, 200)
    table = pd.DataFrame(
        {"row": range(200), "split": "test-t2i", "label": image, "prediction": ranks}
    )
    median, recall = draws(table, "t2i_medr"), draws(table, "t2i_r5")
    for column in range(5):
        rows = resampled(table, "label", column)
        medians = rows.groupby(rows.label // 20).prediction.median()
        assert median.values[column] == pytest.approx((np.floor(medians) + 1).mean())
        assert recall.values[column] == pytest.approx(100 * (rows.prediction < 5).mean())


@pytest.mark.parametrize(("right", "count"), [(800, 1000), (50, 50), (0, 200), (19_000, 20_000)])
def test_an_accuracy_interval_is_close_to_jeffreys(right, count):
    table = pd.DataFrame({"row": range(count), "split": "test", "label": True})
    table["prediction"] = table["row"] < right
    expected = 100 * np.array(stats.beta(right + 0.5, count - right + 0.5).interval(0.95))
    found = draws(table, "acc").interval()
    assert found == pytest.approx(expected, abs=0.08 * np.ptp(expected))


def test_constant_scores_have_no_interval():
    table = table_for("pearson", np.random.default_rng(0), 50).assign(prediction=0.3)
    assert np.isnan([draws(table, name).interval() for name in ("pearson", "spearman")]).all()


def sample_tables():
    """A table of each layout that evaluators write. A metric must suit at least one."""
    rng, rows = np.random.default_rng(0), np.arange(120)
    base = pd.DataFrame({"row": rows, "split": "test"})
    tags, scores = rng.choice(["O", "B-X", "I-X"], (2, 120)), rng.normal(size=(2, 120))
    return {
        "classes": base.assign(
            label=rng.choice(["0", "1"], 120),
            prediction=scores.argmax(0).astype(str),
            **{"score:0": scores[0], "score:1": scores[1], "margin:1": scores[1] - scores[0]},
        ),
        "labels": base.assign(
            label=rng.choice(['["a"]', '["a", "b"]', "[]"], 120),
            prediction=rng.choice(['["a"]', '["b"]'], 120),
            **{"label-score:a": scores[0], "label-score:b": scores[1]},
        ),
        "numbers": table_for("pearson", rng, 120),
        "entities": base.assign(label=tags[0], prediction=tags[1], sentence=rows // 6),
        "ranks": base.assign(
            split=np.tile(["test-i2t", "test-t2i"], 60),
            label=rows // 6,
            prediction=rng.integers(0, 20, 120),
        ),
        "queries": base.assign(
            label=1, prediction=0, grades="2", ranks=rng.integers(0, 20, 120).astype(str)
        ),
        "trees": base.assign(
            label=0.0,
            prediction=0.0,
            sentence=rows // 6,
            correct=rng.choice([0, 1, np.nan], 120),
            spearman=rng.uniform(0, 100, 20).repeat(6),
        ),
    }


LAYOUTS = {
    "entities": ["span_f1"],
    "labels": ["micro_f1"],
    "ranks": [name for name in METRICS if name.startswith(("i2t", "t2i", "recall_sum"))],
    "queries": ["ndcg_at_10", "mrr_at_10", "recall_at_100"],
    "trees": ["uuas", "root_acc", "tree_spearman"],
    "numbers": [name for name in METRICS if name.startswith(("pearson", "spearman", "mse"))],
}
"""A metric that is not listed here is tested on two classes."""


@pytest.mark.parametrize("name", [name for name, metric in METRICS.items() if metric.value])
def test_every_metric_is_in_range_and_its_draws_start_at_its_value(name):
    layout = next((layout for layout, names in LAYOUTS.items() if name in names), "classes")
    metric, predictions = METRICS[name], from_frame(sample_tables()[layout])["test"]
    value, found = metric.value(predictions), metric.draws(predictions)
    if name == "recall_sum":  # its draws are of the mean of the six recalls
        value /= 6
    low, high = found.interval()
    assert found.values[0] == pytest.approx(value, abs=0.0051)
    assert metric.bounds[0] <= low < high <= metric.bounds[1] and low <= found.values[0] <= high


def test_a_metric_without_a_resampled_form_gets_the_same_draws():
    predictions = from_frame(sample_tables()["numbers"])["test"]
    slow = replace(METRICS["mse"], resampled=None).draws(predictions)
    np.testing.assert_allclose(slow.values, METRICS["mse"].draws(predictions).values)


@pytest.mark.parametrize(
    ("measure", "name"),
    [
        (Measure("acc", "dev", fold=2), "devacc:fold-2"),
        (Measure("acc", seed=1112), "acc:seed-1112"),
        (Measure("pearson", over_seeds="sd"), "pearson_seed_sd"),
        (Measure("acc", control="majority"), "majority_acc"),
        (Measure("spearman", subset="FNWN"), "spearman:FNWN"),
        (Measure("mix_weight", layer="3"), "mix_weight:3"),
        (Measure("recall_sum", "dev"), "devacc"),
        (Measure("tree_spearman", "dev"), "devspearman"),
    ],
)
def test_released_names_stay(measure, name):
    assert measure.name == name


def test_an_unknown_metric_is_named_with_the_nearest():
    with pytest.raises(LayerprobeError, match="Did you mean 'macro_f1'"):
        get_metric("macro_f")
