"""The page's errors, per-class scores and coloured tokens."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

import layerprobe
from layerprobe.analysis.mistakes import number_mistakes
from layerprobe.analysis.token_scores import scored_texts, tagged_sentences
from layerprobe.report.error_analysis import error_analyses
from tests.report import planted
from tests.report.test_findings import section
from tests.support.user_data import NOUNS, save_treebank


@pytest.fixture(autouse=True)
def _no_figure(monkeypatch):
    monkeypatch.setattr("layerprobe.report.layers_png.draw_layers_png", lambda runs, path: None)


def test_errors_and_both_classes_show_where_no_layer_stands_out(tmp_path):
    results = planted.sweep(tmp_path / "run", [0, 0], tasks=planted.table(150), keep="pooled")
    (best,) = results.best().itertuples()
    rows = results.predictions(layers=best.layers).query("split == 'test'")
    wrong, said = rows[rows["label"] != rows["prediction"]], section(results, "examples")
    assert not best.stands_out and f"table: layer {best.layers} None stands out." in said
    assert f"wrong on {len(wrong)} of 50 test examples" in said
    assert sum(f" w{x.row} {x.label} {x.prediction}" in said for x in wrong.itertuples()) == 6
    scores = precision_recall_fscore_support(rows["label"], rows["prediction"])
    for name, *shares, count in zip(("even", "odd"), *scores, strict=True):
        assert f"{name} {count} {' '.join(f'{100 * share:.1f}' for share in shares)}" in said
    assert section(results, "tokens") is None  # the store has no token's vector


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["a", "b", "c"], {"layers": "1,avg:1+2", "pooling": "mean,max/whiten/dim8"}),
        (["a", "b"], {"layers": "1.head0,1.head1", "pooling": "last"}),
        ([0.5, 1.25, 4.0, 2.1], {"layers": 2}),
        ([["a"], ["a", "b"], [], ["b"]], {"layers": 2}),
    ],
)
def test_saved_token_scores_are_those_of_score_tokens(tiny_bert, tmp_path, labels, options):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(NOUNS, rng.integers(2, 7))) + f" {i}" for i in range(60)]
    splits = np.repeat(["train", "dev", "test"], [36, 12, 12])
    is_multilabel = isinstance(labels[0], list)
    column = {"labels" if is_multilabel else "label": labels * (60 // len(labels))}
    table = pd.DataFrame({"text": texts, "split": splits, **column})
    results = layerprobe.sweep(tiny_bert, tasks=table, cache=tmp_path / "cache", **options)
    for cell in results._analysis.cells:
        probe = results.probe(layers=cell.layers, pooling=cell.pooling)
        saved = scored_texts(cell)
        assert len(saved) == 3
        for text in saved:
            tokens, label = probe.score_tokens(texts[text.row]), labels[text.row % len(labels)]
            if is_multilabel:
                cuts = dict(zip(probe.classes_, probe.info["thresholds"], strict=True))
                expected = tokens[f"score:{label[0]}"] - cuts[label[0]]
            elif len(labels) == 4:
                expected = tokens["score"] - np.mean(labels)
            elif len(labels) == 2:
                expected = tokens["score"] * (1 if label == probe.classes_[1] else -1)
            else:
                others = tokens.filter(like="score:").drop(columns=f"score:{label}")
                expected = tokens[f"score:{label}"] - others[others.mean().idxmax()]
            assert splits[text.row] == "test" and text.tokens == tokens["token"].tolist()
            np.testing.assert_allclose(text.scores, expected, atol=0.02 * expected.abs().max())
    page = (results.path / "report.html").read_bytes()
    shutil.rmtree(tmp_path / "cache")
    results.report(tmp_path / "again.html")
    assert (tmp_path / "again.html").read_bytes() == page and b"[CLS]</span>" in page


def test_a_long_text_keeps_its_last_tokens(tiny_bert, monkeypatch):
    monkeypatch.setattr("layerprobe.trained.token_sample._MOST_TOKENS", 3)
    results = layerprobe.sweep(tiny_bert, tasks=planted.table(30, tail="the owls"), layers=1)
    text = scored_texts(results._analysis.cells[0])[0]
    tokens = results.probe().score_tokens(f"w{text.row} the owls")["token"].tolist()
    assert (text.tokens, text.left_out) == (tokens[-3:], len(tokens) - 3)
    assert "is left out" in section(results, "tokens")


def test_words_are_red_where_their_prediction_is_wrong(tiny_bert, tmp_path):
    bank = save_treebank(tmp_path / "bank", {"train": 8, "dev": 4, "test": 4})
    results = layerprobe.sweep(
        tiny_bert, tasks=f"{bank}@target=deprel", layers=0, pooling="mean/dim1"
    )
    rows = results.predictions().query("split == 'test'")
    (analysis,) = error_analyses(results._analysis)
    words = [word for text in analysis.coloured_texts for word in text.tokens]
    red = [word.text for word in words if word.colour[1:3] > word.colour[5:]]
    assert sorted(word.text for word in words) == sorted(rows["word"])
    assert red and sorted(red) == sorted(rows["word"][rows["label"] != rows["prediction"]])


def test_the_sentences_include_the_only_one_with_a_mistake():
    rows = pd.DataFrame({"sentence": range(50), "word": "w", "label": "a", "prediction": "a"})
    rows.loc[17, ["word", "prediction"]] = "here", "b"
    assert [words[0].word for words in tagged_sentences(rows, 2)] == ["w", "here"]


def test_numbers_show_the_examples_whose_rank_is_furthest_off():
    rows = pd.DataFrame({"row": range(4), "split": "test", "label": [1.0, 2, 3, 4]})
    rows["prediction"] = [0.9, 0.1, 0.2, 0.3]
    (worst,) = number_mistakes(rows, dict(enumerate("abcd")), 1)
    assert (worst.text, worst.label, worst.prediction) == ("a", "1", "0.9")


def test_damaged_predictions_are_named_in_place_of_the_errors(signal, tmp_path):
    copy = layerprobe.load_results(shutil.copytree(signal.path, tmp_path / "copy"))
    for path in copy.path.glob("cells/*.json"):
        record = json.loads(path.read_text())
        if (record["layers"], record["role"]) == ("2", ""):
            (copy.path / record["predictions"]).write_text("row")
    (analysis,) = error_analyses(copy._analysis)
    assert "is missing or damaged" in analysis.note
