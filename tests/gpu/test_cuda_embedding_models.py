"""Embedding models on a real GPU, against the CPU. Nothing here needs the network."""

import numpy as np
import pytest
import torch

import layerprobe
from tests.support.embedding_models import encode, save_sentence_model
from tests.support.models import KINDS, save_transformer
from tests.support.plain_transformer import hidden_states, relative_error

pytestmark = pytest.mark.gpu

MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def on_gpu(name, text, **settings):
    store = layerprobe.extract(name, text, dtype="float32", **settings)
    assert torch.cuda.get_device_name() in str(store)
    return store


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("bf16", 1e-1), ("fp16", 2e-2)])
def test_output_equals_encode(precision, bound, tmp_path, tiny_bert, sentences):
    prompt = {"prompts": {"query": "find : "}, "default_prompt_name": "query"}
    folder = save_sentence_model(tmp_path / "m", tiny_bert, MODES, False, **prompt)
    found = on_gpu(folder, sentences[:40], layers="output", precision=precision).pool("output")
    assert relative_error(found, encode(folder, sentences[:40])) < bound


def test_dense_modules_follow_the_model_to_the_gpu(tmp_path, tiny_bert, sentences):
    folder = save_sentence_model(tmp_path / "m", tiny_bert, deep=True)
    found = on_gpu(folder, sentences[:40], layers="output").pool("output")
    np.testing.assert_allclose(found, encode(folder, sentences[:40]), atol=1e-5)


def test_a_template_gives_the_filled_in_strings_values(tiny_bert, sentences):
    store = on_gpu(tiny_bert, sentences[:20], options={"template": "q : {text} !"})
    for row, layers in enumerate(hidden_states(tiny_bert, [f"q : {s} !" for s in sentences[:20]])):
        assert relative_error(store.sentence(row, 3).values, layers[3]) < 1e-4


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-4), ("bf16", 5e-2)])
@pytest.mark.parametrize("kind", KINDS)
def test_sub_layers_match_the_cpu(kind, precision, bound, tmp_path, tokenizer, sentences):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **KINDS[kind])
    text, layers = sentences[:20], "concat:1.attn+1.mlp+2.attn+2.mlp"
    found = on_gpu(folder, text, layers=layers, precision=precision).pool(layers)
    on_cpu = layerprobe.extract(folder, text, layers=layers, dtype="float32", device="cpu", out="c")
    assert relative_error(found, on_cpu.pool(layers)) < bound


def test_the_untrained_model_is_the_cpus_and_leaves_the_gpus_random_state(tiny_bert, sentences):
    name, text, state = f"{tiny_bert}@random_init=true", sentences[:20], torch.cuda.get_rng_state()
    found = on_gpu(name, text).pool("concat:all")
    assert torch.equal(torch.cuda.get_rng_state(), state)
    on_cpu = layerprobe.extract(name, text, dtype="float32", device="cpu", out="c")
    assert relative_error(found, on_cpu.pool("concat:all")) < 1e-4
