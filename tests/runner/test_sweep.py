import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.datasets.starter import GENERATORS
from layerprobe.extraction.pipeline import fill_shards
from layerprobe.results.folder import RunFolder
from layerprobe.runner import scoring


@pytest.fixture
def sweep(tiny_bert):
    def run(encoders=tiny_bert, **changes):
        arguments = {"tasks": "starter-length", "layers": "0,3", "limit": 120, "out": "run"}
        return layerprobe.sweep(encoders, **arguments | changes)

    return run


@pytest.fixture
def trained(monkeypatch):
    """The number of variants in each group that has been trained."""
    groups, original = [], scoring.evaluate_variants

    def spy(features, *rest):
        groups.append(len(features))
        return original(features, *rest)

    monkeypatch.setattr(scoring, "evaluate_variants", spy)
    return groups


@pytest.mark.draws
def test_the_run_folder(sweep, tiny_bert):
    results = sweep(layers="-1,avg:1+-1", pooling="cls,mean+max")
    table = pd.read_csv("run/results.csv", dtype=str)
    header = "encoder,layers,pooling,task,protocol,metric,value,ci_low,ci_high"
    assert list(table.columns[:9]) == header.split(",")
    assert table.iloc[:, :6].to_numpy().tolist() == [
        [str(tiny_bert), layers, pooling, "starter-length", "logistic", metric]
        for layers in ("3", "avg:1+3")
        for pooling in ("first", "mean+max")
        for metric in ("acc", "devacc")
    ]
    assert (set(table["data"]), set(table["limit"])) == ({"synthetic"}, {"120"})
    assert "(synthetic, subsample)" in str(results)
    assert results.info["tasks"]["starter-length"]["data"] == "synthetic"
    assert results.info["options"]["seed"] == 1111
    assert imread("run/layers.png").std() > 0.1
    pd.testing.assert_frame_equal(layerprobe.load_results("run").table, results.table)


def test_predictions_name_their_source_rows_and_give_the_scores(sweep):
    results, source = sweep(), GENERATORS["length"]()
    saved = results.predictions(layers=3)
    assert saved["label"].tolist() == [source[row][1] for row in saved["row"]]
    for split, mark, metric in (("dev", "va", "devacc"), ("test", "te", "acc")):
        rows = saved[saved["split"] == split]
        assert [source[row][0] for row in rows["row"]] == [mark] * 120
        accuracy = 100 * (rows["label"] == rows["prediction"]).mean()
        assert results.scores(metric).iloc[1, 0] == round(accuracy, 2)
    with pytest.raises(LayerprobeError, match="2 cells match"):
        results.predictions(task="starter-length")


def test_a_second_run_does_nothing(sweep, computed, trained, monkeypatch):
    first = sweep()
    computed.clear()
    trained.clear()
    monkeypatch.delattr("layerprobe.encoders.huggingface.loading.load_model")
    pd.testing.assert_frame_equal(sweep().table, first.table)
    assert (computed, trained) == ([], [])


def test_adding_a_task_extracts_only_that_task(sweep, computed, trained):
    sweep()
    computed.clear()
    sweep(tasks="starter-length,starter-tense")
    assert len(computed) == 360
    assert set(computed) <= {sentence for _, _, sentence in GENERATORS["tense"]()}
    assert trained == [2, 2]


def test_adding_a_pooling_extracts_nothing(sweep, computed, trained):
    sweep()
    computed.clear()
    assert len(sweep(pooling="mean,max").scores()) == 4
    assert (computed, trained) == ([], [2, 2])


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"protocol": "senteval-fast"},
        {"special_tokens": "drop"},
        {"dtype": "float32"},
        {"limit": 60},
    ],
)
def test_a_changed_setting_is_not_answered_from_saved_cells(change, sweep, trained):
    sweep()
    assert len(sweep(**change).scores()) == 2
    assert trained == [2, 2]


def test_scores_do_not_depend_on_company_order_or_keep(sweep, monkeypatch):
    both = sweep(tasks="starter-length,starter-tense", layers="all").scores()
    monkeypatch.setattr(scoring, "free_memory", lambda device: 1)  # one variant at a time
    apart = sweep(
        tasks="starter-tense,starter-length", layers="3-0", out="b", cache="c", keep="pooled"
    )
    pd.testing.assert_frame_equal(apart.scores().reindex_like(both), both)


def test_auto_pools_when_disk_is_short_and_a_rerun_keeps_the_choice(
    sweep, monkeypatch, capsys, tmp_path
):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_000_000))
        assert sweep(dtype="float32").info["keep"] == "pooled"
    assert "Keeping pooled" in capsys.readouterr().err
    assert sweep(layers="all", dtype="float32").info["keep"] == "pooled"
    assert not list(tmp_path.glob("cache/*/parts/*/layers"))


def test_finished_cells_survive_an_interruption(sweep, trained, monkeypatch):
    save = RunFolder.save

    def save_then_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save", save_then_stop)
        with pytest.raises(KeyboardInterrupt):
            sweep()
    assert "1 of 2 cells are finished" in str(layerprobe.load_results("run"))
    pd.testing.assert_frame_equal(sweep().scores(), sweep(out="fresh").scores())
    assert trained == [2, 1, 2]


def test_a_damaged_shard_is_extracted_again(sweep, tmp_path):
    expected = sweep().scores()
    shard = next(tmp_path.glob("cache/*/parts/*/layers/3/c/0/0"))
    shard.write_bytes(bytes(shard.stat().st_size))
    pd.testing.assert_frame_equal(sweep(out="again").scores(), expected)


def test_several_encoders_are_labelled_with_their_options(sweep, tiny_bert, tiny_elmo):
    results = sweep(
        [f"{tiny_bert}@max_length=8", f"elmo@state=zero@weights={tiny_elmo}"], layers="concat:all"
    )
    bert, elmo = results.table["encoder"].unique()
    assert bert == f"{tiny_bert}@max_length=8"
    assert elmo.startswith("elmo@state=zero@weights=unofficial-")
    assert (
        results.info["encoders"][bert]["parts"]["starter-length@limit=120"]["truncated_rows"] > 200
    )
    assert np.isfinite(results.scores()).all(axis=None)


def test_a_mistake_in_the_last_encoder_stops_the_sweep_at_once(
    sweep, tiny_bert, tiny_elmo, computed
):
    with pytest.raises(LayerprobeError, match="Unknown layer '3'"):
        sweep([tiny_bert, f"elmo@weights={tiny_elmo}"])
    assert computed == []


def test_someone_elses_results_are_not_overwritten(sweep, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(LayerprobeError, match="not written by layerprobe"):
        sweep(out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_task_that_cannot_be_read_does_not_lose_the_others(cli, tiny_bert, tmp_path):
    tasks = ["--tasks", "MR,starter-tense", "--data", tmp_path, "--limit", 50, "--out", "run"]
    status, out, error = cli("sweep", tiny_bert, *tasks)
    assert status == 2
    assert "Failed: MR." in out
    assert "- MR: Task MR needs" in error
    assert layerprobe.load_results("run").scores().shape == (4, 1)


def test_a_task_that_fails_in_extraction_does_not_lose_the_others(sweep, monkeypatch):
    def fill(part, plan, encoder, names, shards, title):
        if "length" in title:
            raise LayerprobeError("Layer 3 gave NaN.")
        fill_shards(part, plan, encoder, names, shards, title)

    monkeypatch.setattr("layerprobe.extraction.filling.fill_shards", fill)
    with pytest.raises(LayerprobeError, match=r"(?s)1 task.*starter-length on .*gave NaN"):
        sweep(tasks="starter-length,starter-tense")
    assert list(layerprobe.load_results("run").scores()) == ["starter-tense"]


def test_quick_says_that_it_is_not_comparable(sweep):
    results = sweep(protocol="quick")
    assert "quick is not comparable with published" in str(results)
    assert not results.table["comparable"].any()


@pytest.mark.draws
def test_every_scheme_in_one_sweep(sweep, shared, computed, monkeypatch):
    monkeypatch.setattr("layerprobe.core.scratch.VECTORS_SHARE", 0)  # into a memory map
    tasks = "CR,TREC,MRPC,SNLI,SICK-E,SICK-R,SICKRelatedness-cosine,STS16"
    results = sweep(tasks=tasks, data=shared / "data/senteval", protocol="senteval-fast")
    assert results.scores().notna().all(axis=None)
    assert results.scores().shape == (2, 8)
    assert set(results.table.query("data == 'unofficial'")["task"]) == {"SNLI"}
    for task, split, metric in (
        ("SICKRelatedness", "test", "pearson"),
        ("STS16", "headlines", "pearson:headlines"),
    ):
        rows = results.predictions(task=task, layers=3).query(f"split == {split!r}")
        expected = 100 * rows["label"].corr(rows["prediction"])
        assert results.scores(metric)[task].iloc[1] == pytest.approx(expected)
    saved = results.predictions(task="MRPC", layers=3)
    assert saved["split"].value_counts().to_dict() == {"dev": 120, "test": 120}


def test_tasks_with_the_same_text_share_a_part(sweep, shared, computed, tmp_path):
    tasks = "SICK-E,SICK-R,SICKRelatedness-cosine"
    results = sweep(
        tasks=tasks, data=shared / "data/senteval", protocol="quick", limit=None, layers=0
    )
    assert len(list(tmp_path.glob("cache/*/parts/*/rows"))) == 1
    assert len(computed) == len(set(computed))
    assert set(results.table["data"]) == {"official"}


def test_an_encoder_that_cannot_load_fails_once_and_the_others_finish(sweep, tiny_bert, tmp_path):
    (tmp_path / "short.txt").write_text("".join(f"w{i} 1 2 3\n" for i in range(5000)) + "b 1\n")
    with pytest.raises(LayerprobeError, match="line 5001") as failure:
        sweep(["glove@weights=short.txt", tiny_bert], tasks="starter", layers=0, keep="pooled")
    assert str(failure.value).count("line 5001") == 1
    assert layerprobe.load_results("run").scores().shape == (1, 5)
