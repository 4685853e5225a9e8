"""Seeded simulations in which the truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from layerprobe.analysis.comparison import PairedTests
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import from_frame

TRIALS = 1000


def draws(table, metric):
    return Measure(metric).draws(from_frame(table)["test"])


def hits(right, **more):
    rows = np.arange(len(right))
    return pd.DataFrame({"row": rows, "split": "test", "label": True, "prediction": right, **more})


def words(rng, chances):
    """Ten words to a sentence, which share its chance of being right."""
    sentence = np.arange(len(chances)).repeat(10)
    return hits(rng.random(len(sentence)) < chances[sentence], sentence=sentence)


def scores(gold, found):
    return hits(found).assign(label=gold)


def correlated(rng, count, rho=0.6):
    gold = rng.normal(size=count)
    return scores(gold, rho * gold + np.sqrt(1 - rho**2) * rng.normal(size=count))


def captions(rng):
    """Five to an image. An image's captions rank alike."""
    image = np.arange(150).repeat(5)
    ranks = rng.geometric(rng.beta(1, 2, 150).clip(1e-6)[image]) - 1
    return hits(ranks).assign(label=image, split="test-t2i")


def cross_validated(rng, gold, signal=0.0, folds=5):
    """Out-of-fold hits of the nearer class mean. A row trains the probes of all other folds."""
    x = rng.normal(size=(len(gold), 16))
    x[:, 0] += signal * gold
    fold, right = np.arange(len(gold)) % folds, np.empty(len(gold), bool)
    for held in range(folds):
        weight = gold[fold != held] @ x[fold != held]
        right[fold == held] = x[fold == held] @ weight * gold[fold == held] > 0
    return hits(right, fold=fold)


def signs(rng, count=300):
    return rng.choice([-1, 1], count)


WORLDS = {
    "cross-validated noise": (lambda rng: cross_validated(rng, signs(rng)), "acc", 50),
    "accuracy": (lambda rng: hits(rng.random(300) < 0.8), "acc", 80),
    "accuracy near 100": (lambda rng: hits(rng.random(400) < 0.975), "acc", 97.5),
    "words by sentence": (lambda rng: words(rng, rng.beta(1.5, 0.5, 120)), "acc", 75),
    "captions by image": (captions, "t2i_r1", 100 / 3),
    "pearson": (lambda rng: correlated(rng, 200), "pearson", 60),
    "spearman": (lambda rng: correlated(rng, 80), "spearman", 600 / np.pi * np.arcsin(0.3)),
}


@pytest.mark.parametrize("world", WORLDS)
def test_intervals_cover_the_truth_93_to_97_percent_of_the_time(world):
    (make, metric, truth), rng = WORLDS[world], np.random.default_rng(0)
    ends = [draws(make(rng), metric).interval() for _ in range(TRIALS)]
    covered = np.mean([low <= truth <= high for low, high in ends])
    print(f"{world}: {covered:.1%}")
    assert 0.93 <= covered <= 0.97


def detector(rng, count, share, shift):
    """Margins are standard normal, plus `shift` for the positive rows."""
    gold = rng.random(count) < share
    return ranked(gold, rng.normal(size=count) + shift * gold)


def ranked(gold, margins):
    return hits(gold).assign(label=np.where(gold, "1", "0"), **{"margin:1": margins})


def true_threshold_metrics(share, shift):
    """What `detector` scores on endless data."""
    false = stats.norm.sf(shift + stats.norm.isf(true := np.linspace(0, 1, 20_001)[1::2]))
    return {
        "auroc": 100 * stats.norm.cdf(shift / np.sqrt(2)),
        "average_precision": 100 * np.mean(share * true / (share * true + (1 - share) * false)),
        "recall_at_1pct_fpr": 100 * stats.norm.sf(stats.norm.isf(0.01) - shift),
    }


def test_intervals_of_threshold_metrics_cover_the_truth():
    count, share, shift, rng = 500, 0.2, 1.5, np.random.default_rng(0)
    truths = true_threshold_metrics(share, shift)
    covered = dict.fromkeys(truths, 0)
    for _ in range(TRIALS):
        predictions = from_frame(detector(rng, count, share, shift))["test"]
        for name, truth in truths.items():
            low, high = Measure(name).draws(predictions).interval()
            covered[name] += low <= truth <= high
    print(covered)
    for name, times in covered.items():
        most = 0.99 if name == "recall_at_1pct_fpr" else 0.97  # 1% of 400 is a very coarse count
        assert 0.93 <= times / TRIALS <= most


def equal_detectors(rng):
    gold = rng.random(100) < 0.3
    shared = gold + rng.normal(size=100)
    return [ranked(gold, shared + 0.7 * rng.normal(size=100)) for _ in range(2)], "auroc"


def equal_classifiers(rng, count, examples):
    ease = rng.beta(1, 0.4, examples)
    return [hits(rng.random(examples) < ease) for _ in range(count)], "acc"


def equal_taggers(rng):
    ease = rng.uniform(0.3, 0.7, 100)
    return [words(rng, ease + rng.uniform(-0.3, 0.3, 100)) for _ in range(3)], "acc"


def equal_regressors(rng):
    gold = rng.normal(size=200)
    return [scores(gold, gold + rng.normal(size=200)) for _ in range(3)], "pearson"


def equal_under_cross_validation(rng):
    gold = signs(rng)
    return [cross_validated(rng, gold) for _ in range(4)], "acc"


EQUALS = {
    "4 cross-validated": equal_under_cross_validation,
    "2 on 30 examples": lambda rng: equal_classifiers(rng, 2, 30),
    "8 on 300 examples": lambda rng: equal_classifiers(rng, 8, 300),
    "2 detectors": equal_detectors,
    "3 taggers": equal_taggers,
    "3 regressors": equal_regressors,
}


def paired(tables, metric):
    return PairedTests([draws(table, metric) for table in tables])


@pytest.mark.parametrize("world", EQUALS)
def test_equal_variants_are_called_different_at_most_5_percent_of_the_time(world):
    rng, trials, alarms = np.random.default_rng(0), 400, 0
    for _ in range(trials):
        tables, metric = EQUALS[world](rng)
        tests = paired(tables, metric)
        alarms += any(tests.gap(a, b).significant for a in range(len(tables)) for b in range(a))
    print(f"{world}: {alarms / trials:.1%}")
    assert alarms / trials <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / trials)


def test_pairing_finds_a_gap_that_overlapping_intervals_hide():
    right = np.random.default_rng(0).random(2000) < 0.7
    better = right | (np.arange(2000) < 100)
    tables = [hits(better), hits(right)]
    first, second = (draws(table, "acc").interval() for table in tables)
    gap = paired(tables, "acc").gap(0, 1)
    assert first[0] < second[1] and gap.significant and gap.p < 0.01
    assert gap.value == pytest.approx(100 * (better.mean() - right.mean()))


def test_agreeing_on_a_few_examples_does_not_rule_out_a_gap():
    gap = paired([hits(np.ones(20, bool))] * 2, "acc").gap(0, 1)
    assert gap.value == 0 and gap.low < -10 and gap.p == 1
