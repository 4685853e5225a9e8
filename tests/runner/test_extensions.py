"""Probes, metrics and controls that are added to the registries, or by another package."""

import sys
from dataclasses import replace
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.evaluation.controls import CONTROLS, Control
from layerprobe.evaluation.protocols import get_protocol
from layerprobe.results.folder import FIRST_COLUMNS
from tests.report import planted
from tests.support.runs import forge_results
from tests.support.user_data import save_treebank

SOURCE = """
    from dataclasses import replace

    import numpy as np
    import torch

    from layerprobe.metrics.metric import Metric
    from layerprobe.probes.probe import Probe, by_gradient_steps, one_at_a_time
    from layerprobe.probes.registry import PROBES

    def first_feature(x, y, classes, penalty, seed):
        return lambda features: np.stack([0 * features[:, 0], features[:, 0]], 1)

    def area(predictions):
        is_positive = predictions["label"] == predictions.positive
        margins = predictions["scores"][:, 1] - predictions["scores"][:, 0]
        return 100 * np.mean(margins[is_positive, None] > margins[~is_positive])

    FIRST = Probe("the first feature", one_at_a_time(first_feature))
    COPY = replace(PROBES["sklearn"], fit=FIRST.fit)
    hinge = torch.nn.MultiMarginLoss(reduction="none")
    HINGE = replace(PROBES["torch"], fit=by_gradient_steps(hinge))
    AREA = Metric(
        "area", area, (0, 100), applies_to=lambda data: len(data.classes) == 2, needs_scores=True
    )
"""
PROBE_POINTS = """[layerprobe.probes]
first = owl_probes:FIRST
copy = owl_probes:COPY
hinge = owl_probes:HINGE
ridge = owl_probes:FIRST
bare = owl_probes:area
"""
METRIC_POINTS = "[layerprobe.metrics]\narea = owl_probes:AREA\nacc = owl_probes:AREA\n"
TABLE = pd.DataFrame(planted.table(150))
NUMBERS = TABLE.assign(label=np.arange(150) % 2 + 0.5)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs another package on a temporary path, or changes its entry points or version."""
    info = tmp_path / "site/owl_probes-1.0.dist-info"
    info.mkdir(parents=True)
    (tmp_path / "site/owl_probes.py").write_text(dedent(SOURCE))
    monkeypatch.syspath_prepend(tmp_path / "site")

    def write(entry_points, version="1.0"):
        metadata = f"Metadata-Version: 2.1\nName: owl-probes\nVersion: {version}\n"
        (info / "METADATA").write_text(metadata)
        (info / "entry_points.txt").write_text(entry_points)

    yield write
    sys.modules.pop("owl_probes", None)


@pytest.fixture
def sweep(tmp_path):
    def run(tasks=TABLE, **options):
        return planted.sweep(tmp_path / "run", [2, 0], tasks=tasks, **{"layers": 0} | options)

    return run


def saved_cells(results):
    return len(list(results.path.glob("cells/*.json")))


def test_a_plugins_probe_is_what_runs_and_its_version_enters_the_key(install, sweep, cli):
    install(PROBE_POINTS)
    results = sweep(protocol="first")
    feature = planted.Stack([2]).get_submodule("0").weight[100:150, 0].numpy()
    assert results.scores().iloc[0, 0] == pytest.approx(
        100 * np.mean((feature > 0) == np.arange(50) % 2)
    )
    assert "Classifiers: the first feature" in (results.path / "report.html").read_text()
    assert saved_cells(sweep(protocol="first")) == 1
    install(PROBE_POINTS, version="2.0")
    assert saved_cells(sweep(protocol="first")) == 2
    install("")
    assert cli("report", "run")[0] == 0
    assert "a plugin that is not installed" in (results.path / "report.html").read_text()


def test_a_plugins_loss_needs_no_gradient(install, sweep):
    install(PROBE_POINTS)
    hinge, usual = (sweep(protocol=name, layers="mix:0-1") for name in ("hinge", "senteval"))
    assert hinge.scores("mix_gamma").iloc[0, 0] not in (1, usual.scores("mix_gamma").iloc[0, 0])


@pytest.mark.parametrize("name", ["first", "copy"])
def test_a_new_probe_never_trains_as_another_nor_is_comparable(
    name, install, sweep, computed, capsys
):
    install(PROBE_POINTS)
    assert not get_protocol(name).comparable
    with pytest.raises(LayerprobeError, match=f"protocol {name} cannot predict numbers"):
        sweep(NUMBERS, protocol=name)
    with pytest.raises(LayerprobeError, match="cannot train the weights of mix"):
        sweep(protocol=name, layers="mix:0-1")
    assert not computed
    results = sweep(protocol=name, controls="mdl,majority")
    assert set(results.table["control"]) == {"", "majority"}
    assert "gives no probabilities, so control mdl is left out" in capsys.readouterr().err


def test_a_plugin_cannot_take_our_names_and_must_be_a_record(install, sweep):
    install(PROBE_POINTS)
    assert get_protocol("quick").probe_record.title == "penalised least squares"
    with pytest.raises(LayerprobeError, match="Unknown protocol 'ridge'"):
        get_protocol("ridge")
    with pytest.raises(LayerprobeError, match=r"is a function, but must be a .*\.Probe"):
        sweep(protocol="bare")


@pytest.mark.parametrize("table", [TABLE, TABLE.drop(columns="split")], ids=["split", "folds"])
def test_a_plugins_metric_gets_scores_and_an_interval(table, install, sweep):
    before = sweep(table)
    install(METRIC_POINTS)
    results = sweep(table, controls="majority")
    rows, row = (
        results.predictions().query("split == 'test'"),
        results.table.set_index("metric").loc["area"],
    )
    expected = roc_auc_score(rows["label"] == "odd", rows["score:odd"] - rows["score:even"])
    assert row["value"] == pytest.approx(100 * expected) and row["value"] > 70
    assert row["ci_low"] < row["value"] < row["ci_high"]
    assert results.scores().equals(before.scores())
    assert "area" not in set(sweep(NUMBERS).table["metric"])


@pytest.mark.parametrize("name", CONTROLS)
def test_each_control_is_a_field_of_its_rows(name, tiny_bert, tmp_path):
    task = f"{save_treebank(tmp_path / 'ud', {'train': 30, 'test': 15})}@target=upos"
    control, expected = CONTROLS[name], {"", "baseline", name}
    if control.vectorize:  # it has no vector for a word
        task, expected = TABLE, {"", name}
    results = layerprobe.sweep(tiny_bert, tasks=task, layers=1, protocol="quick", controls=name)
    rows = results.table[results.table["control"] == name]
    assert rows["metric"].tolist() == [measure.name for measure in control.measures("acc")]
    assert rows["value"].notna().all() and set(results.table["control"]) == expected
    if control.prefix:
        assert control.title.removeprefix("the ") in (results.path / "report.html").read_text()


def test_a_control_takes_one_line(sweep, monkeypatch):
    def flipped(examples, seed):
        is_test = examples.splits == "test"
        return replace(examples, labels=np.where(is_test, 1 - examples.labels, examples.labels))

    monkeypatch.setitem(CONTROLS, "flipped", Control("flipped test labels", "flipped", flipped))
    results = sweep(controls="flipped")
    assert results.scores("flipped_acc").iloc[0, 0] == pytest.approx(
        100 - results.scores().iloc[0, 0]
    )
    assert "flipped test labels" in (results.path / "report.html").read_text()


def test_folds_and_controls_are_fields_also_in_a_table_without_those_columns(sweep, capsys):
    results = sweep(TABLE.drop(columns="split"), controls="majority,shuffled", seeds=2)
    fields = results.table.set_index("metric")[["control", "fold", "seed"]]
    assert fields["fold"].dropna().to_dict() == {f"devacc:fold-{i}": i for i in range(3)}
    assert fields.loc["shuffled_acc", "control"] == "shuffled"
    assert fields.loc["acc:seed-1112", "seed"] == 1112
    by_name = results.predictions(metric="shuffled_acc")
    pd.testing.assert_frame_equal(results.predictions(control="shuffled"), by_name)
    forge_results(results.path, results.table[list(FIRST_COLUMNS)])
    pd.testing.assert_frame_equal(layerprobe.load_results(results.path).table, results.table)
