"""Real and tiny Hugging Face models against transformers itself, one sentence at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel, AutoTokenizer, ByT5Tokenizer

import layerprobe
from layerprobe.encoders.base import Batch
from layerprobe.encoders.huggingface.token_arrays import words_at
from layerprobe.extraction.settings import Settings
from tests.support.models import KINDS, TINY, save_transformer
from tests.support.plain_transformer import hidden_states, relative_error

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
TEXT = [
    "Hi",
    "Wow !",  # '!' is id 0 in GPT-2, which is also what we pad with
    "a b c d",
    "either/or",
    "The committee , having met twice , could not agree on a date .",
    "naïve café 東京 🙂 [SEP] <pad>",
    "either/or",
]
UNUSUAL = {
    "albert": {**TINY, "embedding_size": 16},  # one block, called again and again
    "deberta-v2": {**TINY, "conv_kernel_size": 3},  # a convolution between blocks
    "convbert": {**TINY, "embedding_size": 32},  # its convolutions see the padding
    "opt": {**TINY, "ffn_dim": 64, "word_embed_proj_dim": 16},  # the last layer is narrower
    "bart": {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1},
}


def assert_matches_transformers(name, text):
    store = layerprobe.extract(name, text, dtype="float32")
    for row, layers in enumerate(hidden_states(name, text)):
        for layer, expected in enumerate(layers):
            assert relative_error(store.sentence(row, layer).values, expected) < 1e-4, (row, layer)
    assert len(layers) == len(list(store.path.glob("parts/*/layers/*/c")))


@pytest.mark.parametrize(
    "name", [MINILM, BERT, "distilbert/distilbert-base-uncased", ROBERTA, GPT2, T5]
)
def test_real_models_match_unbatched_hidden_states(name):
    assert_matches_transformers(name, TEXT)


@pytest.mark.parametrize("kind", [*KINDS, *UNUSUAL])
def test_tiny_models_match_unbatched_hidden_states(kind, tmp_path, tokenizer, sentences):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **(KINDS | UNUSUAL)[kind])
    assert_matches_transformers(folder, TEXT + sentences[:20])


def test_the_plain_cpu_path_matches_too(tiny_bert, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr("layerprobe.encoders.huggingface.network.find_packing", lambda *_: None)
    assert_matches_transformers(tiny_bert, TEXT)


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2", "llama", "qwen3"])
def test_a_cpu_computes_nothing_on_padding(kind, tmp_path, tokenizer, sentences):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **KINDS[kind])
    encoder, rows = Settings(device="cpu").open_encoder(folder), []
    text, network = encoder.tokenize(sentences[:9], True), encoder.networks[0]
    network.taps["2"].module.register_forward_hook(lambda _, given, __: rows.append(given[0].shape))
    network.start([], text)(Batch(text.tokens.ids, text.tokens.lengths, slice(0, 9), ["2"]))
    assert rows == [(1, len(text.tokens.ids), 32)]


def test_a_window_that_is_longer_than_the_sample_still_applies(tmp_path, tokenizer):
    settings = {**TINY, "num_key_value_heads": 2, "sliding_window": 40}
    folder = save_transformer(tmp_path / "m", "mistral", tokenizer, **settings)
    assert_matches_transformers(folder, [*TEXT, "a b c " * 35])


def test_a_tokenizer_written_in_python_works(tmp_path):
    assert_matches_transformers(
        save_transformer(tmp_path / "m", "t5", ByT5Tokenizer(), **KINDS["t5"]), TEXT
    )


def test_a_checkpoint_of_the_encoder_alone_works(tmp_path, tokenizer):
    from transformers import T5EncoderModel

    whole = save_transformer(tmp_path / "whole", "t5", tokenizer, **KINDS["t5"])
    T5EncoderModel.from_pretrained(whole).save_pretrained("half")
    tokenizer.save_pretrained("half")
    found, expected = (
        layerprobe.extract(name, TEXT).pool("concat:all") for name in ("half", whole)
    )
    np.testing.assert_array_equal(found, expected)


def test_a_bfloat16_checkpoint_is_widened_without_loss(tiny_bert, tokenizer):
    AutoModel.from_pretrained(tiny_bert, dtype=torch.bfloat16).save_pretrained("narrow")
    tokenizer.save_pretrained("narrow")
    assert_matches_transformers("narrow", TEXT)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_stays_close(precision, tiny_bert):
    found = layerprobe.extract(tiny_bert, TEXT, precision=precision).pool("concat:all")
    assert 0 < relative_error(found, layerprobe.extract(tiny_bert, TEXT).pool("concat:all")) < 0.05


def test_a_tokenizer_that_pads_left_moves_nothing(tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "left", "gpt2", tokenizer, **KINDS["gpt2"])
    left = AutoTokenizer.from_pretrained(folder, padding_side="left")
    left(["a", "a b c"], padding=True)  # leaves padding switched on in the saved file
    left.save_pretrained(folder)
    text = ["a", "a b c", "ok"]
    store, states = layerprobe.extract(folder, text, dtype="float32"), hidden_states(folder, text)
    expected = [np.concatenate([s[2][0], s[2][-1], s[2].max(0)]) for s in states]
    np.testing.assert_allclose(store.pool(2, "cls+last+max"), expected, atol=1e-5)


def test_the_last_layer_is_named_before_and_after_the_final_norm():
    store = layerprobe.extract(GPT2, ["Owls hunt"], layers="12.prenorm,-1", dtype="float32")
    before, after = (store.sentence(0, layer).values for layer in ("12.prenorm", 12))
    norm = AutoModel.from_pretrained(GPT2).ln_f
    np.testing.assert_allclose(norm(torch.tensor(before)).detach(), after, atol=1e-4)
    assert relative_error(before, after) > 0.1


@pytest.mark.parametrize("text", [["hi", "", "bye"], [""]])
def test_an_empty_sentence_keeps_its_row(text, capsys):
    vectors = layerprobe.extract(GPT2, text, layers=1).pool(1, "mean+max+last")
    assert vectors.any(1).tolist() == [bool(line) for line in text]
    assert "1 row(s) are empty" in capsys.readouterr().err


def test_a_word_without_tokens_keeps_its_place(capsys):
    store = layerprobe.extract(MINILM, ["red \u200b fox", "a well-known fox"], layers=0)
    odd, hyphenated = store.sentence(0, 0), store.sentence(1, 0)
    assert odd.words == ["red", "\u200b", "fox"]
    assert odd.tokens == ["[CLS]", "red", "fox", "[SEP]"]
    assert odd.token_word.tolist() == [-1, 0, 2, -1]
    assert odd.special.tolist() == [True, False, False, True]
    assert "1 word(s) have no token" in capsys.readouterr().err
    assert hyphenated.token_word.tolist() == [-1, 0, 1, 1, 1, 2, -1]


def test_whole_texts_are_tokenised_so_spaces_count():
    sentence = layerprobe.extract(GPT2, ["fox saw fox"], layers=0, pretokenized=True).sentence(0, 0)
    assert sentence.tokens == ["fox", "Ġsaw", "Ġfox"]
    assert sentence.token_word.tolist() == [0, 1, 2]


@given(st.lists(st.text("ab \t\u3000é🙂", max_size=8), min_size=1, max_size=5))
def test_each_character_maps_to_its_word_or_the_next(texts):
    starts = np.array([i for text in texts for i in range(len(text) + 1)])
    expected = [
        len(text.split()) - len(text[i:].split()) if text[i:].split() else -1
        for text in texts
        for i in range(len(text) + 1)
    ]
    assert words_at(texts, starts, np.array([len(text) + 1 for text in texts])).tolist() == expected


def test_roberta_is_cut_at_512_even_if_its_tokenizer_has_no_limit(tmp_path, tokenizer, capsys):
    assert len(layerprobe.extract(ROBERTA, ["go " * 600], layers=1).sentence(0, 1).tokens) == 512
    sizes = {**TINY, "max_position_embeddings": 513}  # it pads with id 0, so one position is lost
    folder = save_transformer(tmp_path / "m", "roberta", tokenizer, **sizes)
    capsys.readouterr()
    store = layerprobe.extract(folder, ["a " * 600, "a " * 510, "a"])
    assert [len(store.sentence(row, 3).tokens) for row in range(3)] == [512, 512, 3]
    assert "1 row(s) were truncated" in capsys.readouterr().err


def test_max_length_keeps_the_closing_token(tiny_bert):
    store = layerprobe.extract(tiny_bert, ["a b c d e"], options={"max_length": 4})
    assert store.sentence(0, 0).tokens == ["[CLS]", "a", "b", "[SEP]"]


def test_t5_works_with_default_options():
    found = layerprobe.extract(T5, TEXT).pool("concat:all")
    expected = [np.concatenate([layer.mean(0) for layer in row]) for row in hidden_states(T5, TEXT)]
    assert relative_error(found, np.array(expected)) < 1e-3


def test_layers_are_listed_from_the_input_up(tmp_path, tokenizer, tiny_bert):
    llama = save_transformer(tmp_path / "llama", "llama", tokenizer, **TINY)
    below = ["0", "1.heads", "1.attn", "1.mlp", "1", "2.heads", "2.attn", "2.mlp", "2"]
    below += ["3.heads", "3.attn", "3.mlp"]
    assert list(Settings().open_encoder(llama).layer_spec.widths) == [*below, "3.prenorm", "3"]
    layer_spec = Settings().open_encoder(tiny_bert).layer_spec
    assert layer_spec.widths == dict.fromkeys([*below, "3"], 32)
    assert layer_spec.main_layers == list("0123")


def untrained(name, seed=0, **settings):
    options = {"random_init": True, "init_seed": seed}
    return layerprobe.extract(name, TEXT, options=options, dtype="float32", **settings)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5", "llama"])
def test_the_untrained_model_is_the_librarys_fresh_model_under_that_seed(kind, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **KINDS[kind])
    (folder / "model.safetensors").unlink()
    state = torch.get_rng_state()
    store = untrained(folder, 7)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(7)
    AutoModel.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    for row, layers in enumerate(hidden_states(folder, TEXT)):
        assert relative_error(store.sentence(row, 3).values, layers[3]) < 1e-4


def test_each_untrained_model_has_its_own_store_and_precision_only_rounds_it(tiny_bert):
    stores = [
        untrained(tiny_bert, 1),
        untrained(tiny_bert, 2),
        untrained(tiny_bert, 1, precision="bf16"),
    ]
    stores.append(layerprobe.extract(tiny_bert, TEXT, dtype="float32"))
    assert len({store.path for store in stores}) == 4
    first, second, rounded, trained = (store.pool(3) for store in stores)
    assert relative_error(rounded, first) < 0.05
    assert min(relative_error(second, first), relative_error(trained, first)) > 0.5
