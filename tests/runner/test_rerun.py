"""A sweep with nothing to do, and reading a run, need neither torch nor any model library."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import layerprobe
from layerprobe.datasets.starter import GENERATORS
from layerprobe.datasets.starter_cache import starter_rows
from layerprobe.pooling.poolings import POOLINGS, WIDTH_MULTIPLES
from layerprobe.runner.cell_dispatch import probe_tasks

HEAVY = ["numba", "sklearn", "tensorflow", "torch", "transformers"]
SCRIPT = f"""
import json, sys, traceback

class Refuse:
    def find_spec(self, name, path=None, target=None):
        if name in {HEAVY}:
            sys.exit("".join(traceback.format_stack()))

sys.meta_path.insert(0, Refuse())
import layerprobe
from layerprobe.cli import app

for keywords in json.loads(sys.argv[1]):
    print(layerprobe.sweep(**keywords))
    results = layerprobe.load_results(keywords["out"])
    results.best(), results.scores(), results.to_latex()
    app(["report", keywords["out"]], standalone_mode=False)
"""


def test_a_rerun_and_a_report_import_no_model_library(tiny_bert, tiny_elmo, shared, sentences):
    rows = [f"{a}\t{b}\t{len(a) % 5}" for a, b in zip(sentences[:60], sentences[60:], strict=False)]
    Path("pairs.tsv").write_text("\n".join(["text\ttext2\tscore", *rows]))
    fixtures, few = shared / "fixtures", {"protocol": "quick", "limit": 40}
    families = {
        "elmo": tiny_elmo,
        "glove": fixtures / "wordvectors/glove6b50d_sample.txt",
        "pmean": fixtures / "pmean",
        "skipthought": fixtures / "skipthought",
        "infersent": fixtures / "infersent",
    }
    sweeps = [
        {
            "encoders": str(tiny_bert),
            "tasks": ["starter-tense", "pairs.tsv@kind=similarity"],
            "layers": "1,avg:all",
            "pooling": "mean,pmean/standardize",
            "controls": "all",
            "out": "transformer",
            **few,
        },
        {
            "encoders": ["random-vectors", *(f"{k}@weights={v}" for k, v in families.items())],
            "tasks": "starter-tense",
            "layers": -1,
            "out": "others",
            **few,
        },
    ]
    before = [layerprobe.sweep(**keywords).table for keywords in sweeps]
    rerun = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(sweeps)], capture_output=True, text=True
    )
    assert rerun.returncode == 0, rerun.stderr
    for keywords, table in zip(sweeps, before, strict=True):
        assert layerprobe.load_results(keywords["out"]).table.equals(table)


@pytest.mark.draws
def test_a_rerun_keeps_the_report_only_if_it_would_be_the_same():
    def sweep(**changes):
        keywords = {"tasks": "starter-tense", "pooling": "mean,max", "limit": 40, "out": "run"}
        layerprobe.sweep("random-vectors", protocol="quick", **keywords | changes)
        return Path("run/report.html")

    page = sweep()
    page.write_text(page.read_text() + "<!-- as it was -->")
    assert "as it was" in sweep().read_text()
    Path("run/layers.png").unlink()
    assert "as it was" not in sweep().read_text() and Path("run/layers.png").exists()
    page.write_text(page.read_text() + "<!-- as it was -->")
    assert "as it was" not in sweep(pooling="mean").read_text()  # no work, but fewer cells


@pytest.mark.draws
def test_a_report_that_another_sweep_wrote_meanwhile_is_replaced(monkeypatch):
    def another_ends(*arguments):
        Path("run/layers.png").touch()
        Path("run/report.html").write_text("another's")
        return probe_tasks(*arguments)

    monkeypatch.setattr("layerprobe.runner.running.probe_tasks", another_ends)
    layerprobe.sweep("random-vectors", tasks="starter-tense", limit=40, protocol="quick", out="run")
    assert "starter-tense" in Path("run/report.html").read_text()


def test_a_misspelt_device_is_refused_even_with_nothing_to_do():
    keywords = {"tasks": "starter-tense", "limit": 40, "protocol": "quick"}
    layerprobe.sweep("random-vectors", **keywords)
    with pytest.raises(layerprobe.LayerprobeError, match="gpu"):
        layerprobe.sweep("random-vectors", device="gpu", **keywords)


@pytest.mark.parametrize("name", WIDTH_MULTIPLES)
def test_the_listed_widths_are_those_that_poolings_give(name):
    assert POOLINGS[name](torch.ones(2, 3, 5)).shape == (2, 5 * WIDTH_MULTIPLES[name])


def test_starter_rows_come_from_disk_unless_the_file_was_changed(tmp_path, monkeypatch):
    rows, calls = [("tr", "A", "An owl."), ("te", "B", "A mouse.")], []
    monkeypatch.setitem(GENERATORS, "owls", lambda: calls.append(1) or rows)
    assert starter_rows("owls") == starter_rows("owls") == rows and len(calls) == 1
    (file,) = tmp_path.glob("downloads/starter/owls-*.json")
    file.write_text(file.read_text().replace("owl", "cat"))
    assert starter_rows("owls") == rows and len(calls) == 2
