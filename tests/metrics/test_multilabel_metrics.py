"""Multi-label metrics against scikit-learn, and their intervals where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, f1_score

from layerprobe.analysis.comparison import PairedTests
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.multilabel import resampled_f1_of_label, resampled_precision_of_label
from layerprobe.metrics.predictions import Predictions, from_frame, to_frame
from layerprobe.results.csvfile import csv_bytes, parse_csv

NAMES = ["macro_f1", "micro_f1", "average_precision"]
TRIALS = 200


def table(gold, scores, thresholds, classes=(), **more):
    columns = {"row": np.arange(len(gold)), "split": np.full(len(gold), "test"), **more}
    columns |= {"label": gold, "prediction": scores > thresholds, "scores": scores}
    return Predictions(columns, classes)


@given(
    st.integers(0, 2**32), st.integers(4, 90), st.sampled_from([1, 3, 10**9]), st.integers(1, 99)
)
@settings(max_examples=25)
def test_values_and_resamples_equal_scikit_learns(seed, count, levels, column):
    rng = np.random.default_rng(seed)
    gold = rng.random((count, 4)) < [0.9, 0.4, 0.1, 0.01]
    gold[0, :2] = True
    scores = (rng.integers(0, levels, gold.shape) + gold * (levels // 3)) / levels  # ties, if few
    groups = np.r_[0, 1, rng.integers(0, count, count - 2)]
    predictions, present = table(gold, scores, 0.5, group=groups), np.flatnonzero(gold.any(0))
    expected = [
        f1_score(gold, scores > 0.5, average="macro", labels=present),
        f1_score(gold, scores > 0.5, average="micro"),
        average_precision_score(gold[:, present], scores[:, present]),
    ]
    for name, value in zip(NAMES, expected, strict=True):
        assert Measure(name).value(predictions) == pytest.approx(100 * value, abs=0.0051)
        assert Measure(name).draws(predictions).values[0] == pytest.approx(100 * value)

    rows = np.arange(count)
    rows = rows.repeat(next(predictions.resampling.weights(rows))[:, column].astype(int))
    micro = Measure("micro_f1").record.resampled
    with np.errstate(invalid="ignore"):
        if gold[rows].any():
            expected = f1_score(gold[rows], scores[rows] > 0.5, average="micro")
            assert micro(predictions).values[column] == pytest.approx(100 * expected)
        for label in present:
            has, ranked, expected = gold[rows, label], scores[rows, label], [np.nan, np.nan]
            if has.any():
                expected = [f1_score(has, ranked > 0.5), average_precision_score(has, ranked)]
            forms = resampled_f1_of_label, resampled_precision_of_label
            np.testing.assert_allclose([f(predictions, label)[column] for f in forms], expected)


@given(st.lists(st.text("ab,|\"'\\[]\n\r =é", min_size=1), min_size=2, max_size=5, unique=True))
@settings(max_examples=30)
def test_a_predictions_file_gives_back_any_labels(classes):
    rng = np.random.default_rng(0)
    whole = table(rng.random((9, len(classes))) < 0.4, rng.random((9, len(classes))), 0.5, classes)
    frame = to_frame(whole)
    back = from_frame(pd.DataFrame(parse_csv(csv_bytes(frame.columns, frame.to_numpy()))))["test"]
    assert back.classes == classes
    for name in ("label", "prediction", "scores"):
        np.testing.assert_array_equal(back[name].astype(float), whole[name])


def true_scores(shares, shift, threshold):
    """On endless data, if scores are standard normal, plus `shift` for a row's own labels."""
    hits = shares * stats.norm.sf(threshold - shift)
    claims = shares + hits + (1 - shares) * stats.norm.sf(threshold)
    true = np.linspace(0, 1, 20_001)[1::2, None]
    false = stats.norm.sf(shift + stats.norm.isf(true))
    precision = np.mean(shares * true / (shares * true + (1 - shares) * false))
    return 100 * np.array([np.mean(2 * hits / claims), 2 * hits.sum() / claims.sum(), precision])


def coverage(count, shares, trials, shift=1.8):
    rng, threshold = np.random.default_rng(0), stats.norm.isf(shares) + 0.3
    truths, covered = true_scores(shares, shift, threshold), np.zeros(3)
    for _ in range(trials):
        gold = rng.random((count, len(shares))) < shares
        predictions = table(gold, rng.normal(size=gold.shape) + shift * gold, threshold)
        low, high = np.transpose([Measure(name).draws(predictions).interval() for name in NAMES])
        covered += (low <= truths) & (truths <= high)
    return covered / trials


@pytest.mark.parametrize(("rarest", "labels"), [(0.1, 3), (0.01, 8)], ids=["common", "rare"])
def test_intervals_cover_the_truth(rarest, labels):
    covered = coverage(200, np.geomspace(0.3, rarest, labels), TRIALS)
    print(covered)
    assert ((covered >= 0.91) & (covered <= 0.99)).all()  # 95%, give or take 2.5 standard errors


def test_paired_tests_seldom_part_equal_probes_and_do_part_unequal_ones():
    rng, equal, unequal = np.random.default_rng(0), [], []
    for _ in range(40):
        gold = rng.random((200, 4)) < [0.3, 0.2, 0.05, 0.02]
        noise = rng.normal(size=gold.shape) + 0.7 * rng.normal(size=(3, *gold.shape))
        probes = [table(gold, x + k * gold, 1.3) for x, k in zip(noise, (2, 2, 0), strict=True)]
        tests = [PairedTests([Measure(name).draws(p) for p in probes]) for name in NAMES]
        equal += [test.gap(0, 1).significant for test in tests]
        unequal += [test.gap(0, 2).low > 0 for test in tests]
    assert np.mean(equal) <= 0.05 and np.mean(unequal) >= 0.9
