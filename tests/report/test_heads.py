"""The report on more than a hundred attention heads."""

import re
import sys
from dataclasses import replace

import pandas as pd
import pytest

import layerprobe
from layerprobe.encoders.registry import ENCODERS
from layerprobe.report.head_maps import head_maps
from tests.report import planted, planted_heads
from tests.report.test_findings import section


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "layerprobe.encoders.planted", planted_heads)
        patch.setitem(ENCODERS, "planted", "planted:PlantedHeads")
        options = {"protocol": "quick", "out": folder / "run", "cache": folder / "cache"}
        return layerprobe.sweep("planted", tasks=planted.table(300), layers="*.head*", **options)


def test_the_map_has_every_head_in_its_place(results):
    (heatmap,) = head_maps(results._analysis)
    scores = results.scores().droplevel([0, 2])["table"]
    expected = [[scores[f"{layer}.head{head}"] for layer in range(1, 19)] for head in range(6)]
    assert heatmap.values.tolist() == expected and heatmap.statuses[2, 16] == "chosen"
    assert len(re.findall(r"\d+\.\d", section(results, "heads"))) == 2 * 18 * 6  # and for paper
    assert section(results, "scores").count(".head") == 18 * 6


def test_other_views_show_the_heads_that_dev_prefers_and_say_so(results):
    dev = results.scores("devacc").droplevel([0, 2])["table"]
    best = set(dev.sort_values(ascending=False, kind="stable").index[:12])
    views = [section(results, "heatmap"), section(results, "cka"), results.to_latex()]
    for text in [*views, str(results).partition("table: ")[0]]:
        assert set(re.findall(r"\d+\.head\d", text)) == best and "Only the best heads" in text
    assert "at layer 17.head2, which is best" in str(results) and len(str(results)) < 1500
    (curve,) = results.plot().axes[1].lines[:1]
    test = results.scores().droplevel([0, 2])["table"]
    chosen = dev.groupby(lambda label: int(label.split(".")[0])).idxmax()
    assert curve.get_ydata().tolist() == test[chosen].tolist()


def test_the_export_has_the_map_and_the_gaps_to_the_chosen_head(results, tmp_path):
    results.report(tmp_path / "page.html", export=tmp_path / "paper")
    assert "head 5" in (tmp_path / "paper/heads-1.svg").read_text(encoding="utf-8")
    gaps = pd.read_csv(tmp_path / "paper/comparisons.csv").set_index("layers_b")
    assert len(gaps) == 107 and set(gaps["layers_a"]) == {"17.head2"}
    assert {label for label, _ in results.best()["tied"][0]} == set(gaps.index[~gaps["clear"]])
    every_pair = results.compare("table")
    assert len(every_pair) == 108 * 107 // 2
    wider = every_pair.query("layers_a == '17.head2'").set_index("layers_b")["ci_low"]
    assert (wider < gaps["ci_low"][wider.index]).all()


def test_many_heads_are_counted_and_few_are_named(results):
    runs = results._analysis
    assert runs.variant_names(*runs.cells[:2]) == "layers 1.head0 and 1.head1"
    whole = replace(runs.cells[0], layers="20")
    assert runs.variant_names(whole, *runs.cells[6:20]) == "layer 20, and 14 heads in layers 2 to 4"
