"""Sweeps of mteb's tasks, against mteb itself. They are in one file, as mteb is slow to import."""

import json
import random
import shutil
import sys
from importlib import import_module
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import StandardScaler

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.mteb_tasks import selection
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.extraction.compute import batch_hook
from tests.support.embedding_models import save_sentence_model

PROMPTS = {"query": "the boy ", "document": "a girl "}


@pytest.fixture(scope="module")
def tiny():
    """The module of tiny tasks. It is imported here, so that collecting the tests stays quick."""
    with pytest.MonkeyPatch.context() as patch:  # mteb seeds torch for each task, for 10 seconds
        patch.setattr("torch.manual_seed", lambda seed: None)
        patch.setattr("torch.cuda.manual_seed_all", lambda seed: None)
        return import_module("tests.support.mteb_tasks")


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("layerprobe.runner.running.write_report", lambda results: None)


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_bert):
    return save_sentence_model(tmp_path_factory.mktemp("model"), tiny_bert, prompts=PROMPTS)


@pytest.fixture(scope="module")
def peer(tiny, model):
    return tiny.Peer(str(model), device="cpu")


@pytest.fixture(scope="module")
def swept(tiny, model, tmp_path_factory):
    """The four tasks at layers 0 and 3: the results, the keywords and the texts computed."""
    folder, computed = tmp_path_factory.mktemp("mteb"), []
    keywords = {"layers": "0,3", "dtype": "float32", "out": folder / "run", "cache": folder / "c"}
    with batch_hook(computed.extend):
        results = layerprobe.sweep(model, tasks=[task() for task in tiny.TASKS], **keywords)
    return results, keywords, computed


def rows_of(results, task, layers="3", pooling="mean"):
    table = results.table.query("task == @task and layers == @layers and pooling == @pooling")
    return table.set_index("metric")


@pytest.mark.draws
def test_scores_are_those_of_mteb_alone_and_only_its_texts_are_computed_once(tiny, swept, peer):
    results, _, computed = swept
    wanted = []
    for task in tiny.TASKS:
        theirs, main = peer.scores(task()), task.metadata.main_score
        wanted += {(key[0], text) for key, texts in peer.asked.items() for text in texts}
        ours = rows_of(results, f"mteb:{task.__name__}")["value"]
        expected = {main: theirs.get_score(["test"])}
        if task is tiny.Classes:
            expected["devaccuracy"] = theirs.get_score(["validation"])
        if task is tiny.Pairs:
            expected |= {f"{main}:{s['hf_subset']}": s[main] for s in theirs.scores["test"]}
        for name in ours.index.difference(list(expected)):
            expected[name] = np.mean([scores[name] for scores in theirs.scores["test"]])
        assert len(expected) > 1
        assert dict(ours / 100) == pytest.approx(expected, abs=1e-5)
    assert sorted(computed) == sorted(text for _, text in wanted)
    assert len(computed) < 450  # mteb samples from the 560 that there are
    assert not results.scores().duplicated().any()
    assert set(results.table["protocol"]) == {"mteb"} and "protocol mteb" in str(results)


def test_intervals_resample_the_examples(swept):
    results = swept[0]
    for task, metric in ("mteb:Classes", "accuracy"), ("mteb:Search", "ndcg_at_10"):
        row = rows_of(results, task).loc[metric]
        values = results.predictions(task=task, layers=3).query("split == 'test'")["value"]
        assert 100 * values.mean() == pytest.approx(row["value"], abs=1e-3)
        half_width = 100 * stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
        assert (row["ci_high"] - row["ci_low"]) / 2 == pytest.approx(half_width, rel=0.2)
    row = rows_of(results, "mteb:Pairs").loc["cosine_spearman"]
    subsets = results.predictions(task="mteb:Pairs", layers=3).groupby("subset")
    rng, draws = np.random.default_rng(0), 0
    for _, rows in subsets:
        picks = rng.integers(len(rows), size=(2000, len(rows)))
        ranks = [stats.rankdata(rows[c].to_numpy()[picks], axis=1) for c in ("value", "label")]
        draws += 100 * stats.pearsonr(*ranks, axis=1)[0] / len(subsets)
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(
        np.percentile(draws, [2.5, 97.5]), abs=4
    )


def test_what_mteb_cannot_give_is_left_out_and_said(swept):
    results = swept[0]
    row = rows_of(results, "mteb:Clusters").loc["v_measure"]
    assert np.isnan(row["ci_low"]) and "no interval" in row["note"] and "no dev" in row["note"]
    assert "mteb" not in rows_of(results, "mteb:Classes").loc["accuracy", "note"]
    assert results.best().dropna(subset="layers")["task"].tolist() == ["mteb:Classes"]
    page = (results.path / "report.html").read_text()
    assert "mteb gives no per-example results" in page and "There is no validation data" in page
    assert "SentEval: Conneau" not in page
    with pytest.raises(LayerprobeError, match="no per-example results"):
        results.predictions(task="mteb:Clusters", layers=3)
    with pytest.raises(LayerprobeError, match="no test rows with classes"):
        results.per_class(task="mteb:Classes", layers=3)
    with pytest.raises(LayerprobeError, match="scored by mteb, which keeps no classifier"):
        results.probe()
    advice = str(results.recommend())
    assert "Best on validation data" in advice and advice.count("There is no validation data") == 3


def test_a_rerun_resumes_and_the_key_covers_version_data_and_settings(
    tiny, no_report, swept, model, computed, monkeypatch
):
    results, keywords, _ = swept
    monkeypatch.setattr("layerprobe.evaluation.mteb_tasks.run_task", None)
    keywords = keywords | {"out": shutil.copytree(results.path, "copy")}
    again = layerprobe.sweep(model, tasks=[task() for task in tiny.TASKS], **keywords)
    assert again.table.equals(results.table) and not computed

    def key(task):
        return load_examples(resolve_tasks(task)[0]).key

    relabelled, fewer_runs, revised = tiny.Clusters(), tiny.Clusters(), tiny.Clusters()
    relabelled.load_data()
    relabelled.dataset["test"] = relabelled.dataset["test"].map(
        lambda r: {"labels": r["labels"] % 2}
    )
    fewer_runs.n_clusters = 1
    revised.metadata = revised.metadata.model_copy(update={"dataset": {"revision": "2"}})
    keys = [key(task) for task in (tiny.Clusters(), relabelled, fewer_runs, revised)]
    assert (
        keys[0]
        == json.loads((results.path / "run.json").read_text())["tasks"]["mteb:Clusters"]["hash"]
    )
    monkeypatch.setattr("layerprobe.datasets.mteb_tasks.reading.metadata.version", lambda _: "9")
    assert len({*keys, key(tiny.Clusters())}) == 5


@pytest.mark.parametrize(
    ("name", "fitted_on"), [("Classes", ("", "train")), ("Search", ("document", "test"))]
)
def test_a_pooling_is_fitted_on_training_texts_or_the_corpus(
    tiny, no_report, name, fitted_on, swept, model, peer, monkeypatch
):
    task = getattr(tiny, name)
    peer.scores(task())
    scaler = StandardScaler().fit(list(peer.asked[fitted_on].values()))
    monkeypatch.setattr(peer, "scaler", scaler)
    keywords = swept[1] | {"layers": 3, "pooling": "mean/standardize", "out": "run"}
    ours = layerprobe.sweep(model, tasks=task(), **keywords).scores().iloc[0, 0]
    assert ours == pytest.approx(100 * peer.scores(task()).get_score(["test"]), abs=1e-3)


def test_a_pooling_that_would_be_fitted_on_test_data_is_refused(tiny, no_report, capsys):
    for task in tiny.Pairs, tiny.Clusters, tiny.Folds:
        with pytest.raises(
            LayerprobeError, match=r"pooling mean/standardize would be fitted on its test"
        ):
            layerprobe.sweep("random-vectors", tasks=task(), pooling="mean/standardize")
    results = layerprobe.sweep(
        "random-vectors", tasks=tiny.Pairs(), pooling="mean,mean/standardize"
    )
    assert set(results.table["pooling"]) == {"mean"}
    assert "leaving those variants out" in capsys.readouterr().err


def test_other_options_work_or_get_a_notice(tiny, swept, model, capsys):
    keywords = swept[1] | {"layers": "mix:0+3,avg:0+3", "out": "run"}
    options = {"metric": "f1", "controls": "all", "seeds": 2, "protocol": "senteval"}
    results = layerprobe.sweep(model, tasks=tiny.Classes(), **keywords, **options)
    said = capsys.readouterr().err
    assert "--seeds does not repeat it" in said and "not by protocol senteval" in said
    mix, average = (rows_of(results, "mteb:Classes", layers) for layers in ("mix:0+3", "avg:0+3"))
    assert mix["value"].equals(average["value"]) and "averaged" in mix.loc["f1", "note"]
    assert {"devf1", "random_f1", "untrained_f1"} <= set(mix.index)
    assert set(mix["control"]) == {"", "random", "untrained"}
    assert mix["ci_low"].isna().all() and "no per-example results for f1" in mix.loc["f1", "note"]
    assert ", chosen on validation data." in (results.path / "report.html").read_text()
    assert "no other can be shown to be as good" in str(results.recommend())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 10}, "cannot subsample mteb:Pairs"),
        ({"metric": "acc"}, "Unknown metric of mteb:Pairs 'acc'.*cosine_pearson"),
        ({"test_on": [("a", "x"), ("b", "y")]}, "mteb:Pairs trains no probe"),
        ({"tasks": "mteb:banking77"}, "Unknown mteb task.*mteb:Banking77Classification"),
        ({"tasks": "mteb:CIFAR10"}, "mteb:CIFAR10 is not a text task: it has image"),
        ({"tasks": "mteb:CQADupstackRetrieval"}, "mean over other tasks.*mteb:CQADupstackAndroid"),
        ({"tasks": "mteb:STS17@subsets=en"}, "Unknown subset of mteb:STS17 'en'.*en-en"),
    ],
)
def test_errors_are_named(tiny, options, message):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.sweep("random-vectors", **{"tasks": tiny.Pairs(), **options})


def test_a_task_that_cannot_be_loaded_or_repeated_is_a_named_error(tiny, no_report):
    class Offline(tiny.Pairs):
        def make_data(self):
            raise ConnectionError("no network")

    class Unrepeatable(tiny.Clusters):
        def _reset_rng(self):
            self.rng_state = random.Random()

    with pytest.raises(
        LayerprobeError, match=r"could not load mteb:Pairs .ConnectionError: no net"
    ):
        layerprobe.sweep("random-vectors", tasks=Offline())
    with pytest.raises(LayerprobeError, match="asks for other texts each time"):
        layerprobe.sweep("random-vectors", tasks=Unrepeatable())


def test_the_missing_extra_gives_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mteb", None)
    status, _, errors = cli("sweep", "random-vectors", "--tasks", "mteb:SciFact")
    assert status and "pip install 'layerprobe[mteb]'" in errors


def test_a_name_on_the_command_line(tiny, no_report, cli, swept, model, monkeypatch, computed):
    monkeypatch.setitem(sys.modules["mteb.get_tasks"]._TASKS_REGISTRY, "Search", tiny.Search)
    monkeypatch.setattr(selection, "_registered", selection._registered.__wrapped__)
    arguments = model, "--tasks", "mteb:Search", "--layers", 3, "--dtype", "float32"
    assert "ndcg_at_10" in cli("tasks", "mteb:Search")[1]
    status, output, errors = cli("sweep", *arguments, "--dry-run")
    assert status == 0 and "leave out mteb's own scoring" in output, errors
    assert cli("extract", *arguments)[0] == 0
    computed.clear()
    assert cli("sweep", *arguments, "--out", "run")[0] == 0 and not computed
    results = layerprobe.load_results(Path("run"))
    assert results.scores().iloc[0, 0] == rows_of(swept[0], "mteb:Search")["value"]["ndcg_at_10"]


def test_reading_changes_neither_the_task_nor_the_global_seeds_and_can_go_to_a_worker(tiny):
    task = tiny.Search()
    np.random.seed(1)
    examples = load_examples(resolve_tasks(task)[0])
    assert np.random.random() == np.random.RandomState(1).random() and not task.data_loaded
    assert cloudpickle.loads(cloudpickle.dumps(examples)).key == examples.key
