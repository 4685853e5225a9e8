"""Extraction on a real GPU, against plain code on the CPU. Nothing here needs the network."""

import gc
import warnings

import numpy as np
import pytest
import torch

import layerprobe
from layerprobe.extraction import batching
from layerprobe.extraction.compute import BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.pooler import Pooler
from layerprobe.store.part import ArrayName
from tests.support.models import (
    KINDS,
    generated_sentences,
    save_elmo,
    save_overflowing_gpt2,
    save_transformer,
)
from tests.support.plain_elmo import PlainElmo
from tests.support.plain_transformer import hidden_states, relative_error

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def bert_base(tmp_path_factory, tokenizer):
    return save_transformer(tmp_path_factory.mktemp("bert-base"), "bert", tokenizer)


@pytest.fixture
def memory_cap():
    def cap(size):
        gc.collect()
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)

    yield cap
    torch.cuda.set_per_process_memory_fraction(1.0)


def worst_error(store, expected):
    return max(
        relative_error(store.sentence(row, layer).values, values)
        for row, layers in enumerate(expected)
        for layer, values in enumerate(layers)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_layer_matches_the_cpu(kind, tmp_path, tokenizer, sentences):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **KINDS[kind])
    store = layerprobe.extract(folder, sentences[:60], dtype="float32")
    assert torch.cuda.get_device_name() in str(store)
    assert worst_error(store, hidden_states(folder, sentences[:60])) < 1e-4


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-4), ("bf16", 5e-2), ("fp16", 5e-3)])
def test_bert_base_in_each_precision(precision, bound, bert_base, sentences):
    store = layerprobe.extract(bert_base, sentences[:20], precision=precision, dtype="float32")
    assert worst_error(store, hidden_states(bert_base, sentences[:20])) < bound


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-4), ("bf16", 5e-2), ("fp16", 5e-3)])
def test_elmo_in_each_precision(precision, bound, tmp_path, sentences):
    folder, text = save_elmo(tmp_path / "elmo", 1024, 128, 1), sentences[:30]
    settings = {"weights": folder, "precision": precision, "dtype": "float32"}
    store = layerprobe.extract("elmo@state=zero", text, pretokenized=True, **settings)
    expected = PlainElmo(folder)([sentence.split() for sentence in text])
    assert worst_error(store, [each.numpy() for each in expected]) < bound


def test_a_callers_tf32_does_not_reach_the_store(bert_base, sentences):
    torch.set_float32_matmul_precision("high")
    try:
        store = layerprobe.extract(bert_base, sentences[:20], dtype="float32")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert worst_error(store, hidden_states(bert_base, sentences[:20])) < 1e-4


@pytest.mark.parametrize("state", ["warm", "carry"])
def test_elmo_states_match_the_cpu(state, tiny_elmo, sentences):
    settings = {"weights": tiny_elmo, "dtype": "float32", "pretokenized": True}
    text = ["", *sentences[:40]]
    cpu, gpu = (
        layerprobe.extract(f"elmo@state={state}", text, device=name, out=name, **settings)
        for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.pool("concat:all"), cpu.pool("concat:all"), atol=1e-5)


@pytest.mark.parametrize("special", ["keep", "drop"])
def test_pooling_on_the_gpu_equals_pooling_stored_tokens(special, tiny_bert, sentences):
    pooling, text = "mean+max+min+first+last", ["", *sentences]
    tokens, pooled = (
        layerprobe.extract(
            tiny_bert, text, keep=keep, pooling=pooling, special_tokens=special, out=keep
        ).pool("concat:all", pooling, special_tokens=special)
        for keep in ("tokens", "pooled")
    )
    np.testing.assert_allclose(pooled, tokens, atol=1e-6)


def test_many_batches_in_flight_keep_their_values(bert_base, monkeypatch):
    """Reusing a buffer before its copy has ended would show as rows that differ between runs."""
    monkeypatch.setattr(batching, "MAX_DEVICE_TOKENS", 4096)
    text = generated_sentences(4000)
    first, second, shared = (
        layerprobe.extract(bert_base, text, precision="bf16", device=device, out=f"store{i}")
        for i, device in enumerate(["cuda", "cuda", "cuda:0,cuda:0"])
    )
    vectors = first.pool("concat:all", "max")
    assert first.verify() == []
    np.testing.assert_array_equal(second.pool("concat:all", "max"), vectors)
    np.testing.assert_array_equal(shared.pool("concat:all", "max"), vectors)
    expected = [np.max(states, 1).ravel() for states in hidden_states(bert_base, text[::400])]
    assert relative_error(vectors[::400], np.array(expected)) < 2e-2


def test_a_batch_that_runs_out_of_memory_is_halved(bert_base, memory_cap):
    text = generated_sentences(3000)
    settings = {"keep": "pooled", "dtype": "float32"}
    expected = layerprobe.extract(bert_base, text, out="roomy", **settings).pool("concat:all")
    failures = torch.cuda.memory_stats()["num_ooms"]
    memory_cap(600e6)
    found = layerprobe.extract(bert_base, text, out="tight", **settings).pool("concat:all")
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert relative_error(found, expected) < 1e-4


def test_a_model_larger_than_the_gpu_is_spread(bert_base, sentences, monkeypatch, capsys):
    monkeypatch.setattr("layerprobe.core.cuda.free_gpu_memory", lambda device: 200_000_000)
    store = layerprobe.extract(bert_base, sentences[:20], dtype="float32")
    assert "device_map" in capsys.readouterr().err
    assert worst_error(store, hidden_states(bert_base, sentences[:20])) < 1e-4


def test_float16_overflow_is_caught_on_the_gpu(tmp_path, tokenizer, sentences):
    folder = save_overflowing_gpt2(tmp_path / "gpt2", tokenizer)
    store = layerprobe.extract(folder, sentences[:10])
    assert np.isfinite(store.pool("concat:all", "max+min")).all()
    assert store.sentence(0, 2).values.dtype == np.float32
    with pytest.raises(layerprobe.LayerprobeError, match="NaN or infinite"):
        layerprobe.extract(folder, sentences[:10], precision="fp16")


@pytest.mark.parametrize("family", ["bert", "elmo"])
def test_a_batch_waits_for_the_gpu_at_most_once(family, bert_base, tiny_elmo, sentences):
    """transformers looks at the attention mask once. Nothing may wait in each layer."""
    encoder = Settings().open_encoder(
        bert_base if family == "bert" else f"elmo@weights={tiny_elmo}"
    )
    plan = make_plan(Corpus.of_text(sentences, True), encoder)
    worker = BatchRunner(encoder.networks[0], plan, encoder.layer_spec, stateful=False)
    recipe = OutputSpec("float16", Pooler("mean", drop_special=True))
    wanted = {ArrayName(layer, "mean"): recipe for layer in encoder.layer_spec.widths}
    with warnings.catch_warnings(record=True) as waits, torch.inference_mode():
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            list(worker.run(0, len(sentences), wanted))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(wait.message) for wait in waits) <= 1
