"""Multi-label tasks, from a table to scores, controls and the report."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, log_loss
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.threads import sklearn_threads
from layerprobe.evaluation.main_metric import chance_score, with_main_metric
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.probes.registry import PROBES
from tests.support.user_data import NOUNS, load

NAMES = ["=b", 'a, "x"', "c"]


def tagged(count, **columns):
    """Most of a text's labels are announced by a word."""
    rng = np.random.default_rng(0)
    has = rng.random((count, 3)) < [0.5, 0.3, 0.1]
    cues = has ^ (rng.random(has.shape) < 0.05)
    texts = [" ".join([*np.array(NOUNS[:3])[row], *rng.choice(NOUNS[3:], 3)]) for row in cues]
    labels = [np.array(NAMES)[row].tolist() for row in has]
    return pd.DataFrame({"text": texts, "labels": labels, **columns})


def with_splits():
    return tagged(240, split=["train"] * 120 + ["dev"] * 60 + ["test"] * 60)


def noisy_vectors(examples):
    noise = np.random.default_rng(1).normal(size=(1, len(examples.labels), 8))
    noise[0, :, :3] += 1.5 * examples.labels
    return noise.astype(np.float32)


def test_the_probe_is_scikit_learns_with_matched_thresholds_and_sees_no_test_row():
    examples = load(with_splits())
    vectors, y = noisy_vectors(examples), examples.labels
    train, dev, test = (examples.splits == name for name in ("train", "dev", "test"))
    x, logits = StandardScaler().fit(vectors[0, train]).transform(vectors[0]), {}
    with sklearn_threads(parallel_products=False):
        for c in PROBES["logistic"].penalties:
            models = [LogisticRegression(C=c, tol=1e-8).fit(x[train], one) for one in y[train].T]
            logits[c] = np.stack([model.decision_function(x) for model in models], 1)
    c = min(
        logits, key=lambda c: log_loss(y[dev].ravel(), 1 / (1 + np.exp(-logits[c][dev].ravel())))
    )
    thresholds = np.quantile(logits[c][dev], 1 - y[train].mean(0), axis=0).diagonal()

    (outcome,) = evaluate(vectors, examples, PROTOCOLS["logistic"], 0)
    final = outcome.final_probe()
    weight, bias = (part.numpy() for part in final.fitted.weights[:2])
    assert outcome.penalty == final.penalty == c
    np.testing.assert_allclose(final.thresholds, thresholds, atol=0.03)
    np.testing.assert_allclose(vectors[0] @ weight.T + bias, logits[c], atol=0.05)
    np.testing.assert_array_equal(outcome.predictions["test"][1], logits[c][test] > thresholds)

    vectors[0, test] += 5
    flipped = replace(examples, labels=y ^ test[:, None])
    (other,) = evaluate(vectors, flipped, PROTOCOLS["logistic"], 0)
    np.testing.assert_array_equal(other.final_probe().thresholds, final.thresholds)


def test_folds_keep_groups_whole_and_the_final_probe_is_refitted():
    examples = load(tagged(90, group=np.arange(90) // 3))
    (outcome,) = evaluate(noisy_vectors(examples), examples, PROTOCOLS["logistic"], 0)
    table = outcome.table(examples)
    rows = pd.DataFrame({name: table[name] for name in ("row", "split", "fold", "group")})
    assert (rows.groupby(["split", "row"]).size() == 1).all() and len(rows) == 180
    assert (rows.groupby("group")["fold"].nunique() == 1).all() and len(outcome.folds) == 5
    final = outcome.final_probe()
    predicted = final.scores(final.train) > final.thresholds
    assert final.is_refitted and predicted.sum(0).tolist() == examples.labels.sum(0).tolist()


def test_chance_is_the_best_constant_guess():
    examples = load(with_splits())
    gold = examples.scored_labels("test")
    guesses = [np.broadcast_to(np.array(bits, bool), gold.shape) for bits in np.ndindex(2, 2, 2)]
    expected = {
        f"{mean}_f1": max(f1_score(gold, guess, average=mean) for guess in guesses)
        for mean in ("macro", "micro")
    }
    expected["average_precision"] = average_precision_score(gold, np.zeros(gold.shape))
    for metric, best in expected.items():
        found = chance_score(with_main_metric(examples, metric), "test")
        assert found == pytest.approx(100 * best, abs=0.0051)


@pytest.mark.parametrize("metric", [None, "average_precision"])
@pytest.mark.draws
def test_a_sweep_gives_scikit_learns_scores_of_its_saved_predictions(metric, tiny_bert, capsys):
    frame = with_splits() if metric is None else tagged(120, text2="the end")
    frame.to_csv("t.csv", index=False)
    options = {"tasks": "t.csv@kind=multilabel", "metric": metric, "controls": "all", "out": "run"}
    options |= {"layers": 0, "seeds": 2, "pooling": "mean/standardize" if metric else "mean"}
    results = layerprobe.sweep(tiny_bert, **options)
    found, main = results.table.set_index("metric")["value"], metric or "macro_f1"
    saved = results.predictions().query("split == 'test'")
    assert saved["label"].map(json.loads).tolist() == frame["labels"][saved["row"]].tolist()
    binarizer = MultiLabelBinarizer(classes=NAMES)
    gold, predicted = (
        binarizer.fit_transform(saved[c].map(json.loads)) for c in ("label", "prediction")
    )
    scores = saved[[f"label-score:{name}" for name in NAMES]]
    expected = {
        f"{mean}_f1": f1_score(gold, predicted, average=mean) for mean in ("macro", "micro")
    }
    expected["average_precision"] = average_precision_score(gold, scores)
    for name, value in expected.items():
        assert found[name] == pytest.approx(100 * value, abs=0.0051)
    by_label = results.per_class()
    assert by_label["label"].tolist() == NAMES
    np.testing.assert_allclose(
        by_label["f1"], 100 * f1_score(gold, predicted, average=None), atol=0.01
    )
    assert by_label["average_precision"].mean() == pytest.approx(
        found["average_precision"], abs=0.02
    )
    assert {"majority", "random", "untrained", "shuffled"} <= set(results.table["control"])
    assert found[f"random_{main}"] > 15 + max(found[f"shuffled_{main}"], found[f"majority_{main}"])
    assert f"{main}_seed_sd" in found and f"dev{main}" in found and "codelength" not in found
    with pytest.raises(LayerprobeError, match="no confusions"):
        results.confusions()
    results.report("page.html")
    page = Path("page.html").read_text()
    assert "Micro F1" in page and "Scores of each class" in page and "% of the class" not in page

    written = {path: path.stat().st_mtime_ns for path in Path("run/cells").iterdir()}
    assert layerprobe.sweep(tiny_bert, **options).table.equals(results.table)
    assert written == {path: path.stat().st_mtime_ns for path in Path("run/cells").iterdir()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "senteval"}, "cannot learn several labels.*logistic"),
        ({"layers": "mix:all"}, "cannot learn several labels"),
        ({"metric": "acc"}, "one of macro_f1, micro_f1, average_precision"),
    ],
)
def test_what_has_no_meaning_is_refused_before_any_work(options, message, tiny_bert, computed):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.sweep(tiny_bert, tasks=tagged(30), **options)
    assert not computed


def test_a_dry_run_estimates_the_cells(cli):
    tagged(60).to_json("t.jsonl", orient="records", lines=True)
    status, out, err = cli("sweep", "random-vectors", "--tasks", "t.jsonl", "--dry-run")
    assert status == 0 and "1 of 1 cells to train (logistic)" in out + err


@pytest.mark.parametrize(
    ("task", "metric", "classes"),
    [
        ("goemotions@kind=multilabel@header=none@text=1@label=2", "macro_f1", 28),
        ("banking77", "acc", 77),
        ("blimp/anaphor_gender_agreement.jsonl", "acc", 2),
        ("blimp/regular_plural_subject_verb_agreement_1.jsonl", "acc", 2),
    ],
)
def test_public_data_sets_run_with_one_command(task, metric, classes, shared, cli):
    path = f"{shared / 'data'}/{task}"
    status, _, err = cli("sweep", "random-vectors", "--tasks", path, "--limit", 200, "--out", "run")
    assert status == 0, err
    (about,) = json.loads(Path("run/run.json").read_text())["tasks"].values()
    assert (about["metric"], about["classes"]) == (metric, classes)
    row = pd.read_csv("run/results.csv").set_index("metric").loc[metric]
    assert 0 < row["ci_low"] < row["value"] < row["ci_high"] < 100
