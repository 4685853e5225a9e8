"""`N.attn` and `N.mlp` against hooks placed by name."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe.extraction.settings import Settings
from tests.support.models import KINDS, TINY, save_transformer
from tests.support.plain_transformer import relative_error

TEXT = ["Hi", "The committee , having met twice , could not agree .", "a b c d"]
BERT = "encoder.layer.{}.attention.output.dense", "encoder.layer.{}.output.dense"
LLAMA = "layers.{}.self_attn.o_proj", "layers.{}.mlp.down_proj"
ALBERT = "encoder.albert_layer_groups.0.albert_layers.0."
PLACES = {
    "bert": BERT,
    "roberta": BERT,
    "distilbert": ("transformer.layer.{}.attention.out_lin", "transformer.layer.{}.ffn.lin2"),
    "gpt2": ("h.{}.attn.c_proj", "h.{}.mlp.c_proj"),
    "t5": ("block.{}.layer.0.SelfAttention.o", "block.{}.layer.1.DenseReluDense.wo"),
    "llama": LLAMA,
    "qwen3": LLAMA,
    "modernbert": ("layers.{}.attn.Wo", "layers.{}.mlp.Wo"),
    "albert": (ALBERT + "attention.dense", ALBERT + "ffn_output"),
    "gpt_neox": ("layers.{}.attention.dense", "layers.{}.mlp.dense_4h_to_h"),  # side by side
    "opt": ("decoder.layers.{}.self_attn.out_proj", "decoder.layers.{}.fc2"),  # flattens the batch
    "gemma2": ("layers.{}.post_attention_layernorm", "layers.{}.post_feedforward_layernorm"),
}
SIZES = KINDS | {
    "distilbert": {"dim": 32, "hidden_dim": 64, "n_layers": 3, "n_heads": 4},
    "albert": {**TINY, "embedding_size": 16},
    "gpt_neox": TINY,
    "opt": {**TINY, "ffn_dim": 64},
    "gemma2": KINDS["qwen3"],
}


@torch.no_grad()
def assert_matches_hooks(name, patterns, depth):
    store = layerprobe.extract(name, TEXT, layers="*.attn,*.mlp", dtype="float32")
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    seen = {"attn": [], "mlp": []}
    for values, pattern in zip(seen.values(), patterns, strict=True):
        for module in {model.get_submodule(pattern.format(i)) for i in range(depth)}:
            module.register_forward_hook(lambda _, __, out, to=values: to.append(out.clone()))
    for row, text in enumerate(TEXT):
        model(tokenizer(text, return_tensors="pt")["input_ids"])
        for kind, values in seen.items():
            assert len(values) == depth * (row + 1)
            for layer, expected in enumerate(values[-depth:], 1):
                found = store.sentence(row, f"{layer}.{kind}").values
                assert relative_error(found, expected.flatten(0, -2).numpy()) < 1e-4


@pytest.mark.parametrize("kind", PLACES)
def test_tiny_models_match_hooks(kind, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **SIZES[kind])
    assert_matches_hooks(folder, PLACES[kind], 3)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("sentence-transformers/all-MiniLM-L6-v2", "bert"), ("google-t5/t5-small", "t5")],
)
def test_real_models_match_hooks(name, kind):
    assert_matches_hooks(name, PLACES[kind], 6)


def test_in_a_pre_norm_model_they_add_up_to_the_next_layer():
    layers = "5,6.attn,6.mlp,6"
    store = layerprobe.extract("openai-community/gpt2", TEXT, layers=layers, dtype="float32")
    *terms, total = (store.sentence(1, layer).values for layer in layers.split(","))
    assert relative_error(np.sum(terms, 0), total) < 1e-6


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", ["bert", "t5", "llama"])
def test_they_are_found_in_half_precision(kind, precision, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **KINDS[kind])
    found, expected = (
        layerprobe.extract(folder, TEXT, layers="1.attn,1.mlp", precision=dtype).pool("concat:1.*")
        for dtype in (precision, "fp32")
    )
    assert 0 < relative_error(found, expected) < 0.05


@pytest.mark.parametrize(
    ("kind", "extra"), [("granite", {"residual_multiplier": 0.3}), ("fnet", {})]
)
def test_a_block_that_is_no_plain_sum_or_has_no_attention_lacks_them(
    kind, extra, tmp_path, tokenizer
):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **TINY, **extra)
    widths = Settings().open_encoder(folder).layer_spec.widths
    assert set(widths) - {"3.prenorm", "1.heads", "2.heads", "3.heads"} == set("0123")
