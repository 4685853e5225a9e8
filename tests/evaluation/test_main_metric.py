"""Probabilities, the metrics of two classes, and `--metric`, from the evaluators to the report."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, precision_recall_fscore_support, roc_auc_score

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.analysis.classes import confusions, per_class_scores
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.declaration import user_task
from layerprobe.evaluation.main_metric import chance_score, with_main_metric
from layerprobe.evaluation.protocols import PROTOCOLS, Protocol
from layerprobe.evaluation.schemes import evaluate
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import to_frame
from layerprobe.probes.probe import Probe, one_at_a_time
from layerprobe.probes.registry import PROBES
from tests.report import planted
from tests.support.threshold_metrics import THRESHOLD_ORACLES
from tests.support.user_data import save_treebank

TABLE = pd.DataFrame(planted.table(600))
FOLDED = TABLE.drop(columns="split")[:240]
MANY = TABLE.assign(label=[f"c{i % 4}" for i in range(600)])
SPLITS = {"split": ["train", "dev", "test"], "kfold": ["train", "train", "test"], "nested": ["all"]}


@pytest.fixture
def sweep(tmp_path):
    def run(tasks=TABLE, **options):
        return planted.sweep(tmp_path / "run", [0, 2], tasks=tasks, **options)

    return run


def with_options(table, **options):
    table = table.copy()
    table.attrs["options"] = options
    return table


def examples_of(labels, scheme="split", **more):
    task, count = replace(user_task("t", "records"), scheme=scheme), len(labels)
    splits = np.repeat(SPLITS[scheme], count // len(SPLITS[scheme]))
    classes = list("abcde"[: labels.max() + 1])
    return Examples(task, "own", [""] * count, classes, labels, splits, np.arange(count), **more)


@pytest.fixture
def scored(monkeypatch):
    """Scores (rows, classes) features by a probe that returns them, changed by `distort`."""

    def run(features, examples, distort=lambda x: lambda scores: scores, **claims):
        probe = Probe("features", one_at_a_time(lambda x, *rest: distort(x)), **claims)
        monkeypatch.setitem(PROBES, "features", probe)
        protocol = Protocol("features", kfold=3, probe="features")
        (outcome,) = evaluate(features[None].astype(np.float32), examples, protocol, 0)
        return outcome, to_frame(outcome.table(examples))

    return run


@pytest.mark.parametrize("scheme", SPLITS)
def test_only_logits_give_probabilities_and_many_classes_add_one_column(scheme, scored):
    logits = 3 * np.random.default_rng(0).normal(size=(90, 5))
    examples = examples_of(np.arange(90) % 5, scheme)
    plain, table = scored(logits, examples)[1], scored(logits, examples, gives_logits=True)[1]
    assert list(table) == [*plain, "probability"] and "probability" not in plain
    rows = table.query("split == 'test'")
    np.testing.assert_allclose(rows.probability, softmax(logits, 1).max(1)[rows.row], atol=2e-6)


@pytest.mark.parametrize("scheme", SPLITS)
@pytest.mark.parametrize("metric", ["auroc", "average_precision", "f1", "macro_f1"])
def test_the_main_metric_is_measured_on_dev_rows_under_every_scheme(scheme, metric, scored):
    labels = np.arange(600) % 2
    margins = 2.0 * labels - 1 + 2 * np.random.default_rng(0).normal(size=600)
    examples = with_main_metric(examples_of(labels, scheme), metric)
    outcome, table = scored(np.c_[0 * margins, margins], examples)

    def expected(rows):
        if metric in THRESHOLD_ORACLES:
            return THRESHOLD_ORACLES[metric](labels[rows], margins[rows])
        average = "binary" if metric == "f1" else "macro"
        return 100 * f1_score(labels[rows], margins[rows] > 0, average=average)

    # Standardising each fold's margins on its own training rows reorders a few close ones.
    close = 0.4 if metric in THRESHOLD_ORACLES and scheme != "split" else 0.0051
    for split, rows in table.groupby("split"):
        found = outcome.values[Measure(metric, split)]
        assert found == pytest.approx(expected(rows.row), abs=close)
    assert len(outcome.folds) == (3 if scheme == "nested" else 0)
    for fold, values in enumerate(outcome.folds):
        others = table[(table.split == "test") & (table.fold != fold)].row
        assert values[Measure(metric, "dev")] == pytest.approx(expected(others), abs=close)


def test_folds_whose_probes_differ_in_scale_and_offset_are_ranked_together(scored):
    labels = np.arange(300) % 2
    margins = labels + np.random.default_rng(0).normal(size=300)
    examples = with_main_metric(examples_of(labels, "nested"), "auroc")
    rng = np.random.default_rng(1)

    def distort(x):
        scale, offset = 10 ** rng.uniform(-3, 3), rng.normal(size=2)
        return lambda scores: scale * scores.astype(float) + offset

    features = np.c_[0 * margins, margins]
    usual, distorted = scored(features, examples)[0], scored(features, examples, distort)[0]
    for split in ("dev", "test"):
        measure = Measure("auroc", split)
        assert distorted.values[measure] == pytest.approx(usual.values[measure], abs=0.011)


def test_folds_of_unlike_groups_keep_a_perfect_ranking(scored):
    groups = np.arange(120) // 10
    labels = groups % 2
    margins = labels + np.random.default_rng(0).uniform(0, 0.1, 120)
    examples = with_main_metric(examples_of(labels, "nested", groups=groups, folds=12), "auroc")
    outcome, table = scored(np.c_[0 * margins, margins], examples)
    assert table.groupby("fold").label.nunique().min() == 1
    assert outcome.values[Measure("auroc")] == 100


@pytest.mark.parametrize(
    ("metric", "positive", "chance"),
    [
        ("acc", None, 80),
        ("macro_f1", None, 50),
        ("f1", None, 33.33),
        ("auroc", None, 50),
        ("average_precision", None, 20),
        ("average_precision", "a", 80),
        ("recall_at_1pct_fpr", None, 1),
    ],
)
def test_chance_follows_the_main_metric(metric, positive, chance):
    examples = examples_of(1 * (np.arange(600) % 5 == 0), named_positive=positive)
    assert chance_score(with_main_metric(examples, metric), "test") == chance


@pytest.mark.parametrize("table", [TABLE, FOLDED], ids=["split", "folds"])
def test_saved_margins_give_the_saved_scores_for_either_positive_class(table, sweep):
    for positive, given in (("odd", table), ("even", with_options(table, positive="even"))):
        results = sweep(given, layers=1)
        rows = results.predictions().query("split == 'test'")
        assert "probability" not in rows  # the scores of ridge regression are not logits
        for name, oracle in THRESHOLD_ORACLES.items():
            row = results.table.set_index("metric").loc[name]
            expected = oracle(rows.label == positive, rows[f"margin:{positive}"])
            assert row.value == pytest.approx(expected, abs=0.0051) and expected > 5
            assert row.ci_low <= row.value < row.ci_high
        assert f"<td>{positive}</td>" in (results.path / "report.html").read_text()


def test_the_margins_of_logits_are_log_odds(sweep):
    rows = sweep(layers=1, protocol="senteval-fast").predictions()
    assert set(rows.split) == {"dev", "test"}
    assert ((rows["margin:odd"] > 0) == (rows.prediction == "odd")).all()
    np.testing.assert_allclose(rows.probability, expit(rows["margin:odd"].abs()), atol=2e-6)


@pytest.mark.parametrize(
    ("table", "metric", "protocol", "majority"),
    [
        (TABLE, "recall_at_1pct_fpr", "quick", 0),
        (FOLDED, "auroc", "senteval-fast", 50),
        (FOLDED, "f1", "quick", 0),
        (MANY, "macro_f1", "quick", 10),
    ],
)
def test_the_main_metric_drives_the_choice_controls_seeds_and_advice(
    table, metric, protocol, majority, sweep, cli
):
    results = sweep(table, metric=metric, protocol=protocol, controls="majority,shuffled", seeds=2)
    (best,) = results.best().itertuples()
    assert (best.metric, best.layers) == (metric, "1")
    assert best.dev == results.scores(f"dev{metric}").to_numpy().max()
    assert results.scores(f"majority_{metric}").iloc[0, 0] == majority
    assert results.scores(f"shuffled_{metric}").iloc[1, 0] < best.test
    assert results.scores(f"{metric}:seed-1111").equals(results.scores())
    if table is FOLDED:  # layer 1 wins in every fold
        assert best.held_out == pytest.approx(best.test, abs=0.0051)
    gaps = results.compare("table")
    for path in results.path.glob("cells/*.npz"):  # the draws now come from the predictions
        path.unlink()
    pd.testing.assert_frame_equal(
        layerprobe.load_results(results.path).compare("table"), gaps, atol=1e-3
    )
    status, output, _ = cli("recommend", results.path)
    assert status == 0 and f"{best.dev:.2f}" in output


@pytest.mark.parametrize("table", [TABLE, FOLDED], ids=["split", "folds"])
def test_spearman_can_choose_among_regressors(table, sweep):
    results = sweep(table.assign(label=np.arange(len(table)) % 2 + 0.5), metric="spearman")
    assert results.best().dev[0] == results.scores("devspearman").to_numpy().max()
    assert results.scores().equals(results.scores("spearman"))


def test_a_word_tasks_baseline_is_in_the_main_metric(tiny_bert, tmp_path):
    task = f"{save_treebank(tmp_path / 'ud', {'train': 30, 'test': 15})}@target=upos"
    results = layerprobe.sweep(tiny_bert, tasks=task, layers=1, protocol="quick", metric="macro_f1")
    rows = results.predictions().query("split == 'test'")
    (found,) = results.table.query("control == 'baseline'").value
    assert found == pytest.approx(100 * f1_score(rows.label, rows.baseline, average="macro"), 1e-3)


def test_a_metric_that_the_test_rows_cannot_give_is_left_out(sweep):
    few = set(sweep(FOLDED[:100], layers=0).table.metric)
    assert {"auroc", "average_precision"} <= few and "recall_at_1pct_fpr" not in few
    one_class = TABLE[(TABLE.split != "test") | (TABLE.label == "odd")]
    assert "auroc" not in set(sweep(one_class, layers=0).table.metric)


@pytest.mark.parametrize(
    ("table", "metric", "message"),
    [
        (MANY, "auroc", "auroc cannot .* has 4 classes: it needs two classes.* acc, macro_f1,"),
        (MANY, "f1", "it needs two classes"),
        (TABLE, "spearman", "one of acc, macro_f1, f1, auroc"),
        (TABLE, "span_f1", "BIO-style"),
        (TABLE, "selectivity", "cannot be the main metric"),
        (TABLE, "aurok", "Did you mean 'auroc'"),
        (FOLDED[:100], "recall_at_1pct_fpr", "100 negative"),
        (TABLE[(TABLE.split != "dev") | (TABLE.label == "odd")], "auroc", "both dev and test"),
        (TABLE.assign(label=np.arange(600) / 7), "mse", "one of pearson, spearman,"),
        (with_options(TABLE, positive="od"), None, "positive class 'od'.*Did you mean 'odd'"),
        (with_options(MANY, positive="c1"), None, "one of two classes, but table has 4"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_work(table, metric, message, sweep, computed):
    with pytest.raises(LayerprobeError, match=message):
        sweep(table, metric=metric)
    assert not computed


def test_many_classes_get_their_own_scores_and_confusions(sweep):
    results = sweep(MANY, layers=1)
    predictions = results.predictions()
    rows, found = predictions.query("split == 'test'"), per_class_scores(predictions)
    *shares, sizes = precision_recall_fscore_support(rows.label, rows.prediction)
    np.testing.assert_allclose(found[["precision", "recall", "f1"]].T / 100, shares, atol=1e-4)
    assert found.examples.tolist() == sizes.tolist()
    counts, mistakes = pd.crosstab(rows.label, rows.prediction), confusions(predictions)
    assert mistakes.examples.sum() == (rows.label != rows.prediction).sum()
    assert mistakes.examples.is_monotonic_decreasing
    for row in mistakes.itertuples():
        assert row.share == 2 * row.examples == 2 * counts.loc[row.label, row.prediction]
    page = (results.path / "report.html").read_text()
    assert "Scores of each class" in page and "Commonest confusions" in page
    assert 'id="thresholds"' not in page


def test_a_perfect_classifier_has_no_confusions_and_numbers_have_no_classes():
    table = pd.DataFrame({"split": "test", "label": list("abc"), "prediction": list("abc")})
    assert confusions(table).empty and per_class_scores(table).f1.tolist() == [100] * 3
    with pytest.raises(LayerprobeError, match="no test rows with classes"):
        per_class_scores(table.assign(label=0.5))


def test_folds_of_different_shrinkage_do_not_pull_a_correlation_down():
    rng, pooled, of_folds = np.random.RandomState(0), [], []
    task = replace(user_task("scores", "records"), scheme="regression-folds", metric="pearson")
    rows = np.arange(100)
    for _ in range(10):
        vectors = rng.randn(1, 100, 64).astype(np.float32)
        scores = rng.randn(100) + 0.15 * vectors[0, :, :16].sum(1)
        examples = Examples(
            task, "own", list(map(str, rows)), [], scores, np.full(100, "all"), rows
        )
        (outcome,) = evaluate(vectors, examples, PROTOCOLS["logistic"], 1111)
        table = to_frame(outcome.table(examples)).query("split == 'test'")
        by_fold = [fold.prediction.corr(fold.label) for _, fold in table.groupby("fold")]
        pooled.append(outcome.metrics["pearson"])
        of_folds.append(100 * np.mean(by_fold))
        assert outcome.metrics["mse"] == pytest.approx(
            ((table.prediction - table.label) ** 2).mean()
        )
    assert np.mean(pooled) == pytest.approx(np.mean(of_folds), abs=3)


def test_the_word_baseline_is_ranked_by_how_often_a_form_is_positive(tmp_path, capsys):
    rng, folder = np.random.RandomState(0), tmp_path / "words"
    folder.mkdir()
    words = {}
    for split in ("train", "dev", "test"):
        forms = rng.randint(10, size=600)
        words[split] = pd.DataFrame({"form": forms, "is_yes": rng.rand(600) < forms / 9})
        lines = [f"w{form}\t{'yes' if is_yes else 'no'}\n" for form, is_yes in words[split].values]
        sentences = ["".join(lines[start : start + 6]) for start in range(0, 600, 6)]
        (folder / f"{split}.conll").write_text("\n".join(sentences))
    results = layerprobe.sweep("random-vectors", tasks=folder, metric="auroc", seeds=2)
    shares = words["test"].form.map(words["train"].groupby("form").is_yes.mean())
    expected = 100 * roc_auc_score(words["test"].is_yes, shares)
    assert results.scores("baseline_auroc").iloc[0, 0] == pytest.approx(expected, abs=0.01)
    assert "than each word's commonest tag" in str(results)
    assert "every seed gives the same score" in capsys.readouterr().err


def test_a_task_file_in_sentevals_format_can_name_its_positive_class(tmp_path, capsys):
    lines = [f"{('tr', 'va', 'te')[i % 3]}\t{('ham', 'spam')[i % 2]}\tw{i}" for i in range(60)]
    (tmp_path / "mail.txt").write_text("\n".join(lines))
    (tmp_path / "mail.toml").write_text(
        'name = "mail"\nformat = "probing"\n[files]\nall = "mail.txt"\n'
        '[options]\npositive = "ham"\n'
    )
    results = layerprobe.sweep("random-vectors", tasks="mail.toml", metric="average_precision")
    assert "margin:ham" in results.predictions()
    assert "takes 'ham' as the positive class of mail" in capsys.readouterr().err


@pytest.mark.parametrize("protocol", ["logistic", "quick"])
def test_a_cross_validated_correlation_follows_from_the_saved_predictions(sweep, protocol):
    scores = np.random.RandomState(0).randn(240) + np.arange(240) % 2
    results = sweep(FOLDED.assign(label=scores), protocol=protocol)
    test = results.predictions(layers=1).query("split == 'test'")
    assert results.scores().iloc[1, 0] == pytest.approx(100 * test.standardised.corr(test.label))
    assert np.isfinite(results.best().held_out).all()
