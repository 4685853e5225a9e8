"""Whatever a reader needs to judge a score is saved with the run, and shown beside the score."""

import html
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import layerprobe
from tests.report import planted

LARGE = planted.table(1500)
ONE_ITERATION = partial(LogisticRegression, max_iter=1)


def everywhere(cli, results):
    """The run as each of its readers sees it."""
    loaded = layerprobe.load_results(results.path)
    page = html.unescape((results.path / "report.html").read_text(encoding="utf-8"))
    return {
        "printed": str(results),
        "list": " ".join(loaded.warnings),
        "best": " ".join(text for texts in loaded.best()["warnings"] for text in texts),
        "notebook": html.unescape(loaded._repr_html_()),
        "findings": page.partition('id="findings"')[2].partition("</section>")[0],
        "report": cli("report", results.path, "--export", "paper")[1],
        "export": Path("paper/findings.md").read_text(encoding="utf-8").replace("\\", ""),
        "recommend": cli("recommend", results.path)[1],
    }


def test_warnings_reach_every_reader_also_after_a_rerun(cli, tiny_bert, computed):
    rows = np.arange(240)
    texts = [f"café {'owl ' * 30 * (i == 5)}{i % 230}" for i in range(240)]
    split = np.repeat(["train", "dev", "test"], 80)
    frame = pd.DataFrame({"text": texts, "label": rows % 20 == 0, "split": split})
    frame.to_csv("t.csv", encoding="cp1252")
    options = {"tasks": "t.csv", "layers": "0,1", "options": {"max_length": 16}, "out": "run"}
    first = layerprobe.sweep(tiny_bert, protocol="senteval-fast", **options)
    computed.clear()
    again = layerprobe.sweep(tiny_bert, protocol="senteval-fast", **options)
    assert not computed and again.warnings == first.warnings
    for where, text in everywhere(cli, again).items():
        for words in ("share their text", "imbalanced", "truncat", "under-trained", "Windows-1252"):
            assert words in text, (where, words)
    assert "warning(s) apply to these scores" in Path("paper/best.tex").read_text()


def test_a_warning_stands_beside_its_own_task_and_stays_text(tmp_path):
    skewed = pd.DataFrame(planted.table(1500))
    skewed.loc[np.arange(1500) % 40 > 0, "label"] = "<b>rest</b>"
    clean = pd.DataFrame(planted.table(1500))
    results = planted.sweep(tmp_path / "run", [0, 4], tasks=[skewed, clean])
    assert [len(warnings) for warnings in results.best()["warnings"]] == [1, 0]
    finding, warning, other = str(results).splitlines()[-3:]
    assert finding.startswith("table:") and "imbalanced" in warning and other.startswith("table-2:")
    assert "<b>rest" not in (results.path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("task", "protocol", "limit", "steps"),
    [
        ("starter-tense", "senteval-fast", 400, 5 * 2 * 4),
        ("starter-tense", "senteval-fast", None, 5 * 2 * 19),  # many rows, but few steps
        ("starter-tense", "senteval", 400, 7 * 4 * 7),
        ("starter-tense", "senteval", None, None),
        ("starter-tense", "quick", 400, None),
        ("starter-tense", "sklearn", 400, None),
    ],
)
def test_under_training_is_judged_by_steps(task, protocol, limit, steps):
    results = layerprobe.sweep("random-vectors@width=8", tasks=task, protocol=protocol, limit=limit)
    said = [text for text in results.warnings if "under-trained" in text]
    assert [f"after {steps} training steps" in text for text in said] == ([True] if steps else [])


def test_a_fit_that_stops_at_the_iteration_limit_is_a_saved_warning(tmp_path, monkeypatch):
    assert not planted.sweep(tmp_path / "whole", [0, 4], tasks=LARGE, protocol="sklearn").warnings
    monkeypatch.setattr("sklearn.linear_model.LogisticRegression", ONE_ITERATION)
    planted.sweep(tmp_path / "run", [0, 4], "Cut", tasks=LARGE, protocol="sklearn")
    (warning,) = layerprobe.load_results(tmp_path / "run").warnings
    assert "2 of 2 variant(s)" in warning and "iteration limit" in warning


def test_a_warning_from_loading_the_model_is_saved_with_the_run(tiny_bert, cli):
    shutil.copytree(tiny_bert, "model")
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    results = layerprobe.sweep("./model", tasks="starter-tense", protocol="quick", limit=50)
    for where, text in everywhere(cli, results).items():
        assert "more blocks than config.json uses" in text, where


def test_gaps_between_under_trained_probes_are_not_called_clear(cli, tmp_path):
    options = {"protocol": "senteval-fast"}
    results = planted.sweep(tmp_path / "run", [0, 12], **options)
    assert results.compare("table")["p"][0] < 0.01 and not results.compare("table")["clear"][0]
    assert not results.best()["stands_out"][0]
    assert "may be under-trained" in str(results) and "significantly" not in str(results)
    weak = planted.sweep(tmp_path / "weak", [0], "Weak", **options)
    assert "No encoder is called best" in cli("report", results.path, weak.path)[1]


def test_a_score_at_chance_is_never_the_best_layer(cli, tmp_path, monkeypatch):
    def misleading(self, *arguments, build=planted.Stack.__init__):
        build(self, *arguments)
        constant, inverted = self.children()
        constant.weight[200:] = 1
        inverted.weight[200:, 0] *= -1

    monkeypatch.setattr(planted.Stack, "__init__", misleading)
    results = planted.sweep(tmp_path / "run", [9, 9])
    assert results.scores()["table"].tolist() == [50, 0] and results.compare("table")["clear"][0]
    assert not results.best()["stands_out"][0]
    assert "is best" not in str(results) and "no better than chance (50.0)" in str(results)
    assert 'class="lp-chosen"' not in (results.path / "report.html").read_text(encoding="utf-8")
    recommendation = cli("recommend", results.path)[1]
    assert (
        "no better than chance" in recommendation
        and "Best on validation data" not in recommendation
    )


def test_recommend_judges_dev_scores_by_devs_own_classes(cli, tmp_path):
    frame = pd.DataFrame(planted.table(1500))
    skewed = frame[(frame["split"] != "test") | (frame["label"] == "even") | (frame.index > 1490)]
    results = planted.sweep(tmp_path / "run", [0, 2], tasks=skewed)
    chance = results.info["tasks"]["table"]["chance"]
    assert chance == {"dev": 50, "test": round(100 * 250 / 255, 2)}
    assert results.best()["dev"][0] < chance["test"]
    assert "Best on validation data: layer 1" in cli("recommend", results.path)[1]
