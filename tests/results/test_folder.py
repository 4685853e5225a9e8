"""A run folder among a user's own files, other programs and other sweeps."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.results.folder import RunFolder
from tests.report import planted

FROZEN = Path(__file__).parents[1] / "promises/store-1-run-1.zip"
SMALL = {"tasks": "starter-tense", "limit": 60, "protocol": "quick"}


def cut_at_a_line(path):
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: len(lines) // 2]))


def as_a_spreadsheet(**options):
    def save(path):
        table = pd.read_csv(path, dtype={"layers": str}).sort_values("value").round(0)
        table.replace({"layers": {"2": "02-Jan"}}).to_csv(path, index=False, **options)

    return save


DAMAGE = {
    "cut at a line": cut_at_a_line,
    "cut in a line": lambda path: path.write_bytes(path.read_bytes()[:-150]),
    "emptied": lambda path: path.write_bytes(b""),
    "saved again": as_a_spreadsheet(),
    "saved in Germany": as_a_spreadsheet(sep=";", decimal=",", encoding="utf-16"),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return planted.sweep(tmp_path_factory.mktemp("finished") / "run", [0, 1, 4]).path


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("released", [False, True])
def test_a_changed_results_csv_changes_no_score(damage, released, finished, cli):
    if released:
        shutil.unpack_archive(FROZEN)
    else:
        shutil.copytree(finished, "run")
    table, findings = layerprobe.load_results("run").table, cli("report", "run")[1]
    DAMAGE[damage](Path("run/results.csv"))
    pd.testing.assert_frame_equal(layerprobe.load_results("run").table, table)
    assert cli("report", "run")[:2] == (0, findings)
    shutil.rmtree("run/cells")
    with pytest.raises(LayerprobeError, match=r"cut short or saved again.*Run the sweep again"):
        layerprobe.load_results("run")


def test_a_sweep_keeps_a_copy_of_a_results_csv_that_was_edited():
    path = layerprobe.sweep("random-vectors", out="run", **SMALL).path / "results.csv"
    written = path.read_bytes()
    path.write_bytes(written + b"my note")
    layerprobe.sweep("random-vectors", out="run", **SMALL)
    (copy,) = Path("run").glob("results-edited-*.csv")
    assert path.read_bytes() == written and copy.read_bytes() == written + b"my note"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["report.html", "layers.png", "plan.json", "run.json"])
@pytest.mark.draws
def test_a_sweep_never_replaces_a_users_file(name):
    Path(name).write_text('{"cells": ["mine"]}')
    before = contents()
    with pytest.raises(LayerprobeError, match=rf"{name} .*not written by layerprobe"):
        layerprobe.sweep("random-vectors", out=".", **SMALL)
    assert contents() == before


@pytest.mark.draws
@pytest.mark.parametrize("name", ["report.html", "layers.png"])
def test_nor_one_that_was_put_into_a_run(name):
    Path("notes.txt").write_text("Other files do no harm.")
    for _ in range(2):
        layerprobe.sweep("random-vectors", out=".", **SMALL)
    Path(name).write_text("Drawn with Matplotlib, by me")
    with pytest.raises(LayerprobeError, match="not written by layerprobe"):
        layerprobe.sweep("random-vectors", out=".", **SMALL)
    assert Path(name).read_text() == "Drawn with Matplotlib, by me"


@pytest.mark.draws
def test_report_and_its_exports_never_replace_a_users_file(finished, cli):
    Path("paper").mkdir()
    for name in ("mine.html", "paper/tables.tex"):
        Path(name).write_text("mine")
    for option in (["--out", "mine.html"], ["--export", "paper"]):
        before = contents()
        status, _, error = cli("report", finished, *option)
        assert status == 2 and "not written by layerprobe" in error and contents() == before
    Path("paper/tables.tex").rename("paper/main.tex")
    for _ in range(2):
        assert cli("report", finished, "--out", "new.html", "--export", "paper")[0] == 0
    Path("paper/.layerprobe-files.json").unlink()  # as the first release left its exports
    status, _, error = cli("report", finished, "--export", "paper")
    assert status == 2 and "not written by layerprobe" in error  # that release wrote no captions
    for pattern in ("*.txt", "*figure*.tex"):
        for path in Path("paper").glob(pattern):
            path.unlink()
    assert cli("report", finished, "--export", "paper")[0] == 0


def test_a_sweep_gives_its_own_scores_when_another_writes_to_its_folder(monkeypatch, capsys):
    write, calls, other = RunFolder.write_summary, [], {**SMALL, "tasks": "starter-length"}

    def overtaken(self, cells, info):
        summary = write(self, cells, info)
        calls.append(self)
        if len(calls) == 2:  # the first sweep's last summary
            layerprobe.sweep("random-vectors", **other)
        return summary

    monkeypatch.setattr(RunFolder, "write_summary", overtaken)
    results = layerprobe.sweep("random-vectors", **SMALL)
    assert results.path == Path("runs/random-vectors_quick_limit-60")
    assert list(results.scores()) == ["starter-tense"] and "starter-length" not in str(results)
    assert "Another sweep is using" in capsys.readouterr().err
    assert list(layerprobe.load_results(results.path).scores()) == ["starter-length"]
    assert "starter-tense" not in (results.path / "report.html").read_text(encoding="utf-8")


def test_predictions_take_the_names_that_the_sweep_took(tiny_bert):
    Path("data").mkdir()
    pd.DataFrame(planted.table(60)).to_csv("data/t.csv")
    task, name = "data/t.csv@text=text@label=label", "t.csv@label=label@text=text"
    options = {"layers": "0,-1", "pooling": "CLS,mean+cls/l2", "special_tokens": "drop"}
    results = layerprobe.sweep(tiny_bert, **SMALL | {"tasks": [task, "Starter-Tense"]}, **options)
    for typed, label in (("CLS", "first"), ("mean+cls/l2", "mean+first/l2")):
        found = results.predictions(encoder=tiny_bert, task=task, layers=-1, pooling=typed)
        assert found.equals(results.predictions(task=name, layers="3", pooling=label))
    assert len(results.compare("Starter-Tense")) == 6
    with pytest.raises(LayerprobeError, match="Did you mean 'layers'"):
        results.predictions(layer=0)
