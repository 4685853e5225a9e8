"""Whole commands on two real workers, against a single process."""

import json
import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import dask
import h5py
import numpy as np
import psutil
import pytest
import torch
from distributed import Client

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.extractor import Extractor
from layerprobe.runner import running
from tests.cluster import spy
from tests.support.embedding_models import save_sentence_model
from tests.support.models import generated_sentences
from tests.support.scored_pairs import save_scored_pairs, used_texts
from tests.support.search import generated_search, save_beir
from tests.support.word_models import as_text, random_table, words_of

pytestmark = pytest.mark.usefixtures("_computing_as_workers_do")
TEXT = generated_sentences(800)


@pytest.fixture
def _computing_as_workers_do(monkeypatch):
    spy.compute_alike(monkeypatch.setattr)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as each worker has: another number can round differently
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def sweep(tiny_elmo):
    def run(out, **changes):
        grid = {"tasks": "starter-length,starter-tense", "pooling": "mean,max", "limit": 150}
        arguments = {"weights": tiny_elmo, "protocol": "senteval-fast", "cache": f"{out}-cache"}
        return layerprobe.sweep("elmo", out=out, **grid | arguments | changes)

    return run


@pytest.fixture
def extract(cli, cluster):
    """Extracts on the cluster and alone. Returns both stores, and the first's messages."""

    def run(*arguments, text=TEXT):
        Path("text.txt").write_text("\n".join(text) + "\n")
        command = ["extract", *arguments, "--text", "text.txt", "--pretokenized"]
        status, path, messages = cli(*command, "--scheduler", cluster.address)
        assert status == 0, messages
        assert cli(*command, "--out", "alone")[0] == 0
        shared = layerprobe.open_store(path.strip())
        assert shared.verify() == []
        return shared, layerprobe.open_store("alone"), messages

    return run


def assert_same_run(found, expected):
    for name in ["results.csv", *expected.table["predictions"].unique()]:
        assert (found.path / name).read_bytes() == (expected.path / name).read_bytes()
    assert found.scores().notna().all(axis=None)


def test_workers_extract_only_the_rows_that_are_used(cluster, sweep, monkeypatch):
    monkeypatch.setattr(running, "write_report", lambda results: None)
    table = save_scored_pairs("pairs.csv")
    options = {"tasks": "pairs.csv@kind=similarity", "layers": 1, "limit": None}
    shared = sweep("shared", **options, scheduler=cluster.address)
    assert_same_run(shared, sweep("alone", **options))
    (about,) = shared.info["encoders"].values()
    (part,) = about["parts"].values()
    assert part["rows"] == len(used_texts(table))


def test_workers_read_queries_and_documents_with_their_prompts(
    cluster, tiny_bert, tmp_path, monkeypatch
):
    monkeypatch.setattr(running, "write_report", lambda results: None)
    prompts = {"query": "find the text for : ", "document": "text : "}
    model = save_sentence_model(tmp_path / "model", tiny_bert, "mean", False, prompts=prompts)
    task = save_beir("data", *generated_search(documents=1800))
    options = {"tasks": task, "layers": "output", "pooling": "none,none/standardize"}
    shared = layerprobe.sweep(model, **options, out="shared", scheduler=cluster.address)
    assert_same_run(shared, layerprobe.sweep(model, **options, out="alone", cache="other"))
    assert len(shards_written(cluster.folder)) > 2  # so some were pieces, planned from the index


def shards_written(folder):
    return Counter(shard for _, shard in spy.read_log(folder, "shard"))


def test_two_workers_with_stores_on_s3_give_the_scores_of_one_process(sweep, cluster, s3):
    Path("scheduler.json").write_text(json.dumps({"address": cluster.address}))
    options = {"controls": "majority"}
    shared = sweep("shared", scheduler="scheduler.json", cache=s3.url(), **options)
    assert_same_run(shared, sweep("alone", **options))
    assert not list(Path().glob("shared-cache"))
    loads, cells = (spy.read_log(cluster.folder, event) for event in ("load", "cell"))
    assert sorted(pid for pid, _ in loads) == sorted(each.pid for each in cluster.processes)
    assert len({pid for pid, _ in cells}) == 2
    assert len(spy.read_log(cluster.folder, "tokenize")) == 2
    written = shards_written(cluster.folder)
    assert len(written) > 2 * 3 and set(written.values()) == {1}


def test_workers_killed_half_way_change_no_score(sweep, s3, tmp_path, monkeypatch, capsys):
    for name, value in spy.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    # The first dies between two shards of one piece, and the second within a group of cells.
    (tmp_path / "die-after-shard").write_text("8")
    (tmp_path / "die-after-cell").write_text("5")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "7")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    with dask.config.set({"distributed.worker.preload": [spy.__name__]}):
        shared = sweep("shared", workers=2, cache=s3.url())
    assert not list(tmp_path.glob("die-after-*"))
    assert capsys.readouterr().err.count("Lost worker") == 2
    assert not any(psutil.pid_exists(pid) for pid, _ in spy.read_log(tmp_path, "load"))
    assert os.environ["OPENBLAS_NUM_THREADS"] == "7" and "PYTHONHASHSEED" not in os.environ
    assert_same_run(shared, sweep("alone"))
    assert set(shards_written(tmp_path).values()) == {1}


def test_workers_find_relative_paths(extract, tiny_elmo):
    shutil.copytree(tiny_elmo, "relative")
    shared, alone, _ = extract("elmo", "--weights", "relative", text=TEXT[:400])
    assert np.array_equal(shared.pool("concat:all", "max"), alone.pool("concat:all", "max"))


def test_a_client_stands_for_its_scheduler(sweep, cluster):
    with Client(cluster.address, set_as_default=False) as client:
        results = sweep("run", scheduler=client, tasks="starter-tense", layers=0, limit=20)
        assert client.status == "running"
    assert len(spy.read_log(cluster.folder, "cell")) == len(results.scores()) == 2


def test_arrays_on_several_axes_of_which_one_overflows_late(extract, cluster):
    table = random_table(words_of(TEXT, 0.8), 5) | {"huge": np.full(5, 1e5, np.float32)}
    Path("v.txt").write_bytes(as_text(table))
    shared, alone, messages = extract(
        "pmean@vectors=v.txt", "--layers", "0,output", text=[*TEXT, "huge"]
    )
    assert messages.count("layer 0 overflows float16") == 1
    for layer in (0, "output"):
        assert np.array_equal(shared.pool(layer), alone.pool(layer))
    assert shared.pool(0, "max")[-1].tolist() == [1e5] * 5
    assert len({pid for pid, _ in spy.read_log(cluster.folder, "shard")}) == 2


def test_a_stateful_encoder_goes_through_its_text_once(extract, cluster, tiny_elmo):
    shared, alone, _ = extract("elmo@state=carry", "--weights", tiny_elmo, text=TEXT[:400])
    assert np.array_equal(shared.pool(2), alone.pool(2))
    assert sum(size for _, size in spy.read_log(cluster.folder, "batch")) == 400


def test_a_shard_found_damaged_while_probing_is_written_once(sweep, cluster, tmp_path):
    options = {"tasks": "starter-length", "scheduler": cluster.address, "cache": "cache"}
    expected = sweep("first", **options)
    shard = next(tmp_path.glob("cache/*/parts/*/layers/1/c/1/0"))
    shard.write_bytes(bytes(shard.stat().st_size))
    (cluster.folder / "log").write_text("")
    assert_same_run(sweep("second", **options), expected)
    assert shards_written(cluster.folder) == {f"{shard.parents[2]}/1": 1}


def test_a_failing_task_fails_alone(sweep, cluster, tmp_path):
    options = {"cache": "cache", "limit": 30, "pooling": "mean"}
    sweep("first", tasks="starter-length", layers=0, **options)
    summary = next(tmp_path.glob("cache/*/parts/*/tokens")).with_name("zarr.json")
    summary.write_text(summary.read_text().replace('"tokens_digest": "', '"tokens_digest": "0'))
    with pytest.raises(LayerprobeError, match=r"(?s)1 task.*starter-length on .*no longer token"):
        sweep("second", scheduler=cluster.address, **options)
    assert list(layerprobe.load_results("second").scores()) == ["starter-tense"]


def test_other_weights_on_a_worker_are_refused(sweep, cluster, tiny_elmo, monkeypatch):
    def retrain_first(*given):  # after the client has read them
        with h5py.File(next(weights.glob("*.hdf5")), "r+") as file:
            file["char_embed"][0, 0] += 1
        return executors_for(*given)

    weights, executors_for = Path(shutil.copytree(tiny_elmo, "weights")), running.executors_for
    monkeypatch.setattr(running, "executors_for", retrain_first)
    with pytest.raises(LayerprobeError, match=r"On worker .* has another weights_sha256"):
        sweep("run", scheduler=cluster.address, weights=weights)


def test_a_cache_that_workers_cannot_see_is_refused(sweep, cluster, monkeypatch):
    """The store goes once the client has made it, as if it lay on the client's own disk."""
    create = Extractor.create_store
    monkeypatch.setattr(
        Extractor,
        "create_store",
        lambda *given, **named: (create(*given, **named), shutil.rmtree("run-cache")),
    )
    with pytest.raises(LayerprobeError, match=r"Worker \S+ does not see the store"):
        sweep("run", scheduler=cluster.address)


def test_the_commands_of_the_how_to_run(cli, cluster, tiny_elmo):
    """Each on the shared cluster, and with a small encoder."""
    page = (Path(__file__).parents[2] / "docs/how-to/cluster.md").read_text()
    commands = re.findall(r"^layerprobe (\w+) \S+ (.*)", page, re.M)
    assert len(commands) > 2
    Path("corpus.txt").write_text("a few words\n")
    for command, flags in commands:
        flags = re.sub(r"--(workers|scheduler) \S+", f"--scheduler {cluster.address}", flags)
        flags = re.sub(r"--tasks \S+", "--tasks starter-tense --limit 20", flags)
        flags = re.sub(r"--cache \S+", "", flags)
        status, output, errors = cli(command, "elmo", "--weights", tiny_elmo, *shlex.split(flags))
        assert status == 0 and output, errors
