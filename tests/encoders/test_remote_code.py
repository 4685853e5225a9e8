"""Models with code of their own, against the same model as its constructor builds it."""

import importlib.util
import json
import sys
import uuid

import pytest
import torch
from safetensors.torch import save_file

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.settings import Settings
from tests.support.plain_transformer import relative_error

CODE = """
import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput


class Config(PreTrainedConfig):
    model_type = "{kind}"


class Block(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        slopes = 2.0 ** -torch.arange(8.0)
        {setup}

    def forward(self, states):
        return states + torch.tanh(super().forward(states)) * self.slopes


class Model(PreTrainedModel):
    config_class = Config
    _keys_to_ignore_on_load_missing = ["slopes"]

    def __init__(self, config):
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, 8)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.post_init()

    def _init_weights(self, module):
        if isinstance(module, (nn.Linear, nn.Embedding)):
            module.weight.data.normal_()

    def forward(self, input_ids, **options):
        states = [self.embedding(input_ids)]
        for block in self.blocks:
            states.append(block(states[-1]))
        return BaseModelOutput(last_hidden_state=states[-1], hidden_states=tuple(states))
"""
BUFFER = 'self.register_buffer("slopes", {}, persistent=False)'
TEXT = ["a b c", "d"]


@pytest.fixture
def save(tmp_path, tokenizer, monkeypatch):
    """Writes a model whose blocks get their slopes from one line. Gives its folder and itself."""
    modules = str(tmp_path / "modules")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)
    monkeypatch.syspath_prepend(modules)
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        monkeypatch.delitem(sys.modules, name)

    def write(setup, keep_slopes=False):
        kind = f"ours_{uuid.uuid4().hex}"  # transformers remembers each type that it has loaded
        folder = tmp_path / kind
        tokenizer.save_pretrained(folder)
        (folder / "ours.py").write_text(CODE.format(kind=kind, setup=setup))
        auto_map = {"AutoConfig": "ours.Config", "AutoModel": "ours.Model"}
        config = {"model_type": kind, "vocab_size": len(tokenizer), "auto_map": auto_map}
        (folder / "config.json").write_text(json.dumps(config))
        spec = importlib.util.spec_from_file_location(kind, folder / "ours.py")
        monkeypatch.setitem(sys.modules, kind, code := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(code)
        torch.manual_seed(3)
        model = code.Model(code.Config(vocab_size=len(tokenizer)))
        weights = model.state_dict() if keep_slopes else dict(model.named_parameters())
        save_file(weights, folder / "model.safetensors")
        return f"{folder}@trust_remote_code=true", model.requires_grad_(False)

    return write


def assert_same(name, model, tokenizer, tolerance=1e-5, **settings):
    store = layerprobe.extract(name, TEXT, dtype="float32", **settings)
    for row, text in enumerate(TEXT):
        expected = model(tokenizer(text, return_tensors="pt")["input_ids"])[0][0].numpy()
        assert relative_error(store.sentence(row, 2).values, expected) < tolerance


@pytest.mark.parametrize(
    "setup",
    [
        BUFFER.format("slopes"),
        BUFFER.format("torch.arange(8)"),
        BUFFER.format("slopes > 0.1"),
        "self.slopes = slopes",
        'self.register_buffer("slopes", slopes)',  # the model allows a checkpoint to lack it
    ],
)
def test_constants_that_the_checkpoint_lacks_are_restored(setup, save, tokenizer):
    assert_same(*save(setup), tokenizer)


def test_a_buffer_that_the_checkpoint_holds_is_kept(save, tokenizer):
    assert_same(*save('self.register_buffer("slopes", torch.rand(8))', True), tokenizer)


def test_constants_are_restored_in_half_precision_and_in_the_untrained_model(save, tokenizer):
    name, model = save(BUFFER.format("slopes"))
    assert_same(name, model, tokenizer, 0.05, precision="bf16")
    assert_same(f"{name}@random_init=true@init_seed=3", model, tokenizer)


@pytest.mark.parametrize(
    ("value", "reason"),
    [("torch.rand(8)", "drawn at random"), ("self.weight.detach().sum(0)", "on the weights")],
)
def test_a_buffer_that_cannot_be_restored_is_refused(value, reason, save):
    name, _ = save(BUFFER.format(value))
    with pytest.raises(LayerprobeError, match=rf"blocks.0.slopes .* uninitialised.*{reason}"):
        layerprobe.extract(name, TEXT)


def test_only_a_model_that_runs_its_own_code_has_a_new_key(save, tiny_bert):
    name, _ = save(BUFFER.format("slopes"))
    assert "corrections" in Settings().open_encoder(name).identity
    plain = Settings().open_encoder(f"{tiny_bert}@trust_remote_code=true")
    assert "corrections" not in plain.identity
