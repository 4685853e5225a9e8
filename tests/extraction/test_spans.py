"""Vectors of spans, against a tokeniser's offsets and an unbatched forward pass."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.words import split_moses, split_nltk, tokenize_words, with_word_offsets
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan, read_plan
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.token_steps import choose_tokens
from layerprobe.pooling.variants import parse_variants
from layerprobe.store.managed_files import kind_of
from tests.support.chats import TEMPLATES, chat, chat_tokenizer
from tests.support.models import KINDS, save_transformer
from tests.support.plain_transformer import hidden_states, relative_error


@pytest.fixture(scope="module")
def tiny_llama(tmp_path_factory):
    tokenizer = chat_tokenizer(TEMPLATES["mistral"])
    return save_transformer(tmp_path_factory.mktemp("llama"), "llama", tokenizer, **KINDS["llama"])


def overlapping(tokenizer, text, start, stop):
    found = tokenizer(text, return_offsets_mapping=True, return_special_tokens_mask=True)
    tokens = zip(found["offset_mapping"], found["special_tokens_mask"], strict=True)
    return [
        i for i, ((a, b), special) in enumerate(tokens) if a < stop and b > start and not special
    ]


def span_rows(texts, per_text=3):
    """Several rows for each text, with two random spans in each."""
    rng = np.random.RandomState(0)

    def span(text):
        start = int(rng.choice([i for i, character in enumerate(text) if character != " "]))
        return [start, min(len(text), start + rng.randint(1, 15))]

    return [{"text": text, "span": span(text), "span2": span(text)} for text in texts * per_text]


@cache
def opened(name):
    return Settings().open_encoder(name)


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_spans_share_a_pass_and_match_a_plain_one(
    keep, tiny_bert, sentences, computed, small_shards
):
    texts, tokenizer = sentences[:30], AutoTokenizer.from_pretrained(tiny_bert)
    rows, pooling = span_rows(texts), "mean,mean+last/span"
    store = layerprobe.extract(
        tiny_bert, rows, layers=2, pooling=pooling, keep=keep, dtype="float32"
    )
    assert sorted(computed) == sorted(texts)
    states = dict(zip(texts, hidden_states(tiny_bert, texts), strict=True))
    expected = []
    for row in rows:
        for span in (row["span"], row["span2"]):
            tokens = states[row["text"]][2][overlapping(tokenizer, row["text"], *span)]
            expected.append(np.concatenate([tokens.mean(0), tokens[-1]]))
    assert relative_error(store.pool(2, "mean+last/span"), np.array(expected)) < 1e-4
    assert relative_error(store.pool(2), np.array(expected)[:, :32]) < 1e-4
    whole = np.array([states[row["text"]][2].mean(0) for row in rows])
    assert relative_error(store.pool(2, "mean"), whole) < 1e-4
    files = [file for file in store.path.glob("parts/**/*") if file.is_file()]
    assert all(kind_of(file.relative_to(store.path).as_posix()) for file in files)
    assert not store.verify()


@pytest.mark.parametrize("template", ["", "Say: {text}!", "chat"])
@given(text=st.text("ab é🙂.", min_size=1, max_size=12), data=st.data())
def test_a_span_has_the_tokens_that_overlap_it(tiny_llama, template, text, data):
    text = f" {text}x"
    start = data.draw(st.sampled_from([i for i, character in enumerate(text) if character != " "]))
    stop = data.draw(st.integers(start + 1, len(text)))
    encoder = opened(f"{tiny_llama}@template={template}")
    plan = make_plan(Corpus.of_text([{"text": text, "span": [start, stop]}], False), encoder)
    before, after = {"": ("", ""), "chat": ("[INST] ", "[/INST]")}.get(template, ("Say: ", "!"))
    filled, shift = before + text + after, len(before)
    expected = overlapping(encoder.resolved.tokenizer, filled, start + shift, stop + shift)
    assert choose_tokens(("span",), plan.tokenized).between(0, 1)[0].tolist() == expected


def test_a_trimming_template_does_not_move_a_span(tiny_llama, tmp_path):
    tokenizer = chat_tokenizer(TEMPLATES["gemma"])
    folder = save_transformer(tmp_path / "m", "llama", tokenizer, **KINDS["llama"])
    rows = [
        (f"{folder}@template=chat", {"text": "   an owl!  "}),
        (str(folder), {"messages": chat("  hi ", "   an owl!  ")}),
        (str(tiny_llama), {"messages": chat("hi", "so", "then", system="an owl!")}),
    ]
    for name, row in rows:
        text = make_plan(Corpus.of_text([{**row, "span": "owl"}], False), opened(name)).tokenized
        ids = text.tokens.ids[choose_tokens(("span",), text).between(0, 1)[0]]
        assert "".join(tokenizer.convert_ids_to_tokens(ids.tolist())).lstrip("Ġ") == "owl"


@pytest.mark.parametrize("split", [str.split, split_moses, split_nltk])
def test_words_are_found_in_their_text(split):
    texts = ['She said: "I can\'t,  a\x01b... a." (a)', "", "``a'' a"]
    found = with_word_offsets(tokenize_words(texts, False, split), texts)
    owners = np.repeat(texts, found.tokens.lengths)
    spelt = [text[start:stop] for text, (start, stop) in zip(owners, found.characters, strict=True)]
    assert "".join(spelt) == "".join("".join(texts).split())
    words = [word for text in texts for word in split(text)]
    for word, spelling in zip(words, spelt, strict=True):
        assert spelling.replace("\x01", "") in (word.replace("\x01", ""), '"')


def test_word_encoders_pool_the_words_of_a_span():
    rows = [{"text": "Old owls, young mice.", "span": "wls, y", "span2": [16, 20]}]
    words = layerprobe.extract("random-vectors", ["owls , young", "mice"]).pool(0, "mean")
    np.testing.assert_allclose(layerprobe.extract("random-vectors", rows).pool(0), words, atol=1e-6)


def test_a_span_that_is_cut_off_names_its_row_before_any_work(tiny_bert, computed):
    rows = [{"text": "a b c d e f", "span": span} for span in ("a b", "c d e", "e f")]
    for long, row in (("head", 1), ("tail", 0)):
        with pytest.raises(LayerprobeError, match=rf"row {row}: a span is cut off .* max_length"):
            layerprobe.extract(f"{tiny_bert}@max_length=6@long={long}", rows, pooling="mean/span")
    assert not computed
    store = layerprobe.extract(f"{tiny_bert}@max_length=6", rows, layers=1)
    assert store.pool(1, "mean").shape == (3, 32)
    with pytest.raises(LayerprobeError, match="row 1: a span is cut off"):
        store.pool(1, "mean/span")
    store = layerprobe.extract(
        f"{tiny_bert}@max_length=6@long=windows", rows, layers=1, dtype="float32"
    )
    first, second = (states[1] for states in hidden_states(tiny_bert, ["a b c d", "e f"]))
    expected = np.mean([first[3], first[4], second[1]], 0)
    assert relative_error(store.pool(1, "mean/span")[1], expected) < 1e-4


def test_a_cut_is_seen_where_a_template_moves_a_turn(tiny_llama):
    """The system turn is rendered last, so the tail has text from before and after the cut."""
    answer = "one two three four five six seven eight"
    row = {"messages": chat("hi", answer, "so", system="be good"), "span": answer}
    whole = make_plan(Corpus.of_text([row], False), opened(str(tiny_llama))).tokenized
    limit = len(whole.turn) - int(np.argmax(whole.turn == 2)) - 4
    cut = make_plan(
        Corpus.of_text([row], False), opened(f"{tiny_llama}@long=tail@max_length={limit}")
    )
    assert {0, 2} <= set(cut.tokenized.turn)
    assert cut.tokenized.spans.cut.tolist() == [True] and whole.spans.cut.tolist() == [False]


def test_an_encoder_without_offsets_is_refused_or_pools_whole_texts(capsys):
    module, rows = torch.nn.Sequential(torch.nn.Embedding(256, 4)), [{"text": "ab c", "span": "b"}]
    options = {"tokenizer": lambda text: list(text.replace(" ", "").encode()), "layers": "0"}
    with pytest.raises(LayerprobeError, match="gives no character offsets"):
        layerprobe.extract(module, rows, pooling="mean/span", **options)
    store = layerprobe.extract(module, rows, keep="pooled", dtype="float32", **options)
    assert "pools whole texts, and ignores the spans" in capsys.readouterr().err
    np.testing.assert_allclose(store.pool("0")[0], module[0].weight[97:100].mean(0).detach(), 1e-5)


def test_rows_give_vectors_without_a_task_and_workers_get_the_same_plan(tiny_llama):
    settings = Settings(dtype="float32")
    extractor = Extractor(opened(str(tiny_llama)), settings)
    rows = [{"messages": chat("a b", "c d"), "span": "b\nc"}]
    corpus = Corpus.of_text(rows, False)
    (variant,) = parse_variants(1, "last/user/span", extractor.layer_spec, settings.pooling_options)
    assert variant.pooling.label == "last/span/user"
    ids = AutoTokenizer.from_pretrained(tiny_llama)("[INST] a b", return_tensors="pt").input_ids
    states = AutoModel.from_pretrained(tiny_llama)(ids, output_hidden_states=True).hidden_states
    found = layerprobe.extract(tiny_llama, rows, layers=1, dtype="float32").pool(
        1, "last/user/span"
    )
    assert relative_error(found, states[1][:, -1].detach().numpy()) < 1e-4
    plans = make_plan(corpus, extractor.encoder), read_plan(extractor.part(corpus), None, False)
    made, read = (choose_tokens(("span", "user"), plan.tokenized).between(0, 1) for plan in plans)
    assert made[0].tolist() == read[0].tolist() == [ids.shape[1] - 1]


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_elmos_span_is_the_mean_of_its_words(tiny_elmo, keep):
    text, options = "Old owls, young mice.", {"weights": tiny_elmo, "dtype": "float32"}
    words = layerprobe.extract("elmo", [text], layers=1, **options).sentence(0, 1)
    expected = words.values[np.isin(words.tokens, ["young", "mice"])].mean(0)
    rows = [{"text": text, "span": "young mice"}]
    store = layerprobe.extract("elmo", rows, layers=1, keep=keep, **options)
    assert relative_error(store.pool(1, "mean/span")[0], expected) < 1e-4


def test_damaged_spans_are_extracted_again(tiny_bert, sentences, small_shards):
    options = {"layers": 1, "pooling": "max/span", "keep": "pooled"}
    store = layerprobe.extract(tiny_bert, span_rows(sentences[:30]), **options)
    expected = store.pool(1, "max/span")
    for pattern in ("pooled/1/max.span/c/*/0", "spans/rows/c/0/0"):
        max(store.path.glob(f"parts/*/{pattern}")).unlink()
    assert len(store.verify()) == 2
    store = layerprobe.extract(tiny_bert, span_rows(sentences[:30]), **options)
    np.testing.assert_array_equal(store.pool(1, "max/span"), expected)
