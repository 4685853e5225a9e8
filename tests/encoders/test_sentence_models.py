"""Sentence-transformers models against `SentenceTransformer.encode`."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.settings import Settings
from tests.support.embedding_models import CHAT, encode, save_sentence_model
from tests.support.models import KINDS, TINY, save_transformer

TEXT = ["Hi", "The Committee , having MET twice , could not agree .", " a {b} ", "go " * 300]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPT = {"prompts": {"query": "find {text} : "}, "default_prompt_name": "query"}


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("deep")
    return save_sentence_model(folder, tiny_bert, ("lasttoken", "mean"), deep=True, **PROMPT)


@pytest.fixture
def folder(deep_model, tmp_path):
    return shutil.copytree(deep_model, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_module(folder, index, **changes):
    modules = json.loads((folder / "modules.json").read_text())
    modules[index] |= changes
    (folder / "modules.json").write_text(json.dumps(modules))


def output(name, text=TEXT, **settings):
    return layerprobe.extract(name, text, layers="output", **settings).pool("output")


def assert_equals_encode(name, text=TEXT):
    np.testing.assert_allclose(output(name, text), encode(name, text), atol=1e-5, rtol=0)


def test_minilm_equals_encode_and_says_its_settings_once(capsys):
    assert_equals_encode("sentence-transformers/all-MiniLM-L6-v2", [*TEXT, ""])
    assert capsys.readouterr().err.count("pooling mean, prompt none, max_length 256.") == 1


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode(include_prompt, tmp_path, tiny_bert):
    assert_equals_encode(
        save_sentence_model(tmp_path / "m", tiny_bert, MODES[::-1], include_prompt, **PROMPT)
    )


@pytest.mark.parametrize(
    ("mode", "ours"), [("cls", "first"), ("weightedmean", "weighted-mean"), ("lasttoken", "last")]
)
def test_its_pooling_is_the_default(mode, ours, tmp_path, tiny_bert):
    folder = save_sentence_model(tmp_path / "m", tiny_bert, mode)
    assert Settings().open_encoder(folder).layer_spec.pooling == ours
    found = layerprobe.extract(folder, TEXT, dtype="float32").pool(3)
    np.testing.assert_allclose(found, encode(folder, TEXT), atol=1e-5)


def test_dense_norms_and_truncation_need_no_library(folder, monkeypatch):
    edit(folder / "config_sentence_transformers.json", truncate_dim=12)
    expected = encode(folder, TEXT)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    np.testing.assert_allclose(output(folder), expected, atol=1e-5)
    np.testing.assert_allclose(output(folder, precision="bf16"), expected, atol=0.05)


@pytest.mark.parametrize(("template", "prompt"), [("", ""), ("other : {text}", "other : ")])
def test_a_template_replaces_the_default_prompt(template, prompt, folder):
    edit(folder / "1_Pooling/config.json", include_prompt=False)
    found = output(f"{folder}@template={template}")
    np.testing.assert_allclose(found, encode(folder, TEXT, prompt=prompt), atol=1e-5)


@pytest.mark.parametrize("kind", ["qwen3", "t5"])
def test_a_model_that_encodes_through_its_chat_template(kind, tmp_path, tiny_bert):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert, sep_token="[SEP]", model_max_length=64)
    tokenizer.add_special_tokens({"cls_token": "[CLS]"})
    tokenizer.chat_template = CHAT
    plain = save_transformer(tmp_path / "plain", kind, tokenizer, **KINDS[kind])
    assert_equals_encode(save_sentence_model(tmp_path / "m", plain, "mean", **PROMPT))


def test_the_old_format_with_a_transformer_in_a_sub_folder(folder, tiny_bert, capsys):
    cased = AutoTokenizer.from_pretrained(tiny_bert)
    cased.backend_tokenizer.normalizer = None
    for path in [path for path in folder.iterdir() if path.is_file()]:
        if path.name != "modules.json":
            path.unlink()
    inner = save_transformer(folder / "0_Transformer", "bert", cased, **TINY)
    (inner / "sentence_distilbert_config.json").write_text(
        '{"max_seq_length": 20, "do_lower_case": true}'
    )
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling/config.json").write_text(
        json.dumps({"word_embedding_dimension": 32, "pooling_mode_max_tokens": False, **flags})
    )
    edit_module(folder, 0, path=inner.name, type="sentence_transformers.models.Transformer")
    edit_module(folder, 1, type="sentence_transformers.models.Pooling")
    dense = folder / "2_Dense/model.safetensors"
    torch.save(load_file(dense), dense.with_name("pytorch_model.bin"))
    dense.unlink()
    assert_equals_encode(folder)
    assert "pooling first+mean, prompt none, max_length 20, lower-cased" in capsys.readouterr().err
    store = layerprobe.extract(f"{folder}@max_length=40", ["THE", "a " * 99])
    assert store.sentence(0, 0).tokens == ["[CLS]", "the", "[SEP]"]
    assert len(store.sentence(1, 0).tokens) == 40


def test_the_key_covers_sub_folders_that_matter_and_no_others(folder):
    def identity():
        return Settings().open_encoder(folder).identity

    before = identity()
    (folder / "eval").mkdir()
    (folder / "eval/scores.json").write_text("{}")
    assert identity() == before
    shutil.copy(folder / "5_Dense/model.safetensors", folder / "2_Dense")
    assert identity() != before


def test_the_untrained_model_draws_its_dense_modules_too(folder):
    for path in folder.rglob("*.safetensors"):
        path.unlink()
    first, again = (output(f"{folder}@random_init=true", cache=cache) for cache in "ab")
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(np.linalg.norm(first, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda f: edit_module(f, 3, type="theirs.Dropout"), "module 3, theirs.Dropout"),
        (lambda f: edit_module(f, 0, type="theirs.Transformer"), "module 0, theirs.Transformer"),
        (lambda f: edit(f / "1_Pooling/config.json", pooling_mode="odd"), "pooling mode odd"),
        (lambda f: edit(f / "2_Dense/config.json", activation_function="a.B"), "activation a.B"),
        (lambda f: edit(f / "2_Dense/config.json", module_input_name="x"), "Dense module on x"),
        (lambda f: edit(f / "sentence_bert_config.json", config_args={"a": 1}), "config_args"),
        (lambda f: edit(f / "config_sentence_transformers.json", model_type="Sparse"), "a Sparse"),
    ],
)
def test_what_cannot_be_reproduced_leaves_no_output_layer(change, reason, folder, capsys):
    change(folder)
    widths = Settings().open_encoder(folder).layer_spec.widths
    assert "output" not in widths and "3" in widths
    message = capsys.readouterr().err
    assert "no layer 'output'" in message and reason in message


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "modules.json").write_text("[{"), "modules.json is truncated"),
        (lambda f: (f / "modules.json").write_text("[1]"), "malformed"),
        (lambda f: edit_module(f, 1, path="../other"), "outside the model"),
        (lambda f: shutil.rmtree(f / "1_Pooling"), "1_Pooling.config.json does not exist"),
        (lambda f: (f / "2_Dense/model.safetensors").unlink(), "2_Dense.model.safetensors does"),
        (lambda f: (f / "2_Dense/model.safetensors").write_text("x"), "truncated or damaged"),
        (lambda f: edit(f / "2_Dense/config.json", out_features=5), "does not match its config"),
        (lambda f: edit(f / "1_Pooling/config.json", pooling_mode="max"), "do not fit together"),
        (lambda f: edit_module(f, 0, path="0_Static", type="x.Static"), "not a transformer"),
    ],
)
def test_a_damaged_model_is_refused(damage, message, folder):
    damage(folder)
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(folder, ["a"])
