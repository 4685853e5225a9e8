"""Without `--protocol`, each task gets the protocol that suits it, and old folders keep theirs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import layerprobe
from tests.promises.freeze_sweeps import run
from tests.promises.test_keys import ARCHIVES, saved_work

BOTH = {"SST2": "senteval", "own.csv": "logistic"}


@pytest.fixture
def sweep(tiny_bert, sentences):
    """Sweeps a table, and a few rows in the place of SentEval's SST2."""
    labels = np.array([len(text) for text in sentences[:90]]).argsort().argsort() // 45
    splits = np.tile(["train", "dev", "test"], 30)
    table = pd.DataFrame({"text": sentences[:90], "label": labels, "split": splits})
    table.to_csv("own.csv", index=False)
    (folder := Path("data/downstream/SST/binary")).mkdir(parents=True)
    for split, rows in table.groupby("split"):
        rows.iloc[:, :2].to_csv(folder / f"sentiment-{split}", sep="\t", header=False, index=False)

    def run(encoders=tiny_bert, **changes):
        arguments = {"tasks": "SST2,own.csv", "data": "data", "layers": "1", "out": "run"}
        return layerprobe.sweep(encoders, **arguments | changes)

    return run


def protocols(results):
    pairs = results.table[["task", "protocol"]].drop_duplicates()
    assert pairs["task"].is_unique
    return dict(pairs.to_numpy())


def test_one_run_names_two_protocols_and_scores_as_if_each_were_given(sweep, cli, tiny_bert):
    results = sweep(controls="shuffled,mdl", out=None)
    assert results.path.name.endswith("_senteval")
    assert protocols(results) == BOTH
    assert {task: about["protocol"] for task, about in results.info["tasks"].items()} == BOTH
    planned = json.loads((results.path / "plan.json").read_text())["cells"]
    assert {(cell["task"], cell["protocol"]) for cell in planned} == set(BOTH.items())
    for text in (str(results), (results.path / "report.html").read_text()):
        assert "Protocol senteval scored SST2." in text
        assert "Protocol logistic is not comparable" in text
        assert "Protocol senteval is not" not in text
    assert np.isfinite(results.table["value"]).all()

    table = results.table.set_index(["task", "metric"])["value"]
    for task, protocol in BOTH.items():
        alone = sweep(tasks=task, protocol=protocol, out=protocol)
        assert alone.scores().iloc[0, 0] == table[task, "acc"]
    status, _, errors = cli("report", results.path, *BOTH.values(), "--out", "all.html")
    assert status == 0 and "shown apart" not in errors
    assert cli("recommend", results.path)[0] == 0


def test_exports_and_dry_runs_name_both_protocols(sweep, cli, tiny_bert):
    options = "--tasks", "SST2,own.csv", "--data", "data", "--layers", "1,2"
    _, output, _ = cli("sweep", tiny_bert, *options, "--dry-run")
    assert "cells to train (senteval and logistic)" in output
    sweep(layers="1,2")
    assert cli("report", "run", "--export", "paper")[0] == 0
    assert dict(pd.read_csv("paper/comparisons.csv")[["task", "protocol"]].to_numpy()) == BOTH


def test_a_mix_takes_all_variants_of_its_task_to_senteval(sweep, tiny_bert, capsys):
    mixing = {"name": tiny_bert, "layers": "MIX:0+1", "tasks": "own.csv"}
    results = sweep([tiny_bert, mixing], tasks="own.csv,own.csv@name=other")
    assert protocols(results) == {"own.csv": "senteval", "other": "logistic"}
    assert "every variant on own.csv uses protocol senteval" in capsys.readouterr().err


def test_a_protocol_that_was_given_once_is_not_kept(sweep):
    sweep(tasks="own.csv", protocol="quick")
    assert protocols(sweep(tasks="own.csv")) == {"own.csv": "logistic"}


def test_a_released_versions_folder_keeps_its_protocol_until_another_is_given():
    shutil.unpack_archive(ARCHIVES[0])
    before = saved_work()
    last = json.loads(Path("sweeps.json").read_text())[-1]["options"]
    for given in (None, None, last["protocol"], None):
        assert set(run(last | {"protocol": given}).table["protocol"]) == {last["protocol"]}
    assert saved_work() == before
    for given in ("auto", None):
        assert set(run(last | {"protocol": given}).table["protocol"]) == {"logistic"}
