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
        f"Test accuracy {accuracy:.1f} (95% interval {low:.1f} to {high:.1f}) at layer 2, which is "
        "best (chosen on validation data). Layer 2 is significantly better than every other layer."
    )
    assert sentence in section(signal, "findings")
    (line,) = [line for line in str(signal).splitlines() if line.startswith(f"table: {sentence}")]
    assert f"Over the seeds, layer 2 averages {accuracy:.1f} (standard deviation" in line
    assert "Layer 2 is significantly better than the majority class (50.0) and shuffled" in line
    assert section(signal, "controls").count("significantly better") == 2
    assert "Mean over seeds" in section(signal, "seeds")
    assert "Compression" in section(signal, "probes")
    assert "Voita and Titov" in section(signal, "protocol")
    assert re.search(
        r"Right at layer 2 and wrong at layer \d: .* w\d+ ", section(signal, "examples")
    )


def test_pure_noise_names_the_layer_of_its_score_but_no_best_one(tmp_path):
    results = planted.sweep(tmp_path / "run", [0] * 6, controls="majority")
    said = section(results, "findings")
    (chosen,) = results.best().itertuples()
    layer, interval = f"layer {chosen.layers}", f"{chosen.ci_low:.1f} to {chosen.ci_high:.1f}"
    assert f"{chosen.test:.1f} (95% interval {interval}) at {layer}, chosen on validation" in said
    assert f"No layer stands out: none is significantly different from {layer}." in said
    assert "is not significantly better than the majority class (50.0)" in said
    assert "best" not in said and layer in section(results, "best")
    assert "<td style" in (page := (results.path / "report.html").read_text(encoding="utf-8"))
    assert 'class="lp-chosen"' not in page
    assert not results.best()["stands_out"].any()


def test_equal_layers_are_named_together(tmp_path):
    results = planted.sweep(tmp_path / "run", [0, 12, 12, 12, 12, 0])
    said = "Layers 2\N{EN DASH}4 are not significantly different from layer 1; 2 layers are"
    assert said in section(results, "findings")
    assert "layer 1 ties with layers 2\N{EN DASH}4, and is chosen only because" in str(results)
    assert results.best()["tied"][0] == [("2", "mean"), ("3", "mean"), ("4", "mean")]


def test_the_choice_follows_dev_even_where_test_disagrees(tmp_path, monkeypatch):
    def misleading(self, *arguments, build=planted.Stack.__init__):
        build(self, *arguments)
        first, second, _ = self.children()
        first.weight[200:400, 0] *= -1  # wrong on dev only
        second.weight[400:460, 0] *= -1  # wrong on part of test

    monkeypatch.setattr(planted.Stack, "__init__", misleading)
    said = section(planted.sweep(tmp_path / "run", [9, 9, 0]), "findings")
    assert re.search(r"Test accuracy 70.0 \(.*?\) at layer 1, chosen on validation data\.", said)
    assert "on test, layer 0 is significantly better than layer 1." in said and "best" not in said


def test_cross_validation_quotes_the_score_of_choosing_in_each_fold(tmp_path):
    columns = {name: values for name, values in planted.table(200).items() if name != "split"}
    results = planted.sweep(tmp_path / "run", [1.5] * 5, tasks=columns)
    tested = []
    for fold in results.table["fold"].dropna().astype(int).unique():
        layer = results.scores(f"devacc:fold-{fold}")["table"].idxmax()[1]
        rows = results.predictions(layers=layer).query(f"split == 'test' and fold == {fold}")
        tested += list(rows["label"] == rows["prediction"])
    score = 100 * np.mean(tested)
    found = re.search(
        r"table: Test accuracy (\S+) \(95% interval (\S+) to (\S+)\) with each cross-validation "
        r"fold choosing its own layer: layers \d.* is optimistic",
        str(results),
    )
    margin = 1.96 * np.sqrt(2 * score * (100 - score) / len(tested))  # folds double it
    expected = [score, score - margin, score + margin]
    assert list(map(float, found.groups())) == pytest.approx(expected, abs=1.5)
    assert found[1] == f"{score:.1f}"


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
    assert "at layer 2, which is best" in shown and "<script" not in shown
    style = re.sub(r"/\*.*?\*/", "", re.search("<style>(.*)</style>", shown, re.S)[1])
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert all(selector.split()[0] in (".lp", "div.lp") for selector in selectors)


def test_one_variant_and_undefined_scores(tmp_path):
    assert "at layer 0, the only layer with a score." in str(planted.sweep(tmp_path / "one", [3]))
    scores = {**planted.table(60), "label": np.r_[np.arange(40) / 7, [0.5] * 20]}
    results = planted.sweep(tmp_path / "flat", [0, 1], tasks=scores)
    assert "No score is defined." in section(results, "findings")
    assert results.best()["layers"].isna().all() and results.compare("table").empty


def test_sts_has_no_dev_data(tiny_bert, shared):
    data = shared / "data/senteval"
    results = layerprobe.sweep(tiny_bert, tasks="STS16", layers="0,3", data=data, limit=20)
    said = section(results, "findings")
    assert "There is no validation data, so no layer is chosen" in said and "subsample" in said
    assert re.search(r"\) at layer [03], the highest of 2 layers\.", said)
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
