"""/dimN and /whiten from a sweep to a shipped model: cells, probes, recommend, report, export."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.analysis.cells import scored_cells
from layerprobe.analysis.cka import gram_of, sample_rows
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.cost_curves import cost_groups
from layerprobe.results.reading import Run
from layerprobe.runner import running
from tests.support.models import generated_sentences

COSINE, CLASSES = "STSBenchmark-cosine", "classes.csv"
TEXTS = generated_sentences(300, seed=3)
PAIRS = {"train": range(100), "dev": range(100, 125), "test": range(125, 150)}
TRAINING = {COSINE: slice(200), CLASSES: slice(150)}
POOLINGS = "mean/whiten/dim8,mean/dim16,mean,mean/standardize/l2/dim16"


@pytest.fixture(scope="module")
def run(tiny_bert, tmp_path_factory):
    """Layers 1 and 2, on scored pairs and on two classes. Pair i is texts 2i and 2i + 1."""
    folder = tmp_path_factory.mktemp("fitted-steps")
    (pairs := folder / "downstream/STS/STSBenchmark").mkdir(parents=True)
    for split, rows in PAIRS.items():
        lines = [f"-\t-\t-\t0\t{i % 5}\t{TEXTS[2 * i]}\t{TEXTS[2 * i + 1]}\n" for i in rows]
        (pairs / f"sts-{split}.csv").write_text("".join(lines))
    lengths = np.array([len(text.split()) for text in TEXTS])
    labels = np.where(lengths > np.median(lengths), "long", "short")
    splits = np.repeat(["train", "dev", "test"], [150, 75, 75])
    table = pd.DataFrame({"text": TEXTS, "label": labels, "split": splits})
    table.to_csv(folder / CLASSES, index=False)
    return layerprobe.sweep(
        tiny_bert,
        tasks=[COSINE, folder / CLASSES],
        layers="1,2",
        pooling=POOLINGS,
        protocol="mean-diff",
        dtype="float32",
        data=folder,
        cache=folder / "cache",
        out=folder / "run",
    )


@pytest.fixture(scope="module")
def means(tiny_bert, tmp_path_factory):
    """Layer 2's mean vectors."""
    out = tmp_path_factory.mktemp("means")
    return layerprobe.extract(tiny_bert, TEXTS, layers=2, dtype="float32", out=out).pool(2, "mean")


def top_components(means, task):
    fitted = PCA(8, whiten=True, svd_solver="full").fit(means[TRAINING[task]].astype(float))
    return fitted.transform(means.astype(float))


def cell_of(run, task, pooling):
    cells = scored_cells(Run(run.path))
    return next(c for c in cells if (c.task, c.layers, c.pooling) == (task, "2", pooling))


def test_an_exported_whitening_gives_the_cosines_that_were_scored(run, means, tiny_bert, cli):
    variant = "--layers", -2, "--pooling", "mean/whiten/dim8"
    source = "--run", run.path, "--task", COSINE.lower()
    status, output, errors = cli("export", tiny_bert, *variant, *source, "--out", "model")
    assert status == 0 and "vectors 8 wide" in output and f"fitted on {COSINE}" in output, errors
    assert "classic format" in output
    vectors = SentenceTransformer("model", device="cpu").encode(TEXTS)
    np.testing.assert_allclose(vectors, top_components(means, COSINE), atol=1e-3)
    cosines = (normalize(vectors[::2]) * normalize(vectors[1::2])).sum(1)
    scored = cell_of(run, COSINE, "mean/whiten/dim8").predictions()
    for split in ("dev", "test"):
        found = scored[scored["split"] == split]["prediction"]
        np.testing.assert_allclose(cosines[PAIRS[split]], found, atol=1e-4)


def test_steps_are_exported_in_their_order_as_the_named_task_fitted_them(run, means, tiny_bert):
    pooling = "mean/standardize/l2/dim16"
    layerprobe.export(tiny_bert, layers=2, pooling=pooling, run=run.path, task=CLASSES, out="model")
    expected = normalize(StandardScaler().fit(means[TRAINING[CLASSES]]).transform(means))[:20, :16]
    found = SentenceTransformer("model", device="cpu").encode(TEXTS[:20])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_average_of_layers_can_be_narrowed_without_a_run(tiny_bert, means):
    layerprobe.export(tiny_bert, layers="avg:2+2", pooling="mean/dim5", out="model")
    found = SentenceTransformer("model", device="cpu").encode(TEXTS[:5])
    np.testing.assert_allclose(found, means[:5, :5], atol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"run": None, "task": None}, r'run=RUN, or use pooling="mean/dim8"'),
        ({"run": None}, "names a task of a run"),
        ({"run": "nowhere"}, "no run at"),
        ({"task": None}, f"several tasks. Name one with `task`: {COSINE}, classes"),
        ({"task": "MR"}, "Unknown task 'MR'"),
        ({"layers": 3}, "no finished cell of layer 3"),
        ({"layers": "avg:1+2"}, "before it pools"),
        ({"options": {"max_length": 7}}, "differs in its"),
        ({"probe": "probe"}, "brings its own"),
    ],
)
def test_steps_are_taken_only_from_the_cell_that_fitted_them(keywords, message, run, tiny_bert):
    given = {"layers": 2, "pooling": "mean/whiten/dim8", "run": run.path, "task": COSINE}
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.export(tiny_bert, out="model", **given | keywords)
    assert not Path("model").exists()


def test_damaged_steps_are_not_exported(run, tiny_bert):
    shutil.copytree(run.path, "run")
    for file in Path("run/cells").glob("*.npz"):
        file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(LayerprobeError, match="missing or damaged"):
        layerprobe.export(
            tiny_bert, layers=2, pooling="mean/whiten/dim8", run="run", task=COSINE, out="model"
        )


def test_a_width_that_is_too_large_stops_a_sweep_before_any_work(tiny_bert, cli, computed):
    status, _, errors = cli("sweep", tiny_bert, "--tasks=starter-tense", "--pooling=mean/dim33")
    assert status == 2 and "have only 32" in errors and not computed and not Path("runs").exists()


def test_cka_sees_the_whitening_that_was_scored(run, means):
    expected = gram_of(top_components(means, CLASSES)[sample_rows(len(TEXTS))])
    found = cell_of(run, CLASSES, "mean/whiten/dim8").array("gram")
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_probe_folds_the_whitening_in_and_steers_in_the_layers_width(run, means, tiny_bert):
    run.probe(CLASSES, layers=2, pooling="mean/whiten/dim8").save("probe")
    probe, top = layerprobe.load_probe("probe"), top_components(means, CLASSES)
    labels = pd.read_csv(run.path.parent / CLASSES)["label"][:150]
    first, second = (top[:150][labels == name].mean(0) for name in probe.classes_)
    expected = (top - (first + second) / 2) @ (second - first)  # the difference of the means
    scores = means @ probe.coef_[0] + probe.intercept_
    np.testing.assert_allclose(scores / scores.std(), expected / expected.std(), atol=1e-3)
    np.testing.assert_allclose(probe.decision_function(TEXTS[:9]), scores[:9], atol=1e-3)
    np.testing.assert_allclose(probe.direction(), normalize(probe.coef_)[0], atol=1e-6)

    narrow = run.probe(CLASSES, layers=2, pooling="mean/dim16")
    np.testing.assert_allclose(
        narrow.direction(), [*normalize(narrow.coef_)[0], *[0] * 16], atol=1e-6
    )
    layerprobe.export(tiny_bert, layers=2, probe=narrow, out="model")
    shipped = np.diff(SentenceTransformer("model", device="cpu").encode(TEXTS[:9]))[:, 0]
    np.testing.assert_allclose(shipped, narrow.decision_function(means[:9, :16]), atol=1e-4)


def test_two_halves_side_by_side_are_no_direction_and_few_rows_get_a_note(monkeypatch):
    monkeypatch.setattr(running, "write_report", lambda results: None)
    arrays = layerprobe.from_arrays(list(np.random.default_rng(0).normal(size=(2, 60, 32))))
    labels = {"label": ["a", "b"] * 30, "split": np.repeat(["train", "dev", "test"], 20)}
    results = layerprobe.sweep(
        arrays, tasks=labels, layers="concat:all", pooling="/dim16,/whiten", protocol="mean-diff"
    )
    with pytest.raises(LayerprobeError, match="no one direction"):
        results.probe(pooling="/dim16").direction()
    notes = results.table.set_index("pooling")["note"]
    assert "vary in only 19 directions, so 13 of the 32" in notes["none/whiten"].iloc[0]


def test_recommend_weighs_bytes_and_prints_a_command_with_the_run(run, cli):
    advice = run.recommend(tasks=CLASSES, tolerance=100)
    assert list(advice.table["bytes_per_vector"]) == [32, 64, 64, 128] * 2
    assert list(advice.table["layers"]) == ["1"] * 4 + ["2"] * 4
    variant = {"layers": "1", "pooling": "mean/whiten/dim8", "run": str(run.path), "task": CLASSES}
    assert variant.items() <= advice.choice.export_arguments.items()
    status, output, _ = cli(
        "recommend", run.path, "--tasks", CLASSES, "--tolerance=100", "--cost=bytes"
    )
    rows = re.findall(r"^ +([12]) +mean\S* +\S+ +(\d+) ", output, re.M)
    assert status == 0 and rows == sorted(rows, key=lambda row: (int(row[1]), row[0]))
    assert len(rows) == 8 and "Smallest that is as good: layer 1, mean/whiten/dim8" in output
    assert shlex.join(["--run", str(run.path), "--task", CLASSES]) in output.splitlines()[-1]
    with pytest.raises(LayerprobeError, match="time, bytes"):
        run.recommend(cost="size")


def test_the_report_plots_devs_pick_of_each_size(run):
    assert 'id="costs"' in (run.path / "report.html").read_text(encoding="utf-8")
    (group,) = cost_groups(ComparableRuns([Run(run.path)]))
    assert group.ticks == {0: "32", 0.5: "64", 1: "128"}
    chart = next(chart for chart in group.charts if chart.task == CLASSES)
    assert [curve.label for curve in chart.curves] == ["layer 1", "layer 2"]
    smallest, half, whole, scaled = (cell_of(run, CLASSES, name) for name in POOLINGS.split(","))
    middle = scaled if scaled.dev > half.dev else half
    found = [(point.x, point.score) for point in chart.curves[1].points]
    assert found == [(0, smallest.test), (0.5, middle.test), (1, whole.test)]
