"""Checkpoints that must not be used, and what the user is told."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForPreTraining,
    AutoModelForSeq2SeqLM,
)

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.huggingface import loading
from layerprobe.encoders.request import EncoderRequest
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from tests.support.models import KINDS, TINY, save_transformer, word_piece_tokenizer
from tests.support.plain_transformer import hidden_states, relative_error


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


@pytest.fixture
def reads_cls(folder):
    """Its tokeniser, like BERT's own, takes '[CLS]' in a text for that token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"cls_token": "[CLS]"})
    tokenizer.save_pretrained(folder)
    return folder


def drop_weights(folder, prefix):
    weights = load_file(folder / "model.safetensors")
    kept = {name: values for name, values in weights.items() if not name.startswith(prefix)}
    save_file(kept, folder / "model.safetensors")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def truncated_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    truncate(folder / "pytorch_model.bin")


REMOTE = {"model_type": "ours", "auto_map": {"AutoConfig": "ours.C", "AutoModel": "ours.M"}}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: drop_weights(f, "encoder.layer.2.output"), "lacks 4 .* encoder.layer.2.output"),
        (lambda f: drop_weights(f, "embeddings.LayerNorm"), "lacks 2 .* embeddings.LayerNorm"),
        (lambda f: edit_config(f, num_hidden_layers=4), "lacks 16 of the encoder's weights"),
        (lambda f: edit_config(f, intermediate_size=48), r"has shape \(64,\).* \(48,\)"),
        (lambda f: truncate(f / "model.safetensors"), "model.safetensors is truncated"),
        (lambda f: truncate(f / "tokenizer.json"), "tokenizer.json is truncated"),
        (truncated_pickle, "pytorch_model.bin is truncated"),
        (lambda f: (f / "model.safetensors").unlink(), "model.safetensors"),
        (lambda f: (f / "config.json").unlink(), "config.json does not exist"),
        (lambda f: [path.unlink() for path in f.glob("tokenizer*")], "no tokeniser vocabulary"),
        (lambda f: edit_config(f, **REMOTE), '"trust_remote_code": True'),
    ],
)
def test_a_bad_checkpoint_is_refused_before_any_work(damage, message, folder, tmp_path):
    damage(folder)
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(folder, ["a"], layers=0)
    assert not (tmp_path / "cache").exists()


def test_a_missing_pooler_is_harmless(folder, tiny_bert):
    drop_weights(folder, "pooler")
    assert (
        layerprobe.extract(folder, ["a"]).pool(3) == layerprobe.extract(tiny_bert, ["a"]).pool(3)
    ).all()


def test_a_token_that_the_model_lacks_is_named(folder, tokenizer):
    larger = type(tokenizer).from_pretrained(folder)
    larger.add_tokens(["zzzz"])
    larger.save_pretrained(folder)
    with pytest.raises(LayerprobeError, match=r"'zzzz'.*no embedding"):
        layerprobe.extract(folder, ["a zzzz"])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((403, {"X-Error-Code": "GatedRepo"}), "is gated. Request access .* HF_TOKEN"),
        ((401, {"X-Error-Code": "RepoNotFound"}), "Unknown encoder .* private"),
        ((404, {"X-Error-Code": "RevisionNotFound"}), "no revision 'main'"),
        ((404, {"X-Error-Code": "EntryNotFound"}), "config.json"),
        ((403, {}), "check the connection"),
    ],
)
def test_the_hubs_refusals_are_explained(reply, message, hub):
    hub.files["/some/model/resolve/main/config.json"] = reply
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract("some/model", ["a"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("max_len=5", "Did you mean 'max_length'"),
        ("max_length=many", "number of tokens"),
        ("max_length=2", "from 3 to 128"),
        ("max_length=129", "from 3 to 128"),
        ("trust_remote_code=perhaps", "true, false"),
        ("revision=v2", "no revisions"),
        ("template=query: ", "must hold {text} exactly once"),
        ("template={text} {text}", "must hold {text} exactly once"),
        ("template=chat", "has no chat template"),
        ("template=a b {text}@max_length=4", "from 5 to 128"),
        pytest.param("template=" + "a " * 126 + "{text}", "none for the text", id="long-template"),
        ("base=gpt2", "takes no base="),
        ("init_seed=3", '"random_init": True'),
    ],
)
def test_bad_options_are_refused(option, message, tiny_bert):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(f"{tiny_bert}@{option}", ["a"])


def test_options_in_the_name_win_and_only_changed_ones_are_in_the_label():
    request = EncoderRequest.parse("me@home/m@b=2,3@c=x", options={"a": True, "b": 1})
    assert (request.name, request.options) == ("me@home/m", {"a": "true", "b": "2,3", "c": "x"})
    assert request.label({"a": "false", "b": "", "c": "x"}, "") == "me@home/m@a=true@b=2,3"


def test_a_folder_is_not_taken_for_its_namesake_on_the_hub(folder):
    folder.rename("gpt2")
    assert Settings().open_encoder("gpt2").label == "./gpt2"


def test_blocks_that_the_config_leaves_out_get_a_notice(folder, capsys):
    edit_config(folder, num_hidden_layers=2)
    layerprobe.extract(folder, ["a"])
    assert "more blocks than config.json uses, such as encoder.layer.2" in capsys.readouterr().err


def add_weights(folder, weights):
    save_file(load_file(folder / "model.safetensors") | weights, folder / "model.safetensors")


def save_with_head(kind, tokenizer):
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **KINDS[kind])
    heads = {"bert": AutoModelForPreTraining, "t5": AutoModelForSeq2SeqLM}
    heads.get(kind, AutoModelForCausalLM).from_config(config).save_pretrained(kind)
    tokenizer.save_pretrained(kind)
    return Path(kind)


def quantise(folder):
    """Store the blocks' matrices in FP8, each with its scale."""
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[f"{name}_scale"] = scale = weights[name].abs().max() / 448
        weights[name] = (weights[name] / scale).to(torch.float8_e4m3fn)
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quantization_config": {"quant_method": "modelopt"}}, "quant_method 'modelopt'"),
        ({}, "If it is quantised"),
    ],
)
def test_scales_that_would_be_lost_are_refused(config, message, tokenizer):
    quantise(folder := save_with_head("llama", tokenizer))
    edit_config(folder, **config)
    with pytest.raises(LayerprobeError, match=rf"21 weight.*weight_scale.*{message}"):
        layerprobe.extract(folder, ["a"])


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("llama", "model.layers.1.self_attn.q_proj.bias"),
        ("llama", "model.layers.1.self_attn.q_norm.weight"),
        ("llama", "model.layers.0.mlp.up_proj.lora_A.weight"),
        ("llama", "model.embed_tokens.weight_scale"),
        ("llama", "model.norm.bias"),
        ("bert", "bert.encoder.layer.0.attention.self.distance_embedding.weight"),
        ("bert", "bert.embeddings.task_type_embeddings.weight"),
        ("t5", "encoder.block.0.layer.1.DenseReluDense.wi.bias"),
        ("t5", "shared.weight_scale"),
    ],
)
def test_an_unused_weight_within_the_encoder_is_refused(kind, key, tokenizer):
    add_weights(folder := save_with_head(kind, tokenizer), {key: torch.ones(32)})
    with pytest.raises(LayerprobeError, match=f"{key.partition('.')[2]}.*would be wrong"):
        layerprobe.extract(folder, ["a"])


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("gpt2", ["transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias"]),
        ("bert", ["bert.embeddings.position_ids", "bert.embeddings.token_type_ids"]),
        ("bert", ["bert.embeddings.word_embeddings._weight", "classifier.weight"]),
        ("llama", [f"model.layers.0.self_attn.rotary_emb.{x}" for x in ("inv_freq", "cos_cached")]),
        ("llama", ["model.layers.0.self_attn.k_scale", "model.layers.0.self_attn.o_proj.bias"]),
        ("t5", ["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"]),
    ],
)
def test_unused_weights_that_change_nothing_load_in_silence(kind, keys, tokenizer, capsys):
    folder = save_with_head(kind, tokenizer)
    expected = hidden_states(folder, ["a b"])[0][3]
    add_weights(folder, {key: torch.full([32], float("o_proj" not in key)) for key in keys})
    capsys.readouterr()
    store = layerprobe.extract(folder, ["a b"], dtype="float32")
    assert relative_error(store.sentence(0, 3).values, expected) < 1e-4
    assert "weight(s)" not in capsys.readouterr().err


def test_an_unused_module_that_may_be_a_head_gets_a_warning(tokenizer, capsys):
    add_weights(folder := save_with_head("llama", tokenizer), {"model.extra.weight": torch.ones(2)})
    layerprobe.extract(folder, ["a"])
    assert "LlamaModel does not use, such as model.extra.weight" in capsys.readouterr().err


def as_first_release_wrote_it(store):
    """It kept no warnings, and did not count doubled start tokens."""
    for path in [store / "zarr.json", *store.glob("parts/*/zarr.json")]:
        group = json.loads(path.read_text())
        for name in ("warnings", "doubled_start_rows"):
            group["attributes"].pop(name, None)
        path.write_text(json.dumps(group))


def test_an_old_store_of_weights_that_are_now_refused_is_not_used(tokenizer, monkeypatch):
    quantise(folder := save_with_head("llama", tokenizer))
    with monkeypatch.context() as lenient:
        lenient.setattr(loading, "check_unused", lambda *_: None)
        as_first_release_wrote_it(layerprobe.extract(folder, ["a"]).path)
    with pytest.raises(LayerprobeError, match="would be wrong"):
        layerprobe.extract(folder, ["a"])


def saved_warnings(name, text, monkeypatch):
    """Those of a later run, which must not load the model."""
    with monkeypatch.context() as patch:
        patch.delattr(loading, "load_model")
        extractor = Extractor(Settings().open_encoder(name), Settings())
        return extractor.model_warnings() + extractor.text_warnings(Corpus.of_text(text, False))


def test_an_old_store_is_checked_once_and_gains_its_warnings(reads_cls, monkeypatch, computed):
    folder = reads_cls
    edit_config(folder, num_hidden_layers=2)
    text = ["[CLS] a", "b"]
    as_first_release_wrote_it(layerprobe.extract(folder, text).path)
    computed.clear()
    layerprobe.extract(folder, text)
    blocks, doubled = saved_warnings(folder, text, monkeypatch)
    assert "more blocks" in blocks and "1 row(s) have the start token" in doubled
    assert not computed


def test_warnings_outlast_the_run_that_loaded_the_model(folder, monkeypatch, capsys, cli):
    edit_config(folder, num_hidden_layers=2)
    text = ["", "a " * 200, "red \u200b fox"]
    assert saved_warnings(folder, text, monkeypatch) == []
    for _ in range(2):
        store = layerprobe.extract(folder, text)
        said, warnings = capsys.readouterr().err, saved_warnings(folder, text, monkeypatch)
        assert [said.count(warning) for warning in warnings] == [1] * 5
    parts = ["more blocks", "are empty", "were truncated", "have no token", "lost to truncation"]
    assert all(
        part in warning_text and warning_text[-1] == "."
        for part, warning_text in zip(parts, warnings, strict=True)
    )
    assert warnings[0] in cli("info", store.path)[1]


@pytest.mark.parametrize(("unknown", "is_low"), [(1, False), (3, True)])
def test_vocabulary_coverage_is_a_warning_only_if_it_is_low(unknown, is_low, monkeypatch):
    Path("vectors.txt").write_text("a 1 2 3\nb 4 5 6\n")
    name, text = "glove@weights=vectors.txt", ["a " * (20 - unknown) + "zz " * unknown]
    layerprobe.extract(name, text)
    warnings = saved_warnings(name, text, monkeypatch)
    assert bool(warnings) == is_low
    assert any("85.00% of the words" in warning_text for warning_text in warnings) == is_low


def test_the_warning_about_mistrals_tokeniser_is_passed_on(tmp_path, monkeypatch, capsys):
    large = word_piece_tokenizer(f"w{number}" for number in range(100_001))  # as it must be
    sizes = {**TINY, "hidden_size": 8, "num_key_value_heads": 4}
    folder = save_transformer(tmp_path / "m", "mistral", large, **sizes)
    edit_config(folder, transformers_version="4.50.0")
    layerprobe.extract(folder, ["a"])
    (warning,) = saved_warnings(folder, ["a"], monkeypatch)
    assert "incorrect regex pattern" in warning and warning in capsys.readouterr().err
    settings = folder / "tokenizer_config.json"  # as the warning advises
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"fix_mistral_regex": True}))
    assert Settings().open_encoder(folder).load_warnings() == []


def test_a_warning_that_transformers_gives_once_reaches_every_load(folder):
    edit_config(folder, bos_token_id=10**6)
    verbosity = transformers.logging.get_verbosity()
    for _ in range(2):
        (warning,) = Settings().open_encoder(folder).load_warnings()
        assert "transformers warned" in warning and "bos_token_id" in warning
    assert transformers.logging.get_verbosity() == verbosity


@pytest.mark.parametrize(
    ("template", "text", "rows"),
    [
        ("", ["[CLS] a", "[CLS] a", "[CLS]", "a [CLS]", "a a", ""], 3),
        ("[CLS] {text}", ["a", "b c"], 2),
        ("q : {text}", ["[CLS] a", "a"], 1),
        ("# # {text}", ["# a", ""], 0),
    ],
)
def test_a_doubled_start_token_gets_a_warning(template, text, rows, reads_cls, capsys):
    layerprobe.extract(reads_cls, text, options={"template": template})
    counts = re.findall(r"(\d+) row\(s\) have the start token", capsys.readouterr().err)
    assert counts == ([str(rows)] if rows else [])


def test_a_repeated_word_is_no_start_token(tmp_path, sentences, capsys):
    bare = word_piece_tokenizer(sentences, special=False)
    folder = save_transformer(tmp_path / "m", "llama", bare, **TINY)
    layerprobe.extract(folder, ["a a a", "東 京 a"])
    layerprobe.extract(folder, ["a"], options={"template": "# # {text}"})
    assert "start token" not in capsys.readouterr().err
