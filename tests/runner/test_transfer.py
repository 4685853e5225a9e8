"""`--test-on`, against scikit-learn fitted by hand."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import layerprobe
from layerprobe.analysis.cells import Score, scored_cells
from layerprobe.analysis.choice import choose_variant
from layerprobe.analysis.correlations import task_correlations
from layerprobe.evaluation import classification
from layerprobe.recommend.recommending import _cells_by_task
from layerprobe.report.transfer_maps import transfer_heatmaps
from tests.support.user_data import NOUNS, save_treebank

ENCODER = "random-vectors@width=16"
SPLITS = ["train"] * 4 + ["dev", "test"]


def table(count, seed, cues=("bad", "good"), noise=0.1, **columns):
    """Texts whose cue word gives the label, which is 0 or 1, and is wrong for a share `noise`."""
    rng = np.random.RandomState(seed)
    labels = rng.randint(len(cues), size=count)
    said = np.where(rng.rand(count) < noise, rng.randint(len(cues), size=count), labels)
    texts = [f"{cues[c]} {' '.join(rng.choice(NOUNS, 2))} s{seed}n{i}" for i, c in enumerate(said)]
    extra = {name: np.resize(values, count) for name, values in columns.items()}
    return pd.DataFrame({"text": texts, "label": labels, **extra})


def save(frame, name):
    frame.to_csv(name, index=False)
    return frame


def sweep(**keywords):
    return layerprobe.sweep(ENCODER, **{"tasks": "a.csv", "out": "run"} | keywords)


def vectors(texts):
    return layerprobe.extract(ENCODER, list(texts)).pool(0)


def rows_of(results, task):
    return results.table[results.table.task == task].set_index("metric")


def by_hand(c, x, y):
    model = LogisticRegression(C=c, tol=1e-9, max_iter=10_000)
    return make_pipeline(StandardScaler(), model).fit(x.astype(float), y)


@pytest.mark.parametrize("has_splits", [True, False])
def test_scores_are_those_of_scikit_learn(has_splits):
    a = save(table(150, 0, **{"split": SPLITS} if has_splits else {}), "a.csv")
    b, c = save(table(70, 1), "b.csv"), table(40, 2, cues=("good", "bad"))
    save(c.assign(label=c.label.map("{:.6f}".format)), "c.csv")
    results = sweep(test_on="b.csv,c.csv")
    train, own = a[a.split == "train"] if has_splits else a, rows_of(results, "a.csv")
    for name, target in (("b.csv", b), ("c.csv", c)):
        rows = rows_of(results, f"a.csv -> {name}")
        model, x = (
            by_hand(rows.penalty["acc"], vectors(train.text), train.label),
            vectors(target.text),
        )
        found = results.predictions(task=f"a.csv -> {name}")
        assert found.row.tolist() == list(range(len(target))) and set(found.split) == {"test"}
        np.testing.assert_allclose(found["margin:1"], model.decision_function(x), atol=0.02)
        expected = {  # a margin within that tolerance of 0 may fall on either side
            "acc": accuracy_score(target.label, found["margin:1"] > 0),
            "auroc": roc_auc_score(target.label, model.decision_function(x)),
        }
        for metric, value in expected.items():
            assert rows.value[metric] == pytest.approx(100 * value, abs=0.3)
            assert rows.ci_low[metric] < rows.value[metric] <= rows.ci_high[metric]
        assert rows.value["devacc"] == own.value["devacc"]
    text = str(results)
    assert re.search(r"\na -> b: Test accuracy .*\) at layer 0\b.*The probe transfers: its", text)
    assert re.search(r"\na -> c: Test accuracy .* and AUROC .*The probe is inverted", text)
    assert results.info["tasks"]["a.csv -> b.csv"]["transfer"] == {
        "source": "a.csv",
        "target": "b.csv",
        "rows": "all",
        "target_as_source": None,
    }


def test_a_fitted_pooling_sees_only_the_sources_training_rows():
    a = save(table(120, 0, split=SPLITS), "a.csv")
    b = save(table(60, 1, cues=("bad ugly ugly", "good ugly ugly")), "b.csv")
    results = sweep(test_on="b.csv", pooling="mean/standardize", protocol="mean-diff")
    train = a[a.split == "train"]
    model = make_pipeline(StandardScaler(), NearestCentroid()).fit(vectors(train.text), train.label)
    found = results.predictions(task="a.csv -> b.csv").prediction.astype(int)
    assert found.tolist() == model.predict(vectors(b.text)).tolist()


def test_scored_pairs_in_memory():
    def pairs(seed, sign):
        cues = ("bad " * 4, "good " * 4)
        left, right = table(90, seed, cues), table(90, seed + 10, cues)
        score = sign * (left.label == right.label) + np.random.RandomState(seed).rand(90) / 4
        return pd.DataFrame({"text": left.text, "text2": right.text, "score": score})

    def features(frame):
        u, v = vectors(frame.text), vectors(frame.text2)
        return np.hstack([abs(u - v), u * v]).astype(float)

    a, b = pairs(0, 1), pairs(1, -1)
    results = sweep(tasks=a, test_on=[a, b])
    assert list(results.info["tasks"]) == ["table", "table -> target-2"]
    rows = rows_of(results, "table -> target-2")
    model = make_pipeline(StandardScaler(), Ridge(1 / rows.penalty["pearson"]))
    expected = model.fit(features(a), a.score).predict(features(b))
    found = results.predictions(task="table -> target-2").prediction
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert rows.value["pearson"] == pytest.approx(100 * pearsonr(expected, b.score)[0], abs=0.2)
    assert "The probe is inverted" in str(results)


def test_adding_targets_keeps_the_saved_cells_and_trains_once(monkeypatch, computed):
    save(table(60, 0), "a.csv"), save(table(50, 1), "b.csv"), save(table(30, 2), "c.csv")
    keywords = {"tasks": "a.csv,b.csv", "protocol": "quick"}
    before = sweep(**keywords).table
    files = {path: path.stat().st_mtime_ns for path in Path("run/cells").iterdir()}
    keywords["test_on"] = "a.csv,b.csv,c.csv"
    assert "4 of 6 cells" in layerprobe.dry_run(layerprobe.sweep, ENCODER, out="run", **keywords)
    refits, refit = [], classification._refit
    monkeypatch.setattr(classification, "_refit", lambda *a: refits.append(a) or refit(*a))
    computed.clear()
    after = sweep(**keywords).table
    assert len(refits) == 2 and len(computed) == 30
    assert files == {path: path.stat().st_mtime_ns for path in files}
    own = after[after.task.isin(["a.csv", "b.csv"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(own, before)
    fresh = sweep(**keywords, out="fresh").table
    pd.testing.assert_frame_equal(fresh, after)

    lost = after[after.task == "b.csv -> c.csv"].predictions.iloc[0]
    Path("run", lost).unlink()
    refits.clear()
    pd.testing.assert_frame_equal(sweep(**keywords).table, after)
    assert len(refits) == 1


def test_a_changed_source_or_target_is_scored_again():
    def key():
        keywords = {name: option.default for name, option in layerprobe.options.OPTIONS.items()}
        keywords |= {"encoders": ENCODER, "tasks": "a.csv", "test_on": "b.csv"}
        return layerprobe.api._plan_sweep(keywords).cells[1].key

    a, b = save(table(60, 0), "a.csv"), save(table(30, 1), "b.csv")
    keys = [key()]
    for frame, name in ((a, "a.csv"), (b, "b.csv")):
        save(frame.assign(label=1 - frame.label), name)
        keys.append(key())
    assert len(set(keys)) == 3


def test_controls_seeds_and_a_limit_from_a_study_file():
    Path("study").mkdir()
    a = table(200, 0, split=SPLITS)
    save(a[(a.label == 1) | (a.index % 5 < 2)], "study/a.csv")
    b = table(150, 1)
    save(b[(b.label == 0) | (b.index % 2 == 0)], "study/b.csv")
    Path("study/study.toml").write_text(
        f'encoders = ["{ENCODER}"]\ntasks = "a.csv"\ntest-on = ["b.csv"]\n'
        'controls = "majority,random,shuffled,mdl"\nseeds = 2\nlimit = 60\n'
    )
    results = layerprobe.sweep(**layerprobe.read_study("study/study.toml"))
    rows = rows_of(results, "a.csv -> b.csv")
    assert set(rows.control) == {"", "majority", "random", "shuffled"} and set(rows.limit) == {60}
    assert rows.value["acc_seed_mean"] == rows.value["acc"]
    labels = results.predictions(task="a.csv -> b.csv").label
    assert len(labels) == 60
    assert rows.value["majority_acc"] == pytest.approx(100 * (labels == "1").mean(), abs=0.01)
    assert rows.value["majority_acc"] < 50  # the source's commonest class, and not the target's
    shuffled = results.predictions(task="a.csv -> b.csv", metric="shuffled_acc")
    assert shuffled.label.equals(labels)


def test_a_targets_split_groups_classes_and_leaks():
    a = save(table(60, 0), "a.csv")
    b = table(90, 1, split=["train", "test", "test"], author=np.arange(90) // 30)
    b.loc[1, "text"] = a.text[5].upper() + "!"
    save(b, "b.csv"), save(b[b.label == 1][["text", "label"]][2:], "ones.csv")
    results = sweep(test_on="b.csv@group=author,ones.csv", metric="auroc", protocol="quick")
    found = results.predictions(task="a.csv -> b.csv@group=author")
    assert found.row.tolist() == b.index[b.split == "test"].tolist() and found.group.nunique() == 3
    assert "on all test rows of b." in str(results)
    leaks = [warning for warning in results.info["warnings"] if "leak" in warning["text"]]
    assert [warning["task"] for warning in leaks] == ["a.csv -> b.csv@group=author"]
    assert "1 of 60" in leaks[0]["text"] and "b.csv, line 3" in leaks[0]["text"]
    ones = rows_of(results, "a.csv -> ones.csv")
    assert np.isnan(ones.value["auroc"]) and "macro_f1" not in ones.index
    predicted = results.predictions(task="a.csv -> ones.csv").prediction
    assert ones.value["acc"] == pytest.approx(100 * (predicted == "1").mean(), abs=0.01)
    assert "a -> ones: No score is defined." in str(results)


def test_classes_are_matched_by_name():
    names = np.array(["x", "y", "z"])
    a, b = table(90, 0, cues=("p", "q", "r"), noise=0), table(40, 1, cues=("q", "r"), noise=0)
    results = sweep(
        tasks=a.assign(label=names[a.label]), test_on=b.assign(label=names[1:][b.label])
    )
    assert rows_of(results, "table -> target").value["acc"] > 85
    assert any("no example of 1 class(es) of table: 'x'" in text for text in results.warnings)


@pytest.mark.parametrize(
    ("tasks", "test_on", "message"),
    [
        ("a.csv", "three.csv", r"three.csv, line \d+: a.csv lacks the class '2'.* It has '0', '1'"),
        ("a.csv", "pairs.csv", "pairs.csv has pairs, but a.csv has single texts"),
        ("pairs.csv", "a.csv", "a.csv has single texts, but pairs.csv has pairs"),
        ("a.csv", "scores.csv", "scores.csv has scores, but a.csv has classes"),
        ("scores.csv", "a.csv", "a.csv has classes, but scores.csv has scores"),
        ("a.csv@positive=0", "other/a.csv@positive=1", "names the positive class '1'"),
        ("a.csv", "other/a.csv", "Two different tables are called a.csv"),
        ("a.csv", "absent.csv", "--test-on absent.csv: there is no such file"),
        ("a.csv", "TREC", "takes tables of texts or pairs"),
        ("bank@target=upos", "a.csv", "trains no probe that can score a table"),
    ],
)
def test_a_target_that_does_not_suit_is_refused_before_any_work(tasks, test_on, message, cli):
    Path("other").mkdir()
    a = save(table(60, 0), "a.csv")
    save(table(60, 1), "other/a.csv"), save(table(60, 1, cues="pqr"), "three.csv")
    save(a.assign(text2=table(60, 2).text), "pairs.csv")
    save(a.assign(label=np.arange(60) / 7), "scores.csv")
    save_treebank(Path("bank"), {"train": 20, "dev": 5, "test": 5})
    status, _, error = cli("sweep", ENCODER, "--tasks", tasks, "--test-on", test_on)
    assert status == 2 and not Path("cache").exists() and not Path("runs").exists()
    assert re.search(message, error), error


@pytest.mark.draws
def test_the_report_and_the_choice_of_a_layer(tiny_bert):
    cues = ("the", "a")
    save(table(120, 0, cues, split=SPLITS), "a.csv"), save(table(60, 1, cues[::-1]), "b.csv")
    save(table(60, 2, cues="pqr"), "c.csv")
    results = layerprobe.sweep(
        tiny_bert,
        tasks="a.csv,b.csv@folds=2,c.csv",
        test_on="a.csv,b.csv",
        layers="0-2",
        protocol="quick",
    )
    best = results.best().set_index("task")
    for task, about in results.info["tasks"].items():
        source = about.get("transfer", {"source": task})["source"]
        assert best.loc[task, ["layers", "dev"]].equals(best.loc[source, ["layers", "dev"]])
    assert len(results.compare("a.csv -> b.csv")) == 3
    assert "Probes are also inverted at layers" in str(results)

    by_layer, square = list(transfer_heatmaps(results._analysis))[:2]
    auroc = results.scores("auroc")
    labels = {name: task for task, name in results._analysis.task_names.items()}
    np.testing.assert_array_equal(by_layer.values, auroc[[labels[row] for row in by_layer.rows]].T)
    assert square.columns == ["a", "b"]
    layer = int(best.layers["a.csv"])
    assert square.values[0].tolist() == auroc[["a.csv", "a.csv -> b.csv"]].iloc[layer].tolist()
    assert square.shades[0, 1] < 0.5 < square.shades[0, 0]
    page = (results.path / "report.html").read_text()
    assert '<section id="transfer">' in page and "a -&gt; b" in page

    assert list(_cells_by_task(results._run, None)) == ["a.csv", "b.csv@folds=2", "c.csv"]
    results.info["tasks"]["a.csv"]["probing"] = True
    assert list(task_correlations(scored_cells(results._run))) == ["b.csv@folds=2", "c.csv"]


def test_a_target_does_not_choose_where_the_sources_choice_has_no_score(tiny_bert):
    save(table(60, 0, ("the", "a")), "a.csv"), save(table(30, 1, ("the", "a")), "b.csv")
    results = layerprobe.sweep(
        tiny_bert, tasks="a.csv", test_on="b.csv", layers="0,1", protocol="mean-diff"
    )
    cells = [cell for cell in scored_cells(results._run) if cell.transfer]
    choose_variant(cells).best.scores["acc"] = Score(np.nan, np.nan, np.nan)
    assert choose_variant(cells) is None


def test_senteval_probes_and_a_mix_give_a_copy_of_the_test_split_its_own_score(tiny_bert):
    a = save(table(90, 0, ("the", "a"), split=SPLITS), "a.csv")
    save(a, "copy.csv")
    results = layerprobe.sweep(
        tiny_bert, tasks="a.csv", test_on="copy.csv", layers="mix:0+1", protocol="senteval-fast"
    )
    own = results.predictions(task="a.csv").query("split == 'test'")
    found = results.predictions(task="a.csv -> copy.csv")
    assert found.row.tolist() == own.row.tolist()
    np.testing.assert_allclose(found["margin:1"], own["margin:1"], atol=1e-3)


def test_a_damaged_target_is_extracted_again():
    save(table(60, 0), "a.csv"), save(table(30, 1), "b.csv")
    first = sweep(test_on="b.csv", protocol="mean-diff")
    (about,) = first.info["encoders"].values()
    for shard in Path(about["store"]).glob("parts/*/pooled/**/c/*/*"):
        shard.write_bytes(bytes(shard.stat().st_size))
        damaged = shard
    again = sweep(test_on="b.csv", protocol="mean-diff", out="again")
    pd.testing.assert_frame_equal(again.table, first.table)
    assert any(damaged.read_bytes())


def test_the_figure_is_exported():
    save(table(60, 0), "a.csv"), save(table(30, 1), "b.csv")
    sweep(test_on="b.csv", protocol="quick", metric="auroc").report("page.html", export="paper")
    assert "a -&gt; b" in Path("paper/transfer-1.svg").read_text()
    assert Path("paper/transfer-1.pdf").is_file()


def test_a_probe_of_truth_is_inverted_on_negations(shared, cli):
    truth = shared / "data/truth"
    status, output, errors = cli(
        *("sweep", "HuggingFaceTB/SmolLM2-135M-Instruct", "--layers", 16, "--pooling", "last"),
        *("--tasks", truth / "cities.csv@group=city", "--test-on", truth / "neg_cities.csv"),
        *("--keep", "pooled", "--out", "run"),
    )
    assert status == 0, errors
    assert "cities -> neg_cities: Test" in output and "layer 16. The probe is inverted" in output
    results = layerprobe.load_results("run")
    rows = rows_of(results, "cities.csv@group=city -> neg_cities.csv")
    assert rows.value[["acc", "auroc"]].tolist() == pytest.approx([49.9, 5.5], abs=1)  # reference
    (about,) = json.loads(Path("run/run.json").read_text())["encoders"].values()
    store = layerprobe.open_store(about["store"])
    source, target = pd.read_csv(truth / "cities.csv"), pd.read_csv(truth / "neg_cities.csv")
    x, on_target = (store.pool(16, "last", tasks=name) for name in about["parts"])
    margins = by_hand(rows.penalty["auroc"], x, source.label).decision_function(on_target)
    assert rows.value["auroc"] == pytest.approx(100 * roc_auc_score(target.label, margins), abs=0.3)
