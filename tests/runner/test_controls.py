import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyClassifier

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.analysis.cells import scored_cells
from layerprobe.analysis.choice import choose_variant
from layerprobe.analysis.cka import cka_matrix
from layerprobe.analysis.comparison import compare, compare_with_controls
from layerprobe.analysis.correlations import task_correlations
from layerprobe.analysis.disagreement import disagreements
from layerprobe.evaluation.online import surprisal
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import from_frame
from layerprobe.metrics.registry import METRICS
from layerprobe.results.reading import Run
from tests.support.user_data import reviews, save_treebank

REVIEWS = pd.DataFrame(reviews(240), columns=["text", "label", "author"])
SPLIT = REVIEWS.assign(split=["train"] * 160 + ["dev"] * 32 + ["test"] * 48)


@pytest.fixture
def sweep(tiny_bert):
    def run(tasks=SPLIT, encoder=tiny_bert, **changes):
        defaults = {"layers": "0,2", "protocol": "quick", "out": "run"}
        return layerprobe.sweep(encoder, tasks=tasks, **defaults | changes)

    return run


def cells_of(results):
    return scored_cells(Run(results.path))


def value(results, metric):
    return results.scores(metric).to_numpy().ravel().tolist()


def test_each_control_is_the_sweep_that_it_stands_for(sweep, tiny_bert, computed, capsys):
    frame = SPLIT.assign(label=np.where(np.arange(240) % 7, SPLIT["label"], "null"))
    results = sweep(frame, controls="all")
    assert not results.table.duplicated(list(results.table)[:6]).any()
    assert results.table["encoder"].nunique() == 1
    twin = sweep(frame, options={"random_init": True}, out="twin")
    assert value(results, "untrained_acc") == value(twin, "acc")
    bag = sweep(frame, "random-vectors", layers=0, out="bag")
    assert value(results, "random_acc") == value(bag, "acc") * 2
    train, test = frame[:160], frame[192:]
    majority = 100 * DummyClassifier().fit(train, train["label"]).score(test, test["label"])
    assert value(results, "majority_acc") == pytest.approx([majority] * 2, abs=0.01)
    shuffled = results.predictions(layers=0, metric="shuffled_acc").query("split == 'test'")
    assert sorted(shuffled["label"]) == sorted(test["label"]) != shuffled["label"].tolist()
    gaps = compare_with_controls(cells_of(results)[0])
    assert gaps["majority"].low > 0 and gaps["shuffled"].low > 0 and not gaps["random"].significant

    computed.clear()
    plain = sweep(frame, controls="selectivity")
    assert set(plain.table["metric"]) == {"acc", "macro_f1", "devacc"} and not computed
    assert "Control selectivity has no meaning here" in capsys.readouterr().err


def test_further_seeds_are_runs_at_those_seeds(sweep):
    options = {"tasks": "starter-length", "layers": 1, "protocol": "senteval-fast"}
    results = sweep(seeds=3, **options)
    saved = set(results.path.glob("cells/*"))
    scores = [value(results, f"acc:seed-{seed}")[0] for seed in (1111, 1112, 1113)]
    assert len(set(scores)) > 1 and value(results, "acc") == scores[:1]
    assert value(results, "acc_seed_sd") == pytest.approx([np.std(scores, ddof=1)], abs=1e-4)
    assert value(results, "acc_seed_mean") == pytest.approx([np.mean(scores)], abs=1e-4)
    assert value(sweep(seed=1113, **options | {"out": "alone"}), "acc") == scores[2:]
    sweep(seed=1112, **options)
    assert set(results.path.glob("cells/*")) == saved


def test_the_control_task_gives_each_word_type_one_tag(sweep, tmp_path):
    folder = save_treebank(tmp_path / "ud", {"train": 80, "test": 40})
    results = sweep(f"{folder}@target=upos", layers=1, controls="selectivity,random")
    real, control = (results.predictions(metric=name) for name in ("acc", "control_acc"))
    assert (control.groupby("word")["label"].nunique() == 1).all()
    assert (control["label"] != real["label"]).any()
    row = results.table.query("metric == 'selectivity'").iloc[0]
    assert row["value"] == pytest.approx(
        value(results, "acc")[0] - value(results, "control_acc")[0]
    )
    assert row["ci_low"] < row["value"] < row["ci_high"]


@pytest.mark.parametrize("frame", [SPLIT, REVIEWS], ids=["split", "cross-validated"])
def test_only_learnable_labels_compress(frame, sweep):
    options = {"layers": 0, "pooling": "mean/standardize", "controls": "mdl"}
    results = sweep(frame, **options)
    bits, (kilobits,) = (
        results.predictions(metric="codelength")["bits"],
        value(results, "codelength"),
    )
    assert bits.sum() / 1000 == pytest.approx(kilobits, abs=1e-4)
    assert value(results, "compression") == pytest.approx(
        [len(bits) * np.log2(3) / 1000 / kilobits]
    )
    assert value(results, "compression")[0] > 1.5
    noise = frame.assign(label=np.random.RandomState(0).permutation(frame["label"]))
    assert value(sweep(noise, **options), "compression")[0] < 1.02


def test_surprisal_is_the_cross_entropy_in_bits():
    logits, labels = torch.randn(9, 3), np.arange(9) % 3
    chances = logits.softmax(1)[range(9), labels]
    np.testing.assert_allclose(surprisal(logits.numpy(), labels), -chances.log2(), rtol=1e-4)


def candidate_measures(predictions):
    """Each test measure that a predictions table could have, by name."""
    measures = [Measure(name) for name, metric in METRICS.items() if not metric.saved_as]
    if "spearman" in predictions:
        measures.append(Measure("tree_spearman"))
    measures.append(Measure("acc", control="baseline"))
    for subset in set(predictions["split"]):
        measures += [Measure(name, subset=subset) for name in ("pearson", "spearman")]
    return {measure.name: measure for measure in measures}


def check_intervals(results):
    """Every test score has one, around a value that follows from the saved predictions."""
    tested = results.table[~results.table["metric"].str.match("dev|mix_|codelength|compression")]
    assert (tested["ci_low"] <= tested["value"]).all() and (
        tested["value"] <= tested["ci_high"]
    ).all()
    assert results.table.drop(tested.index)["ci_low"].isna().all()
    for cell in cells_of(results):
        own = [name for name, file in cell.files.items() if file == cell.files[cell.metric]]
        names = [name for name in own if name in set(tested["metric"])]
        predictions = from_frame(cell.predictions())["test"]
        for name in names:
            draws = candidate_measures(predictions)[name].draws(predictions)
            assert [draws.values[0], *draws.interval()] == pytest.approx(
                cell.scores[name], abs=0.02
            )
        if cell.dev is not None and cell.metric != "i2t_r1":
            assert cell.draws("dev").values[0] == pytest.approx(cell.dev, abs=1)


def test_every_scheme_has_intervals_and_a_choice(sweep, shared):
    tasks = "CR,MRPC,SICK-R,SICKRelatedness-cosine,STS16,Tense"
    results = sweep(tasks, data=shared / "data/senteval", limit=150, layers="0-2", controls="all")
    check_intervals(results)
    cells = cells_of(results)
    for task in results.info["tasks"]:
        own = [cell for cell in cells if cell.task == task]
        choice = choose_variant(own)
        assert choice.on_dev == (task != "STS16") and (choice.held_out is None) == (task != "CR")
        assert not choice.on_dev or choice.best.dev == max(cell.dev for cell in own)
    scores = results.scores()
    found = task_correlations(cells).loc["Tense"]
    expected = scores.rank().corr()["Tense"].drop("Tense")
    np.testing.assert_allclose(found, expected)


def test_words_trees_and_cross_validated_scores_have_intervals(sweep, tmp_path):
    folder = save_treebank(tmp_path / "ud", {"train": 40, "test": 30})
    (tmp_path / "e.conll").write_text(
        "".join(f"w{i} B-A\nx {'I-A' if i % 3 else 'O'}\ny O\n\n" for i in range(90))
    )
    scores = pd.DataFrame({"text": REVIEWS["text"], "score": np.arange(240) % 5})
    check_intervals(sweep([f"{folder}@target=upos+distance+depth", "e.conll", scores], layers=1))


def test_under_cross_validation_the_choice_is_also_made_within_each_fold(sweep):
    noise = REVIEWS.assign(label=np.random.RandomState(0).permutation(REVIEWS["label"]))
    results = sweep(noise, layers="0-3")
    folds = []
    for fold in range(3):
        layer = results.scores(f"devacc:fold-{fold}").idxmax().iloc[0][1]
        rows = results.predictions(layers=layer).query(f"split == 'test' and fold == {fold}")
        folds.append(100 * (rows["label"] == rows["prediction"]).mean())
    assert choose_variant(cells_of(results)).held_out == pytest.approx(np.mean(folds))


def test_what_is_kept_for_comparisons(sweep):
    results = sweep(
        "starter-length", layers="0,2,concat:2+2,mix:0-2", protocol="senteval-fast", limit=300
    )
    first, second, doubled, mixed = cells = cells_of(results)
    likeness = cka_matrix(cells).to_numpy()
    assert likeness.shape == (3, 3) and likeness[0, 1] < likeness[1, 2] == pytest.approx(
        1, abs=1e-3
    )
    mix = mixed.mix_weights()
    assert doubled.mix_weights() is None and mix.centre == mix.weights["1"] + 2 * mix.weights["2"]
    (count, examples), _ = disagreements(first, mixed, 2)
    assert len(examples) == min(count, 2) > 0
    assert all(each.text and each.label == each.right != each.wrong for each in examples)

    gap = compare(cells).gap(first, second)
    for arrays in results.path.glob("cells/*.npz"):
        arrays.write_bytes(arrays.read_bytes()[:100])
    assert compare(cells).gap(first, second) == pytest.approx(gap, abs=1e-3)
    other = cells_of(sweep("starter-length", limit=200, out="other"))
    with pytest.raises(LayerprobeError, match="different data"):
        compare([first, other[0]])


def test_a_killed_run_lists_the_cells_that_it_finished(sweep):
    results = sweep(controls="majority")
    info = json.loads((results.path / "run.json").read_text())
    (results.path / "run.json").write_text(json.dumps(info | {"finished_cells": 0}))
    (results.path / "results.csv").write_text("")
    pd.testing.assert_frame_equal(layerprobe.load_results("run").table, results.table)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"controls": "majorty"}, "Did you mean 'majority'"), ({"seeds": 0}, "`seeds` is 0")],
)
def test_mistakes(options, message, sweep):
    with pytest.raises(LayerprobeError, match=message):
        sweep(**options)


def test_retrieval_has_intervals_by_image(sweep, reference, cli):
    results = sweep("ImageCaptionRetrieval", data=reference.retrieval_data, limit=150, layers=0)
    check_intervals(results)
    (cell,) = cells_of(results)
    assert 6 * cell.draws("dev").values[0] == pytest.approx(cell.dev, abs=1e-3)
    assert "Best on validation data: layer 0" in cli("recommend", "run")[1]


def test_runs_that_share_a_cell_pool_its_controls(sweep, cli):
    noise = SPLIT.assign(label=np.random.RandomState(0).permutation(SPLIT["label"]))
    sweep(noise, seeds=3, out="seeds"), sweep(noise, controls="majority", out="majority")
    assert "better than the majority class" in cli("report", "seeds", "majority")[1]


def test_undefined_or_equal_dev_scores_choose_nothing_in_silence(sweep):
    scores = np.where(SPLIT["split"] == "dev", 1, np.arange(240) % 3)
    results = sweep(SPLIT[["text", "split"]].assign(score=scores))
    assert (
        "No validation score is defined" in str(results) and results.best()["layers"].isna().all()
    )
