"""Short names and class names are shown and accepted everywhere, and change no key."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.starter import GENERATORS
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.extraction.settings import Settings
from layerprobe.report.comparable_runs import ComparableRuns, group_comparable
from layerprobe.report.error_analysis import error_analyses
from layerprobe.report.tables import tables
from layerprobe.results.reading import Run
from tests.report import planted

ENCODER = "random-vectors@width=8"
INTENT, PRIORITY = (f"tickets.csv@label={label}@text=ticket" for label in ("intent", "priority"))


def save_tickets(name="tickets.csv"):
    rows = range(120)
    texts = [f"{['refund', 'login'][i % 2]} {'now' * (i % 20 == 0)} w{i}" for i in rows]
    columns = {"intent": [i % 2 for i in rows], "priority": [i % 20 == 0 for i in rows]}
    split = [["train", "dev", "test"][i // 40] for i in rows]
    pd.DataFrame({"ticket": texts, **columns, "split": split}).to_csv(name, index=False)


def cell_files(results):
    return {path.name: path.stat().st_mtime_ns for path in results.path.glob("cells/*")}


def test_short_names_are_shown_and_accepted(cli):
    save_tickets()
    tasks = f"{INTENT},{PRIORITY}"
    status, out, err = cli("sweep", f"{ENCODER}@name=Mine", "--tasks", tasks, "--out", "run")
    assert status == 0 and out.startswith("Mine: test scores")
    assert "tickets (intent): Test accuracy" in out
    assert "Warning: tickets (priority) is imbalanced" in out and "tickets (priority) is imb" in err
    advice = cli("recommend", "run", "--tasks", "tickets (intent)")[1]
    assert advice.startswith("tickets (intent)\n")
    assert "@label" not in out + err + advice

    results = layerprobe.load_results("run")
    assert set(results.table["encoder"]) == {ENCODER}
    assert set(results.table["task"]) == {INTENT, PRIORITY}
    by_name = results.predictions(task="tickets (priority)", encoder="mine")
    assert by_name.equals(results.predictions(task=PRIORITY, encoder=ENCODER))
    export = ["export-probe", "run", "--task", "tickets (intent)", "--encoder", "Mine"]
    assert cli(*export, "--out", "probe")[0] == 0
    assert list(layerprobe.load_probe("probe").predict(["login w1"])) == ["1"]
    with pytest.raises(LayerprobeError, match=r"tickets \(intent\), tickets \(priority\)"):
        results.compare("tickets")


def test_renaming_computes_nothing_again(computed):
    save_tickets()
    save_tickets("other.csv")
    other = "other.csv@label=intent@text=ticket"
    options = {"controls": "shuffled", "seeds": 2}
    first = layerprobe.sweep(ENCODER, tasks=INTENT, test_on=other, **options)
    assert "tickets -> other: Test" in str(first)
    files = cell_files(first)
    computed.clear()
    for name in ("A", "A", "B"):
        again = layerprobe.sweep(
            f"{ENCODER}@name=Model {name}",
            tasks=f"{INTENT}@name={name}",
            test_on=f"{other}@name=T",
            **options,
        )
        assert again.path == first.path and cell_files(again) == files and not computed
        assert list(again.table["task"].unique()) == [name, f"{name} -> T"]  # as released
        assert again.table.drop(columns="task").equals(first.table.drop(columns="task"))
        assert str(again).startswith(f"Model {name}:") and again.probe().task == name
    changed = layerprobe.sweep(ENCODER, tasks=f"{PRIORITY}@name=C")
    assert set(changed.table["predictions"]).isdisjoint(first.table["predictions"])


def test_a_saved_probe_that_reads_another_column_is_not_reused():
    save_tickets()
    pd.read_csv("tickets.csv").rename(columns={"ticket": "body"}).to_csv("b.csv", index=False)
    first = layerprobe.sweep(ENCODER, tasks=INTENT)
    second = layerprobe.sweep(ENCODER, tasks="b.csv@label=intent@text=body")
    assert second.path == first.path and list(second.probe().info["text_columns"]) == ["body"]


def test_names_differ_across_the_parts_of_a_report():
    save_tickets()
    a = layerprobe.sweep(ENCODER, tasks=INTENT, protocol="quick")
    b = layerprobe.sweep(ENCODER, tasks=PRIORITY, protocol="mean-diff")
    groups, _ = group_comparable([Run(a.path), Run(b.path)])
    shown = [name for runs in groups for name in runs.task_names.values()]
    assert shown == ["tickets (intent)", "tickets (priority)"]


def test_a_plugins_own_name_option_wins(monkeypatch):
    def factory(name="small"):
        seen.append(name)
        return planted.Stack([1]), planted.tokenize

    seen = []
    monkeypatch.setattr("layerprobe.encoders.registry.plugins", lambda kind: {"mine": None})
    monkeypatch.setattr("layerprobe.core.plugins.load", lambda entry: factory)
    large, small = (Settings().open_encoder(f"mine@name={name}") for name in ("large", "small"))
    assert seen == ["large", "small"] and large.label.startswith("mine@name=large@id=")
    assert not large.given_name and not small.given_name


def test_class_names_are_shown_also_for_an_earlier_releases_run():
    tasks = "starter-length,starter-bigram-shift@name=Word order"
    results = layerprobe.sweep(ENCODER, tasks=tasks, limit=60, protocol="quick")
    assert "Word order (synthetic, subsample): Test" in str(results)
    assert set(results.predictions(task="Word order")["label"]) == {"I", "O"}
    by_class = results.per_class(task="starter-bigram-shift")
    assert by_class.iloc[:, [0, -1]].to_numpy().tolist() == [
        ["I", "two words swapped"],
        ["O", "original order"],
    ]
    assert list(results.confusions(task="Word order"))[-2:] == ["label_name", "prediction_name"]
    old = Path(shutil.copytree(results.path, "old"))
    info = json.loads((old / "run.json").read_text())
    for about in info["tasks"].values():
        del about["class_names"]
    (old / "run.json").write_text(json.dumps(info))
    for path in (results.path, old):
        runs = ComparableRuns([Run(path)])
        assert "original order" in tables(runs)["thresholds"].rows[0]
        rows = [row for errors in error_analyses(runs) for row in errors.tables[0].rows]
        assert any("5\N{EN DASH}8 tokens" in row for row in rows)


def test_class_names_cover_each_tasks_labels():
    for task in catalogue().values():
        assert len(set(task.class_names.values())) == len(task.class_names), task.name
        if task.classes and task.class_names:
            assert set(task.class_names) == set(task.classes), task.name


def test_the_names_of_the_length_bins_are_true():
    names = catalogue()["starter-length"].class_names
    for _, label, sentence in GENERATORS["length"]():
        low, high = map(int, names[label].removesuffix(" tokens").split("\N{EN DASH}"))
        assert low <= len(sentence.split()) <= high


def test_mistakes_in_names_are_refused():
    with pytest.raises(LayerprobeError, match="is a group"):
        resolve_tasks("starter@name=x")
    for names, message in (("0 = 1", "give each label a name"), ('0 = "a"\n1 = "a"', "same name")):
        Path("t.toml").write_text(f'[files]\nall = "t.csv"\n[class_names]\n{names}\n')
        with pytest.raises(LayerprobeError, match=message):
            resolve_tasks("t.toml")
