"""The recipes of CONTRIBUTING.md, applied as written to a copy of the package."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestCentroid

import layerprobe
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.loading import load_examples

ROOT = Path(__file__).parents[1]
SECTIONS = dict(
    re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "CONTRIBUTING.md").read_text(), re.S | re.M)
)
MOST_FILES = {"Add a probe": 2, "Add a metric": 2, "Add a task kind": 4}
RUN_COMMANDS = """
import json, sys
from layerprobe.cli import main
for sys.argv in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as stop:
        assert not stop.code, sys.argv
"""
TEXTS = [" ".join(f"w{row}x{word}" for word in range(1 + row % 9)) for row in range(300)]


def blocks(section, language):
    return re.findall(rf"```{language}\n(.*?)```", SECTIONS[section], re.S)


def apply_recipe(section, folder):
    """Append each Python block to its file, and put a diff's new lines before their context."""
    touched = set()
    for block in blocks(section, "python"):
        name, code = block.removeprefix("# ").split("\n", 1)
        touched.add(name)
        with (folder / name).open("a") as file:
            file.write(code)
    for diff in blocks(section, "diff"):
        for name, hunks in re.findall(r"^--- (.*)\n((?:[+ ].*\n)+)", diff, re.M):
            touched.add(name)
            source = (folder / name).read_text()
            for new, context in re.findall(r"^\+(.*\n) (.*\n)", hunks, re.M):
                assert source.count(f"\n{context}") == 1, f"{name} has no one line {context!r}"
                source = source.replace(f"\n{context}", f"\n{new}{context}")
            (folder / name).write_text(source)
    return touched


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder of the runs that the recipes' commands make."""
    folder = tmp_path_factory.mktemp("contributor")
    for name in ("layerprobe", "tasks"):
        shutil.copytree(ROOT / name, folder / name)
    commands = []
    for section, most in MOST_FILES.items():
        assert len(apply_recipe(section, folder)) <= most
        commands += map(shlex.split, blocks(section, "sh"))
    scores = [len(text.split()) for text in TEXTS]
    table = pd.DataFrame({"text": TEXTS, "score": scores})
    table.to_csv(folder / "scores.csv", index=False)
    places = {"PYTHONPATH": str(folder), "LAYERPROBE_CACHE": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", RUN_COMMANDS, json.dumps(commands)],
        cwd=folder,
        env=os.environ | places,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return folder / "runs"


def rows_tested(results):
    return results.predictions().query("split == 'test'")


def test_the_probe_is_scikit_learns_nearest_centroid(runs):
    results, examples = (
        layerprobe.load_results(runs / "probe"),
        load_examples(catalogue()["starter-tense"]),
    )
    x = layerprobe.extract("random-vectors", examples.sentences).pool(0, "mean")
    train, test = examples.splits == "train", examples.splits == "test"
    expected = (
        NearestCentroid()
        .fit(x[train], examples.labels[train])
        .score(x[test], examples.labels[test])
    )
    assert results.scores().iloc[0, 0] == pytest.approx(100 * expected, abs=0.01)
    assert "Protocol centroid is not comparable" in str(results)
    assert "the nearest class centroid" in (runs / "probe/report.html").read_text()


def test_the_metric_is_scikit_learns_balanced_accuracy(runs):
    results = layerprobe.load_results(runs / "metric")
    rows, row = rows_tested(results), results.table.set_index("metric").loc["balanced_acc"]
    expected = 100 * balanced_accuracy_score(rows["label"], rows["prediction"])
    assert row["value"] == pytest.approx(expected, abs=0.01)
    assert row["ci_low"] < row["value"] < row["ci_high"]


def test_the_task_kind_correlates_lengths_and_takes_no_seeds(runs):
    results = layerprobe.load_results(runs / "kind")
    rows, (best,) = rows_tested(results), results.best().to_dict("records")
    vectors = layerprobe.extract("random-vectors", TEXTS).pool(0, "mean")[rows["row"]]
    expected = 100 * spearmanr((vectors**2).sum(1), rows["label"])[0]
    assert expected < -90  # the mean of more random vectors is shorter
    assert best["test"] == pytest.approx(expected, abs=0.01) and best["ci_low"] < best["ci_high"]
    assert results.table["metric"].tolist() == ["spearman", "devspearman"]
