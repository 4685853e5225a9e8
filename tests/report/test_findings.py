import html
import re

import numpy as np
import pytest

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.report.phrases import layer_ranges
from tests.report import planted
from tests.support.user_data import save_treebank


def section(results, name):
    """The words of one section of the run's report."""
    page = (results.path / "report.html").read_text(encoding="utf-8")
    found = re.search(f'<section id="{name}">(.*?)</section>', page, re.S)
    return found and " ".join(html.unescape(re.sub("<[^>]*>", " ", found[1])).split())


def test_the_report_names_the_planted_layer(signal):
    rows = signal.predictions(layers=2).query("split == 'test'")
    accuracy = 100 * (rows["label"] == rows["prediction"]).mean()
    low, high = signal.table.query("layers == '2' and metric == 'acc'")[["ci_low", "ci_high"]].iloc[
        0
    ]
    sentence = (
        f"Layer 2 is best (chosen on validation data). "
        f"Test accuracy {accuracy:.1f} (95% interval {low:.1f} to "
        f"{high:.1f}). It is clearly better than every other layer."
    )
    assert sentence in section(signal, "findings")
    assert f"table: {sentence}" in str(signal).splitlines()
    assert section(signal, "controls").count("clearly better") == 2
    assert "Mean over seeds" in section(signal, "seeds")
    assert "Compression" in section(signal, "probes")
    assert "Voita and Titov" in section(signal, "protocol")
    assert re.search(
        r"Right at layer 2 and wrong at layer \d: .* w\d+ ", section(signal, "examples")
    )


def test_pure_noise_names_no_layer(tmp_path):
    results = planted.sweep(tmp_path / "run", [0] * 6, controls="majority")
    said = section(results, "findings")
    assert "No layer stands out." in said
    assert "does not do clearly better than the majority class (50.0)" in said
    assert not re.search(r"[Ll]ayers? \d", said + section(results, "best") + str(results)[-300:])
    assert "<td style" in (page := (results.path / "report.html").read_text(encoding="utf-8"))
    assert 'class="lp-chosen"' not in page
    assert not results.best()["stands_out"].any()


def test_equal_layers_are_named_together(tmp_path):
    results = planted.sweep(tmp_path / "run", [0, 12, 12, 12, 12, 0])
    said = "Layers 2\N{EN DASH}4 are not significantly different; 2 layers are clearly worse."
    assert said in section(results, "findings")
    assert results.best()["tied"][0] == [("2", "mean"), ("3", "mean"), ("4", "mean")]


def test_the_choice_follows_dev_even_where_test_disagrees(tmp_path, monkeypatch):
    def misleading(self, *arguments, build=planted.Stack.__init__):
        build(self, *arguments)
        first, second, _ = self.children()
        first.weight[200:400, 0] *= -1  # wrong on dev only
        second.weight[400:460, 0] *= -1  # wrong on part of test

    monkeypatch.setattr(planted.Stack, "__init__", misleading)
    said = section(planted.sweep(tmp_path / "run", [9, 9, 0]), "findings")
    assert "Layer 1 is best (chosen on validation data). Test accuracy 70.0" in said
    assert "on test, layer 0 clearly beat" in said


def test_best_and_compare_as_data_frames(signal):
    (best,) = signal.best().to_dict("records")
    test, dev = (signal.scores(metric).droplevel([0, 2])["table"] for metric in ("acc", "devacc"))
    assert (best["layers"], best["test"], best["dev"]) == ("2", test["2"], dev.max())
    assert best["ci_low"] < best["test"] < best["ci_high"] and best["stands_out"]
    gaps = signal.compare("table")
    assert len(gaps) == 6
    expected = test[gaps["layers_a"]].to_numpy() - test[gaps["layers_b"]].to_numpy()
    np.testing.assert_allclose(gaps["gap"], expected, atol=0.01)
    assert (
        gaps["clear"].tolist() == ((gaps["layers_a"] == "2") | (gaps["layers_b"] == "2")).tolist()
    )
    with pytest.raises(LayerprobeError, match="Did you mean 'table'"):
        signal.compare("tabel")


def test_a_notebook_gets_no_script_and_no_style_that_leaks(signal):
    shown = signal._repr_html_()
    assert "Layer 2 is best (chosen on validation data)." in shown and "<script" not in shown
    style = re.sub(r"/\*.*?\*/", "", re.search("<style>(.*)</style>", shown, re.S)[1])
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert all(selector.split()[0] in (".lp", "div.lp") for selector in selectors)


def test_one_variant_and_undefined_scores(tmp_path):
    assert "Only layer 0 has a score." in str(planted.sweep(tmp_path / "one", [3]))
    scores = {**planted.table(60), "label": np.r_[np.arange(40) / 7, [0.5] * 20]}
    results = planted.sweep(tmp_path / "flat", [0, 1], tasks=scores)
    assert "No score is defined." in section(results, "findings")
    assert results.best()["layers"].isna().all() and results.compare("table").empty


def test_sts_has_no_dev_data(tiny_bert, shared):
    data = shared / "data/senteval"
    results = layerprobe.sweep(tiny_bert, tasks="STS16", layers="0,3", data=data, limit=20)
    said = section(results, "findings")
    assert "There is no dev data, so no layer is chosen." in said and "subsample" in said
    assert results.best()["layers"].isna().all()


def test_words_trees_sublayers_and_mixes_in_one_report(tiny_bert, tmp_path):
    bank = save_treebank(tmp_path / "bank", {"train": 20, "dev": 8, "test": 8})
    results = layerprobe.sweep(
        tiny_bert,
        tasks=[f"{bank}@target=upos+depth", planted.table(60)],
        layers="1.attn,2,mix:0+3",
        protocol="senteval-fast",
    )
    weights = results.scores("mix_weight:3")["table"].dropna()
    assert f" {3 * weights.iloc[0]:.2f} " in section(results, "mix")  # the centre of gravity
    assert "mean pooling, *.attn" in section(results, "curves")
    assert "commonest tag" in section(results, "controls")
    assert "root accuracy" in section(results, "heatmap")
    assert "1.00" in section(results, "cka")
    assert "table" in section(results, "correlations")


def test_consecutive_layers_become_a_range():
    assert layer_ranges(["10", "1", "2", "3", "5", "6", "2.mlp"]) == [
        "1\N{EN DASH}3",
        "5",
        "6",
        "10",
        "2.mlp",
    ]
