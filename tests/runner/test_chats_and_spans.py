"""Sweeps over conversations and spans."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.recommend import timing
from tests.support.chats import TEMPLATES, chat_rows, chat_tokenizer
from tests.support.models import KINDS, save_transformer


def saved(rows, name):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def scores(results, metric="acc"):
    table = results.table.query("metric == @metric")
    return dict(zip(table["pooling"], table["value"], strict=True))


def relations():
    """Each text has two rows with opposite labels, which only the order of the spans tells."""
    return [
        {"text": f"the cat {i} saw a dog", "span": first, "span2": second, "label": first}
        for i in range(30)
        for first, second in (("cat", "dog"), ("dog", "cat"))
    ]


def test_one_extraction_compares_the_roles_of_conversations(tmp_path, computed, monkeypatch):
    model = save_transformer(
        tmp_path / "m", "llama", chat_tokenizer(TEMPLATES["qwen"]), **KINDS["llama"]
    )
    rows = chat_rows(40)
    rows[7]["messages"] = rows[7]["messages"][:1]
    options = {"layers": 0, "pooling": "mean/assistant,first/user,last", "protocol": "mean-diff"}
    options |= {
        "tasks": saved(rows, "chats.jsonl"),
        "controls": "random,majority",
        "keep": "pooled",
    }
    results = layerprobe.sweep(model, **options)
    assert sum(text.startswith("[") for text in computed) == 40
    found = scores(results)
    assert found["mean/assistant"] > 95 and found["first/user"] < 75
    assert "1 row(s) have no token under /assistant" in " ".join(results.table["note"].dropna())
    assert {"random", "majority"} <= set(results.table["control"])
    for _ in range(2):  # and again, from the saved cells
        page = (results.path / "report.html").read_text()
        assert "/assistant selects no token in 1 of the 40 rows" in page and "line 8" in page
        computed.clear()
        results = layerprobe.sweep(model, **options)
        assert not computed
    assert "assistant: yes yes" in next(results.path.glob("texts/*.csv")).read_text()
    timed = []
    monkeypatch.setattr(
        timing, "make_plan", lambda text, model: timed.append(text) or make_plan(text, model)
    )
    assert results.recommend().choice.export_arguments is None
    assert timed[0].is_chat and json.loads(timed[0].rows[0]) in [row["messages"] for row in rows]


def test_one_sweep_compares_spans_with_whole_texts(capsys):
    name, options = saved(relations(), "t.jsonl"), {"protocol": "logistic"}
    default = layerprobe.sweep("random-vectors", tasks=name, controls="random,shuffled", **options)
    assert "has spans, so random-vectors pools over them" in capsys.readouterr().err
    assert scores(default) == scores(default, "random_acc") == {"mean/span": 100}
    options |= {"pooling": "mean,mean/span/standardize", "controls": "random,majority"}
    both = layerprobe.sweep("random-vectors", tasks=name, **options)
    assert scores(both) == scores(both, "random_acc") == {"mean": 50, "mean/span/standardize": 100}
    assert both.table.query("metric == 'majority_acc'")["value"].tolist() == [50, 50]
    saved_texts = "".join(file.read_text() for file in both.path.glob("texts/*.csv"))
    assert "[cat] and [dog] in: the cat" in saved_texts


def test_a_pooling_without_span_scores_as_if_there_were_no_spans(sentences):
    rows = [
        {"text": text, "span": [0, 1], "span2": [0, 2], "label": "ab"[len(text) % 2]}
        for text in sentences[:60]
    ]
    name, found = saved(rows, "t.jsonl"), []
    for task, pooling in ((name, "mean,mean/span"), (f"{name}@span=none", None)):
        results = layerprobe.sweep(
            "random-vectors", tasks=task, pooling=pooling, protocol="logistic"
        )
        file = results.table.query("pooling == 'mean'")["predictions"].iloc[0]
        found.append((results.path / file).read_text())
    assert found[0] == found[1]


def test_asking_for_spans_where_one_is_bad_names_its_line(computed):
    rows = relations()
    rows[4]["span"] = "a"
    with pytest.raises(LayerprobeError, match=r"t\.jsonl, line 5: the span 'a' is ambiguous"):
        layerprobe.sweep("random-vectors", tasks=saved(rows, "t.jsonl"), pooling="mean/span")
    with pytest.raises(LayerprobeError, match="needs a table with a span column"):
        layerprobe.sweep("random-vectors", tasks="starter-tense", pooling="mean/span")
    assert not computed


def test_a_fitted_pooling_of_spans_sees_only_training_rows():
    rows = [
        {
            "text": f"w{i} v{i}",
            "span": f"w{i}",
            "span2": f"v{i}",
            "label": "ab"[i % 2],
            "split": split,
        }
        for i, split in enumerate(["test", "dev"] * 2 + ["train"] * 6)
    ]
    store = layerprobe.extract("random-vectors", tasks=rows, keep="pooled")
    raw = store.pool(0, "mean/span").astype(float)
    expected = (raw - raw[8:].mean(0)) / raw[8:].std(0)
    np.testing.assert_allclose(store.pool(0, "mean/span/standardize"), expected, atol=1e-4)
    top = PCA(3, whiten=True, svd_solver="full").fit(raw[8:]).transform(raw)
    np.testing.assert_allclose(store.pool(0, "mean/span/whiten/dim3"), top, atol=1e-4)


def test_two_spans_tell_semevals_relations_better_than_the_sentence(shared):
    """On all the rows, which take a minute, the gap is 12 points: 63.5 against 51.3."""
    results = layerprobe.sweep(
        "sentence-transformers/all-MiniLM-L6-v2",
        tasks=shared / "data/spans",
        layers=4,
        pooling="mean,mean/span",
        limit=400,
    )
    found = scores(results)
    assert found["mean/span"] > found["mean"] + 5


def test_casinos_conversations_run_with_a_limit(shared):
    results = layerprobe.sweep(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        tasks=shared / "data/casino",
        layers=1,
        pooling="mean/assistant,last/user",
        limit=6,
    )
    assert list(scores(results)) == ["mean/assistant", "last/user"]
    assert "no token" not in " ".join(results.table["note"].dropna())


def test_a_cut_span_stops_only_a_sweep_that_asked_for_spans(tiny_bert):
    rows = [{**row, "span": "dog"} for row in relations()]
    rows[3]["text"] = "a " * 40 + "cat dog"
    name, options = saved(rows, "t.jsonl"), {"layers": 0, "protocol": "mean-diff"}
    results = layerprobe.sweep(f"{tiny_bert}@max_length=30", tasks=name, **options)
    assert list(scores(results)) == ["mean"]
    assert "line 4: a span is cut off" in str(results.warnings)
    with pytest.raises(LayerprobeError, match="line 4: a span is cut off"):
        layerprobe.sweep(f"{tiny_bert}@max_length=30", tasks=f"{name}@span=span", **options)


def test_one_dict_is_not_read_as_its_keys():
    with pytest.raises(LayerprobeError, match="one dict"):
        layerprobe.extract("random-vectors", {"text": ["a cat"], "span": ["cat"]})
