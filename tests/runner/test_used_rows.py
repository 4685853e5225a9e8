"""A sweep extracts only the rows that it uses, and scores as it does with all of them."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.cost.alternatives import _used_share_left
from layerprobe.store.root import parts_of
from tests.support.scored_pairs import save_scored_pairs, used_texts
from tests.support.user_data import load

TASK = "pairs.csv@kind=similarity@name=pairs"
ONLY_SOME = "has only the rows of pairs that a sweep used. To get every row, run `layerprobe extr"


@pytest.fixture
def table():
    return save_scored_pairs("pairs.csv")


@pytest.fixture
def sweep(tiny_bert, table, monkeypatch):
    monkeypatch.setattr("layerprobe.runner.running.write_report", lambda results: None)

    def run(out="run", encoder=tiny_bert, **changes):
        arguments = {"tasks": TASK, "layers": 1, "pooling": "mean", "dtype": "float32"}
        return layerprobe.sweep(encoder, out=out, **arguments | changes)

    return run


@pytest.fixture
def extract(tiny_bert, table):
    def run(**changes):
        arguments = {"tasks": TASK, "layers": 1, "dtype": "float32"}
        return layerprobe.extract(tiny_bert, **arguments | changes)

    return run


@pytest.fixture
def sweep_all_rows(sweep, monkeypatch):
    """The slow twin, with a cache of its own."""

    def run(out="twin", **changes):
        with monkeypatch.context() as patch:
            patch.setattr("layerprobe.runner.row_choice.used_rows", lambda examples: None)
            return sweep(out, cache="twin-cache", **changes)

    return run


def all_texts(table):
    return sorted([*table["text"], *table["text2"]])


def store_of(results):
    return layerprobe.open_store(next(iter(results.info["encoders"].values()))["store"])


def assert_same_cells(ours, theirs):
    """The same keys, scores, predictions with their row numbers, and Gram matrices."""
    pd.testing.assert_frame_equal(ours.table, theirs.table, atol=1e-3)
    for name in ours.table["predictions"].dropna().unique():
        pd.testing.assert_frame_equal(
            pd.read_csv(ours.path / name), pd.read_csv(theirs.path / name), atol=1e-4
        )
    grams = 0
    for path in theirs.path.rglob("*.npz"):
        with np.load(path) as wanted, np.load(ours.path / path.relative_to(theirs.path)) as found:
            if "gram" in wanted:
                grams += 1
                np.testing.assert_allclose(found["gram"], wanted["gram"], atol=0.02)
    assert grams


def test_only_used_rows_are_extracted(table, sweep, sweep_all_rows, computed):
    grid = {"layers": "1,2", "keep": "pooled", "controls": "tfidf,random"}
    results = sweep(**grid)
    assert sorted(computed) == sorted([*used_texts(table)] * 2)  # the model, and random vectors
    assert_same_cells(results, sweep_all_rows(**grid))


def test_spans_are_read_for_the_used_rows(table, sweep, sweep_all_rows, computed):
    table.assign(span="the", span2="the").to_csv("pairs.csv", index=False)
    results = sweep(pooling="mean,mean/span")
    assert set(computed) == used_texts(table)
    assert_same_cells(results, sweep_all_rows(pooling="mean,mean/span"))


def test_cross_validation_leaves_out_a_dev_file(table, sweep, sweep_all_rows, computed):
    table = table.assign(label=np.where(table["score"] > 2.5, "high", "low"))
    for name, split in {"train": "dev", "dev": "train", "test": "test"}.items():
        rows = table.loc[table["split"] == split, ["text", "label"]]
        rows.to_csv(f"{name}.tsv", sep="\t", header=False, index=False)
    Path("folds.toml").write_text(
        'format = "table"\nscheme = "kfold"\nclasses = ["high", "low"]\n'
        "[layout]\ntext = [0]\nlabel = 1\n"
        '[files]\ntrain = "train.tsv"\ndev = "dev.tsv"\ntest = "test.tsv"\n'
    )
    target = table[["text2", "label"]].rename(columns={"text2": "text"})[:30]
    target.to_csv("other.csv", index=False)
    grid = {"tasks": "folds.toml", "test_on": "other.csv", "protocol": "quick"}
    results = sweep(**grid)
    assert set(target["text"]) <= set(computed) and len(computed) <= 30 + 40 + 256
    assert_same_cells(results, sweep_all_rows(**grid))


def test_a_fitted_pooling_gets_the_training_rows(table, sweep, sweep_all_rows, computed):
    sweep()
    computed.clear()
    results = sweep(pooling="mean,mean/standardize")
    assert sorted(computed) == all_texts(table)
    assert_same_cells(results, sweep_all_rows(pooling="mean,mean/standardize"))


def test_a_text_that_another_task_needs_whole_is_computed_once(table, sweep, computed):
    results = sweep(tasks=[TASK, "pairs.csv@name=trained"], protocol="quick")
    assert sorted(computed) == all_texts(table)
    assert store_of(results).pool(1, tasks="pairs").shape[0] == 2 * len(table)


def test_a_stateful_encoder_reads_every_row(table, sweep, tiny_elmo, computed):
    sweep(encoder="elmo@state=carry", weights=tiny_elmo)
    assert computed == table[["text", "text2"]].to_numpy().ravel().tolist()


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_a_whole_part_is_reused(keep, table, sweep, extract, computed):
    store = extract(keep=keep, pooling="mean")
    assert sorted(computed) == all_texts(table)
    computed.clear()
    score = sweep(keep=keep).scores().squeeze()
    assert not computed and len(parts_of(store.path)) == 1
    first, second = store.pool(1, "mean").reshape(len(table), 2, -1).transpose(1, 0, 2)
    cosines = (first * second).sum(1) / np.linalg.norm(first, axis=1)
    cosines /= np.linalg.norm(second, axis=1)
    is_test = table["split"] == "test"
    expected = 100 * spearmanr(cosines[is_test], table["score"][is_test])[0]
    assert score == pytest.approx(expected, abs=0.01)

    # Another layer costs less for the used rows, and then "all" must not leave it out.
    sweep(keep=keep, layers=2)
    assert set(computed) == used_texts(table)
    with pytest.raises(LayerprobeError, match="Run extract again with layers=2"):
        layerprobe.open_store(store.path).pool("concat:all", "mean")


def test_cells_of_the_whole_text_stay_finished(sweep, sweep_all_rows, computed):
    sweep_all_rows("run")
    computed.clear()
    sweep()
    assert not computed


def test_pool_gives_every_row_or_says_how(table, sweep, extract):
    store = store_of(sweep())
    (part,) = parts_of(store.path)
    for tasks in (None, "pairs", "pairs (used rows)", part.key):
        with pytest.raises(LayerprobeError, match=ONLY_SOME):
            store.pool(1, tasks=tasks)
    with pytest.raises(LayerprobeError, match=ONLY_SOME):
        store.sentence(0, 1)
    assert "pairs (used rows)" in str(store) and not store.verify()

    expected = extract(out=store.path).pool(1)
    assert len(expected) == 2 * len(table)
    for tasks in (None, "pairs", part.key):
        np.testing.assert_array_equal(store.pool(1, tasks=tasks), expected)

    # The table changes, so the whole text that is stored is no longer the one that was swept.
    table.assign(text=table["text"] + " too").to_csv("pairs.csv", index=False)
    sweep()
    with pytest.raises(LayerprobeError, match="2 different texts"):
        store.pool(1, tasks="pairs")


def test_a_rerun_keeps_the_warnings_and_mends_the_used_rows(table, sweep, computed):
    first = sweep(options={"max_length": 5}, controls="tfidf")
    count = len(used_texts(table))
    assert any(f"{count} row(s) were truncated" in w["text"] for w in first.info["warnings"])
    again = sweep(options={"max_length": 5}, controls="tfidf")
    assert again.info["warnings"] == first.info["warnings"]
    assert next(iter(again.info["encoders"].values()))["parts"]["pairs"]["rows"] == count

    (shard,) = store_of(first).path.glob("parts/*/layers/1/c/0/0")
    shard.write_bytes(bytes(shard.stat().st_size))
    computed.clear()
    assert_same_cells(sweep("mended", options={"max_length": 5}, controls="tfidf"), first)
    assert set(computed) == used_texts(table)


def test_the_estimate_counts_the_used_rows(table, tiny_bert, monkeypatch):
    def planned(**changes):
        return layerprobe.dry_run(layerprobe.sweep, tiny_bert, tasks=TASK, layers=1, **changes)

    monkeypatch.setattr("layerprobe.cost.extraction._TIMING_SECONDS", 0)
    plan = planned()
    assert f"pairs (used rows): {len(used_texts(table))} rows" in plan
    assert "1 of 1 cells to score, with nothing trained" in plan
    assert f"pairs: {2 * len(table)} rows" in planned(pooling="mean/standardize")


def test_the_advice_to_limit_counts_the_used_rows(table):
    examples = load(TASK)
    few = examples.subsample(100, 0)
    few_table = pd.DataFrame(np.reshape(few.sentences, (-1, 2)), columns=["text", "text2"])
    expected = len(used_texts(few_table.assign(split=few.splits))) / len(used_texts(table))
    assert _used_share_left(examples, 100) == pytest.approx(expected)


def test_other_commands_work_after_it(sweep, cli):
    results = sweep(layers="1,2", cache="cache")
    assert results.recommend().choice is not None
    status, output, _ = cli("cache", "list", "--cache", "cache")
    assert status == 0 and re.search(r"part \w+: pairs \(used rows\)", output)
    assert cli("cache", "prune", "--all", "--cache", "cache")[0] == 0
    assert not list(Path("cache").glob("*/parts/*/layers"))
    shutil.rmtree("cache", ignore_errors=True)
    assert sweep(layers="1,2", cache="cache").table.equals(results.table)
