"""Checkpoints that must not be used, and what the user is told."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.request import EncoderRequest
from layerprobe.extraction.settings import Settings


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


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
        (lambda f: edit_config(f, **REMOTE), "--set trust_remote_code=true"),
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
        ("init_seed=3", "random_init=true"),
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
