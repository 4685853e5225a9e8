"""Sweeps over activations that were made elsewhere, and the tables that label them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import layerprobe
from layerprobe import LayerprobeError, from_arrays
from layerprobe.runner.arguments import encoder_entries
from layerprobe.runner.sweep_planning import plan_sweep

ROWS = 120
RNG = np.random.default_rng(0)
Y = RNG.permutation(ROWS) % 2
NOISE = RNG.normal(size=(ROWS, 4))
SIGNAL = 1e6 * (RNG.normal(size=(ROWS, 6)) + 0.7 * Y[:, None])  # beyond float16
SPLITS = np.array(["train", "train", "dev", "test"] * (ROWS // 4))
TABLE = pd.DataFrame({"label": Y, "split": SPLITS})
ARRAYS = from_arrays({"layer_10": SIGNAL, "layer_2": NOISE})
LINES = [str(label) for label in Y]


@pytest.fixture(autouse=True)
def _no_report(monkeypatch, request):
    if "report" not in request.node.name:
        monkeypatch.setattr("layerprobe.runner.running.write_report", lambda results: None)


def plan(tasks, encoders=ARRAYS, **keywords):
    entries = encoder_entries({"encoders": encoders, "tasks": tasks, **keywords})
    return plan_sweep(entries, None, "run")


def examples_of(*args, **keywords):
    return plan(*args, **keywords).encoder_plans[0].task_plans[0].examples


def write(lines, name="labels.csv"):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def main_rows(results):
    return results.table.query("metric == 'acc'")


def test_predictions_are_scikit_learns_also_with_skipped_rows_and_a_limit(monkeypatch):
    monkeypatch.setattr("layerprobe.encoders.arrays.scan._BLOCK_VALUES", 70)
    table, signal = TABLE.astype({"label": float}), SIGNAL.copy()
    table.loc[[0, 7, 50], "label"] = signal[7, 0] = np.nan
    table.attrs["options"] = {"unlabelled": "skip"}
    arrays = from_arrays({"a": NOISE, "b": signal})
    results = layerprobe.sweep(
        arrays, tasks=table, layers="b,concat:all", pooling="none,/l2", limit=40
    )
    used = examples_of(table, arrays, limit=40).source_rows
    train, test = (used[SPLITS[used] == split] for split in ("train", "test"))
    assert len(train) == 40 and not {0, 7, 50} & set(used) and len(main_rows(results)) == 4
    for row in main_rows(results).itertuples():
        layers = [SIGNAL] if row.layers == "b" else [NOISE, SIGNAL]
        x = np.hstack([normalize(layer) if "l2" in row.pooling else layer for layer in layers])
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=row.penalty, tol=1e-8))
        probe.fit(x[train], Y[train])
        ours = results.predictions(layers=row.layers, pooling=row.pooling)
        ours = ours.query("split == 'test'").set_index("row").loc[test]
        assert ours["prediction"].astype(int).tolist() == probe.predict(x[test]).tolist()
        assert row.value == pytest.approx(100 * probe.score(x[test], Y[test]), abs=0.01)


def test_a_text_encoders_own_vectors_score_as_it_does_in_the_same_sweep(sentences):
    texts = [*sentences[: ROWS - 5], *sentences[:5]]
    model = "random-vectors@width=8"
    arrays = from_arrays(layerprobe.extract(model, texts).pool(0, "mean"))
    table = {"text": texts, "label": Y}
    results = layerprobe.sweep([model, arrays], tasks=table, controls="majority")
    alone = layerprobe.sweep(model, tasks=table, out="alone")
    pd.testing.assert_frame_equal(results.predictions(encoder="arrays"), alone.predictions())
    assert main_rows(results)["value"].tolist() == 2 * main_rows(alone)["value"].tolist()
    assert (results.table["metric"] == "majority_acc").sum() == 2


def test_rows_with_equal_text_keep_their_own_vectors():
    table = TABLE.assign(text=[f"text {row % 12}" for row in range(ROWS)])
    results = layerprobe.sweep(from_arrays(NOISE + 20 * Y[:, None]), tasks=table)
    assert main_rows(results)["value"].tolist() == [100]
    with pytest.warns(layerprobe.LayerprobeWarning, match="120 rows but only 12 different texts"):
        plan(table)


def test_the_key_follows_the_values(computed):
    x = SIGNAL.copy()
    arrays = from_arrays(x)

    def cell():
        computed.clear()
        results = layerprobe.sweep(arrays, tasks=TABLE, protocol="mean-diff")
        return main_rows(results)["predictions"].item(), len(computed)

    first, count = cell()
    assert count == ROWS and cell() == (first, 0)
    x[-1, -1] += 1
    second, count = cell()
    assert count == ROWS and second != first


def test_the_commands_give_a_report_and_say_what_needs_a_model(cli):
    Path("study").mkdir()
    np.savez("study/v.npz", layer_10=SIGNAL, layer_2=NOISE, layer_1=NOISE[::-1])
    TABLE.to_csv("study/labels.csv", index=False)
    write(['encoders = ["v.npz"]', 'tasks = "labels.csv"', 'metric = "auroc"'], "study/s.toml")
    command = "sweep", "--config", "study/s.toml", "--out", "run", "--controls", "all", "--seeds", 2
    status, output, errors = cli(*command, "--dry-run")
    assert status == 0 and "120 rows" in output and not Path("cache").exists(), errors
    status, _, errors = cli(*command)
    assert status == 0, errors
    results = layerprobe.load_results("run")
    metrics = set(results.table["metric"])
    controls = {name for name in metrics if name.endswith("_auroc") and "dev" not in name}
    assert controls == {"majority_auroc", "shuffled_auroc"} and "codelength" in metrics
    (chart,) = [axes for axes in results.plot().axes if axes.lines]
    ticks = chart.get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["layer_1", "layer_2", "layer_10"]
    assert Path("run/report.html").is_file() and results.recommend().choice.layers == "layer_10"
    assert "made elsewhere" in cli("recommend", "run")[1]
    for other in (["extract"], ["check"], ["export", "--layers", "layer_1", "--out", "model"]):
        status, _, errors = cli(*other, "study/v.npz")
        assert status != 0 and "made elsewhere" in errors


def test_the_how_to_runs():
    page = (Path(__file__).parents[2] / "docs/how-to/arrays.md").read_text()
    scope = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], scope)
    assert scope["results"].best()["layers"].tolist() == ["1"]


def test_a_worker_scores_arrays_in_memory_as_this_process_does():
    here = layerprobe.sweep(ARRAYS, tasks=TABLE)
    there = layerprobe.sweep(ARRAYS, tasks=TABLE, workers=1, out="there", cache="other")
    pd.testing.assert_frame_equal(main_rows(here), main_rows(there))


@pytest.mark.parametrize(
    "labels",
    [
        lambda: Y,
        lambda: Y[:, None],
        lambda: LINES,
        lambda: torch.tensor(Y),
        lambda: {"y": torch.tensor(Y)},
        lambda: pd.Series(Y, index=range(ROWS, 0, -1), name="group"),
        lambda: np.save("y.npy", Y) or "y.npy",
        lambda: pd.DataFrame({"y": Y}).to_parquet("y.parquet") or "y.parquet",
        lambda: pd.DataFrame({"y": Y}).to_csv("y.csv") or "y.csv",
        lambda: pd.Series(Y).to_csv("y.csv", index=False) or "y.csv",
        lambda: write(["y", *LINES, "", ""]),
        lambda: write(["A title", "", "label", *LINES[:9], "", *LINES[9:]]),
        lambda: write(LINES),
        lambda: write(LINES) + "@header=none",
        lambda: write(["id;label", *(f'"a\n{i}";{label}' for i, label in enumerate(Y))]),
        lambda: write(["text,text2,label", *(f"a,b,{label}" for label in Y)]) + "@text=none",
    ],
)
def test_labels_in_any_form(labels):
    examples = examples_of(labels())
    assert (examples.classes, examples.labels.tolist()) == (["0", "1"], Y.tolist())
    assert examples.source_rows.tolist() == list(range(ROWS)) and examples.sentences[7] == "row 7"


@pytest.mark.parametrize("seed", range(8))
def test_empty_lines_are_unlabelled_rows_if_the_arrays_have_rows_for_them(seed):
    empty = np.random.default_rng(seed).random(ROWS) < 0.2
    header, row, blank = [("label", "{1}", ""), ("text,label", "t{0},{1}", ",")][seed % 2]
    name = write([header, *(blank if empty[i] else row.format(i, Y[i]) for i in range(ROWS))])
    with pytest.raises(LayerprobeError, match=f"line {empty.argmax() + 2} has no label"):
        plan(name)
    examples = examples_of(f"{name}@unlabelled=skip")
    assert examples.source_rows.tolist() == np.flatnonzero(~empty).tolist()
    assert examples.labels.tolist() == Y[~empty].tolist()


def test_identical_vectors_stay_on_one_side_or_get_a_warning():
    x = NOISE.copy()
    x[3] = x[0]
    groups = examples_of(Y, from_arrays(x)).groups
    assert groups[0] == groups[3] and len(set(groups)) == ROWS - 1
    assert examples_of(Y, from_arrays([x, SIGNAL])).groups is None
    for table in (TABLE, TABLE.assign(text=[f"text {row}" for row in range(ROWS)])):
        warnings = examples_of(table, from_arrays(x)).warnings
        assert "1 test example(s) of table share their vectors with train" in warnings[0]


def test_several_sets_of_arrays_get_their_own_names():
    planned = plan(Y, [ARRAYS, from_arrays(NOISE)]).encoder_plans
    assert [encoder.entry.label for encoder in planned] == ["arrays", "arrays-2"]
    with pytest.raises(LayerprobeError, match="Two different sets of arrays are called a"):
        plan(Y, [from_arrays(SIGNAL, name="a"), from_arrays(NOISE, name="a")])


def test_a_named_control_reads_the_text_or_says_why_not(capsys):
    table = TABLE.assign(text=[f"text {row}" for row in range(ROWS)])
    _, random = plan(table, controls="random,untrained").encoder_plans
    assert random.task_plans[0].corpus.rows == table["text"].tolist()
    assert "has no model, so it gets no untrained control" in capsys.readouterr().err
    with pytest.raises(LayerprobeError, match="no column of text, which control random needs"):
        plan(TABLE, controls="random")


def with_value(value):
    x = NOISE.copy()
    x[17, 2] = value
    return from_arrays({"good": NOISE, "bad": x})


@pytest.mark.parametrize(
    ("encoders", "tasks", "message"),
    [
        (ARRAYS, Y[1:], r"has 119 rows, but arrays has 2 layer\(s\) of 120 rows"),
        (ARRAYS, [*Y, None], "has 121 rows"),
        (from_arrays(np.ones((200, ROWS, 2))), Y, r"read as \(rows, layers, width\)"),
        ([ARRAYS, from_arrays(NOISE[1:])], Y, "arrays of different lengths"),
        (with_value(np.nan), Y, "Layer bad of arrays holds NaN in row 17"),
        (with_value(-np.inf), Y, "Layer bad of arrays holds infinity in row 17"),
        (with_value(1e300), Y, r"holds 1e\+300 in row 17"),
        (from_arrays(NOISE * 1e-30), Y, "would vanish"),
        (from_arrays(np.eye(2)[Y]), Y, r"1 distinct vector\(s\)"),
        (ARRAYS, "starter", "built-in task"),
        (ARRAYS, {"premise": LINES, "hypothesis": LINES, "label": Y}, "holds pairs"),
        (ARRAYS, {"sentence_good": LINES, "sentence_bad": LINES}, "contrasted"),
        (ARRAYS, {"train": TABLE[:60], "test": TABLE[60:]}, "several tables"),
        (ARRAYS, {"a": Y, "b": Y}, "named like a label"),
        ([ARRAYS, "random-vectors"], Y, "no column of text, which random-vectors needs"),
        ("random-vectors", TABLE, "named like a text"),
        ({"0": NOISE}, Y, "from_arrays"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(encoders, tasks, message):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.sweep(encoders, tasks=tasks)
    assert not Path("cache").exists()


def test_files_that_cannot_be_matched_are_refused():
    Path("splits").mkdir()
    write(["label", *LINES[:60]], "splits/train.csv")
    write(["label", *LINES[60:]], "splits/test.csv")
    for tasks, message in {
        "splits": "several tables",
        write(["Owls NOUN"], "words.conll"): "labels words",
        write(["score", *(f"{label},5" for label in Y)]): "line 2: found 2 cells",
    }.items():
        with pytest.raises(LayerprobeError, match=message):
            plan(tasks)
