"""Saved probes and `--test-on`, for tasks of conversations and of spans."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError, LayerprobeWarning
from tests.support.chats import TEMPLATES, chat_rows, chat_tokenizer
from tests.support.models import KINDS, save_transformer
from tests.support.probes import assert_predicts, table

CHATS = pd.DataFrame(chat_rows(48)).assign(split=["train"] * 24 + ["dev"] * 12 + ["test"] * 12)


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat-model")
    return save_transformer(folder, "llama", chat_tokenizer(TEMPLATES["qwen"]), **KINDS["llama"])


def rows_tested(frame, results, **cell):
    tested = results.predictions(**cell).query("split == 'test'")
    return frame.iloc[tested["row"]].drop(columns=["label", "split"]), tested


def assert_file_is_predicted(cli, name, tested):
    status, _, errors = cli("predict", "probe", name)
    assert status == 0, errors
    written = pd.read_csv("predictions.csv", dtype={"prediction": str})
    assert written["prediction"].tolist() == tested["prediction"].tolist()
    np.testing.assert_allclose(written["probability"], tested["probability"], atol=1e-3)
    return written


def with_spans(kind):
    """A table whose texts need trimming, with spans of the first and the last five characters."""
    frame = table("pairs" if kind == "pair" else "texts", classes=2)
    frame["text"] = "  " + frame["text"]
    frame["span"] = [[2, 7]] * len(frame)
    if kind != "one":
        frame["span2"] = [[len(text) - 5, len(text)] for text in frame.get("text2", frame["text"])]
    return frame


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_a_probe_of_conversations_predicts_what_its_run_did(keep, chat_model, cli):
    results = layerprobe.sweep(
        chat_model, tasks=CHATS, layers=1, pooling="mean/assistant,last", keep=keep
    )
    for pooling in ("last", "mean/assistant"):
        rows, tested = rows_tested(CHATS, results, pooling=pooling)
        results.probe(pooling=pooling).save("probe")
        probe = layerprobe.load_probe("probe")
        assert_predicts(probe, rows["messages"], tested)
    rows.to_json("new.jsonl", orient="records", lines=True)
    written = assert_file_is_predicted(cli, "new.jsonl", tested)
    assert list(map(json.loads, written["messages"])) == rows["messages"].tolist()
    Path("predictions.csv").rename("again.csv")
    assert_file_is_predicted(cli, "again.csv", tested)
    rows[:1].to_json("one.jsonl", orient="records", lines=True)
    assert_file_is_predicted(cli, "one.jsonl", tested[:1])

    first = CHATS["messages"][1]  # which ends with the assistant
    ids = AutoTokenizer.from_pretrained(chat_model).apply_chat_template(first)["input_ids"]
    assert len(probe.score_tokens(first)) == len(ids)
    with pytest.warns(LayerprobeWarning, match=r"no token under /assistant.*Row 1"):
        probe.predict([first, first[:1]])
    with pytest.raises(LayerprobeError, match="list of one or more messages"):
        probe.predict(["A plain text."])
    with pytest.raises(LayerprobeError, match="it takes conversations"):
        layerprobe.export(chat_model, layers=1, probe=results.probe(pooling="last"), out="model")


def test_a_live_modules_changed_chat_template_is_noticed(chat_model):
    model, tokenizer = AutoModel.from_pretrained(chat_model), chat_tokenizer(TEMPLATES["qwen"])
    probe = layerprobe.sweep(model, tokenizer=tokenizer, tasks=CHATS, layers="norm").probe()
    assert len(probe.use_encoder(model, tokenizer=tokenizer).predict(CHATS["messages"])) == 48
    tokenizer.chat_template = TEMPLATES["llama"]
    with pytest.raises(LayerprobeError, match="chat template"):
        probe.use_encoder(model, tokenizer=tokenizer).predict(CHATS["messages"])


@pytest.mark.parametrize(
    ("kind", "layers", "pooling"),
    [("one", 1, None), ("two", "1.head0", "mean+max/span/standardize"), ("pair", 2, None)],
)
def test_a_probe_of_spans_predicts_what_its_run_did(kind, layers, pooling, tiny_bert, cli):
    frame = with_spans(kind)
    frame.to_csv("task.csv", index=False)
    results = layerprobe.sweep(tiny_bert, tasks="task.csv", layers=layers, pooling=pooling)
    results.probe().save("probe")
    probe, (rows, tested) = layerprobe.load_probe("probe"), rows_tested(frame, results)
    assert "/span" in probe.pooling
    assert_predicts(probe, rows.to_dict("records"), tested)
    assert_predicts(probe, rows, tested)
    rows.to_csv("new.csv", index=False)
    assert_file_is_predicted(cli, "new.csv", tested)
    with pytest.raises(LayerprobeError, match="a dict with the keys"):
        probe.predict(["A plain text."])
    rows.assign(span=[[0, 999]] * len(rows)).to_csv("bad.csv", index=False)
    assert "line 2: the span [0, 999] is out of range" in cli("predict", "probe", "bad.csv")[2]
    rows.drop(columns="span").to_csv("none.csv", index=False)
    assert "has no column 'span'" in cli("predict", "probe", "none.csv")[2]


def test_a_span_that_is_cut_off_gets_no_prediction(tiny_bert):
    probe = layerprobe.sweep(f"{tiny_bert}@max_length=12", tasks=with_spans("one")).probe()
    rows = [{"text": "a b c", "span": "a"}, {"text": "a " * 30 + "cat", "span": "cat"}]
    with pytest.raises(LayerprobeError, match="Row 1: a span is cut off"):
        probe.predict(rows)


@pytest.mark.parametrize("kind", ["two", "pair", "chats"])
def test_a_copy_of_the_test_split_scores_the_same_as_a_target(kind, tiny_bert, chat_model):
    model, frame, pooling = tiny_bert, CHATS, "mean,mean/span"
    if kind == "chats":
        model, pooling = chat_model, "mean/assistant,last"
    else:
        frame = with_spans(kind)
    results = layerprobe.sweep(
        model,
        tasks=frame,
        test_on=frame.query("split == 'test'").drop(columns="split"),
        layers=1,
        pooling=pooling,
        controls="random,tfidf,majority",
    )
    for metric in ("acc", "auroc", "random_acc", "tfidf_acc", "majority_acc"):
        own, on_target = results.scores(metric).to_numpy().T
        assert len(own) == 2 and own.tolist() == on_target.tolist(), metric


def test_a_target_must_have_the_sources_spans_or_conversations(tiny_bert, chat_model, computed):
    with pytest.raises(LayerprobeError, match="needs a span and a span2 column"):
        layerprobe.sweep(tiny_bert, tasks=with_spans("two"), test_on=with_spans("one"))
    with pytest.raises(LayerprobeError, match="has single texts, but table has conversations"):
        layerprobe.sweep(chat_model, tasks=CHATS, test_on=table())
    questions = CHATS.assign(messages=CHATS["messages"].str[:1])
    with pytest.raises(LayerprobeError, match="selects no token in any row"):
        layerprobe.sweep(chat_model, tasks=CHATS, test_on=questions, pooling="mean/assistant")
    assert not computed
