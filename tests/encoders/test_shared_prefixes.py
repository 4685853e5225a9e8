"""Batches that run as prefix trees, against transformers itself, one text at a time."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel, AutoTokenizer

import layerprobe
from layerprobe.encoders.base import TreeLimits
from layerprobe.encoders.huggingface import tree_attention
from layerprobe.encoders.huggingface.network import HuggingFaceNetwork
from layerprobe.extraction.compute import BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.extraction.pipeline import batches_of
from layerprobe.extraction.settings import Settings
from layerprobe.store.part import ArrayName
from tests.support.embedding_models import save_sentence_model
from tests.support.models import KINDS, TINY, save_transformer, word_piece_tokenizer
from tests.support.plain_transformer import hidden_states, relative_error

LETTERS = word_piece_tokenizer([], special=False)
SMALL = {**TINY, "num_hidden_layers": 2}
GROUPED = {**SMALL, "num_key_value_heads": 2, "head_dim": 8}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
CAUSAL = {
    "llama": GROUPED,
    "qwen3": GROUPED,
    "gpt2": {**KINDS["gpt2"], "n_positions": 64, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": SMALL,
    "opt": {**SMALL, "ffn_dim": 64, "word_embed_proj_dim": 16},
    "mixtral": {**GROUPED, "num_local_experts": 4},
}
UP_TO_40_TOKENS = {
    "mistral": {**GROUPED, "sliding_window": 40},
    "gemma3_text": {**GROUPED, "sliding_window": 40},
    "phi3": {**SMALL, "original_max_position_embeddings": 40, "rope_parameters": LONG_ROPE},
}
NO_TREES = {
    # It is bidirectional, and its attention is too small a part of its values for a sample to tell.
    "granite": {
        **GROUPED,
        "is_causal": False,
        "embedding_multiplier": 12,
        "residual_multiplier": 0.2,
    },
    "bert": SMALL,
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "falcon": {**SMALL, "alibi": True},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"], "initializer_range": 0.02},
    "llama4_text": {**GROUPED, "intermediate_size_mlp": 64, "num_local_experts": 2},
    "llama": {**SMALL, "expert_capacity": 64},
}


def prompted(count, prompt=20, longest_tail=8):
    """Texts of one token for each letter: a shared prompt, then tails that often begin alike."""
    rng = np.random.RandomState(0)
    start = list(rng.choice(list("defgh"), prompt))
    tails = [rng.choice(list("abc"), rng.randint(longest_tail + 1)) for _ in range(count)]
    return [" ".join([*start, *tail]) for tail in tails]


def assert_as_alone(folder, text, bound=1e-4, **keywords):
    store = layerprobe.extract(folder, text, dtype="float32", **keywords)
    for row, layers in enumerate(hidden_states(folder, text)):
        for layer, expected in enumerate(layers):
            assert relative_error(store.sentence(row, layer).values, expected) < bound, (row, layer)


@pytest.fixture
def trees(monkeypatch):
    """The trees that have been run."""
    seen, run_tree = [], HuggingFaceNetwork.run_tree

    def spy(network, tree, layers):
        seen.append(tree)
        run_tree(network, tree, layers)

    monkeypatch.setattr(HuggingFaceNetwork, "run_tree", spy)
    return seen


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(HuggingFaceNetwork, "cpu_batch_tokens", 32)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    sizes = {**GROUPED, "max_position_embeddings": 8192}
    return save_transformer(tmp_path_factory.mktemp("llama"), "llama", LETTERS, **sizes)


@pytest.fixture(scope="module")
def windowed(llama):
    """An encoder that reads 7 tokens at a time, and the plain model."""
    encoder = Settings(device="cpu").open_encoder(f"{llama}@long=windows@max_length=7")
    return encoder, AutoModel.from_pretrained(llama).eval()


@pytest.mark.parametrize("kind", CAUSAL)
def test_a_tree_gives_each_text_its_own_values(kind, tmp_path, trees):
    text = [*prompted(30), "a b", "d"]
    assert_as_alone(save_transformer(tmp_path / "m", kind, LETTERS, **CAUSAL[kind]), text)
    assert sum(len(tree.lengths) for tree in trees) == len(set(text))
    assert len(trees[0].ids) > 64  # more than GPT-2 has positions here


@pytest.mark.parametrize("kind", UP_TO_40_TOKENS)
def test_only_texts_that_the_sample_stands_for_share(kind, tmp_path, trees, monkeypatch):
    monkeypatch.setattr(HuggingFaceNetwork, "cpu_batch_tokens", 50)
    folder = save_transformer(tmp_path / "m", kind, LETTERS, **UP_TO_40_TOKENS[kind])
    assert_as_alone(folder, prompted(30, 36))
    assert max(tree.lengths.max() for tree in trees) == 40


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", NO_TREES)
def test_a_model_whose_values_a_tree_would_change_gets_none(kind, precision, tmp_path):
    folder = save_transformer(tmp_path / "m", kind, LETTERS, **NO_TREES[kind])
    encoder = Settings(device="cpu", precision=precision).open_encoder(folder)
    assert encoder.networks[0].tree_limits is None


def test_the_text_model_within_a_multimodal_one_shares(tmp_path, trees):
    text = {**GROUPED, "vocab_size": len(LETTERS), "sliding_window": 40}
    vision = {**SMALL, "image_size": 8, "patch_size": 4}
    config = AutoConfig.for_model(
        "gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(tmp_path / "m")
    LETTERS.save_pretrained(tmp_path / "m")
    assert_as_alone(tmp_path / "m", prompted(10))
    assert trees


def test_half_precision_shares_too(llama, trees):
    assert_as_alone(llama, prompted(20), 0.1, precision="bf16")
    assert trees


def test_a_network_that_pads_shares_too(llama, trees, small_batches, monkeypatch):
    """As on a GPU, which never packs."""
    monkeypatch.setattr("layerprobe.encoders.huggingface.network.find_packing", lambda *_: None)
    assert_as_alone(llama, [*prompted(40), *(f"{letter} a b" for letter in "ijklmnopqrstuvwxyz")])
    assert len(trees) > 1


@settings(max_examples=25)
@given(st.lists(st.text("ab", max_size=18), min_size=1, max_size=10), st.integers(0, 7))
@example(["", "a", "ab", "A", "abababababababab", "ababababababab"], 0)
@torch.inference_mode()
def test_any_texts_get_the_values_of_their_windows_alone(windowed, tails, prompt):
    encoder, model = windowed
    text = ["", *(" ".join("c" * prompt + tail) for tail in tails)]
    plan, name = make_plan(Corpus.of_text(text, True), encoder), ArrayName("2")
    runner = BatchRunner(encoder.networks[0], plan, encoder.layer_spec, False)
    found = [
        batch.outputs.wait()[name]
        for start, stop in pairwise(batches_of(plan, encoder, {name: None}).tolist())
        for batch in runner.run(start, stop, {name: OutputSpec("float32")})
    ]
    rows = [torch.tensor(LETTERS(row)["input_ids"]) for row in plan.text if row]
    expected = [model(window[None])[0][0] for row in rows for window in row.split(7)]
    torch.testing.assert_close(
        torch.cat(found), torch.cat([torch.empty(0, 32), *expected]), atol=1e-4, rtol=0
    )


def test_sub_layers_and_poolings_are_as_without_sharing(llama, trees, small_batches, monkeypatch):
    def vectors(out):
        layers, pooling = "concat:1.attn+2.mlp+2.prenorm", "last+mean/skip-first"
        options = {"layers": layers, "pooling": pooling, "keep": "pooled", "dtype": "float32"}
        return layerprobe.extract(llama, prompted(40), out=out, **options).pool(layers, pooling)

    shared, count = vectors("shared"), len(trees)
    monkeypatch.setattr("layerprobe.encoders.huggingface.network.find_tree_limits", lambda *_: None)
    assert relative_error(shared, vectors("plain")) < 1e-4
    assert len(trees) == count > 1


def test_a_sentence_models_output_shares_too(llama, tmp_path, trees, small_batches):
    folder, text = save_sentence_model(tmp_path / "s", llama, ("lasttoken", "mean")), prompted(30)
    found = layerprobe.extract(folder, text, layers="output").pool("output")
    expected = [np.append(last[-1], last.mean(0)) for *_, last in hidden_states(llama, text)]
    assert relative_error(found, np.array(expected)) < 1e-4 and trees


def test_a_prompt_longer_than_a_batch_is_computed_once_with_small_masks(
    llama, trees, computed, monkeypatch
):
    masks, attend = [], tree_attention.scaled_dot_product_attention

    def spy(query, key, value, mask, **options):
        masks.append(mask.numel())
        return attend(query, key, value, mask, **options)

    monkeypatch.setattr(tree_attention, "scaled_dot_product_attention", spy)
    monkeypatch.setattr(tree_attention, "_MASK_VALUES", 150_000)
    monkeypatch.setattr(HuggingFaceNetwork, "cpu_batch_tokens", 128)
    text = prompted(25, 500)
    assert_as_alone(llama, text)
    assert len(trees) == 1 and max(masks) <= 150_000
    assert sorted(computed) == sorted(set(text))


def test_texts_that_share_little_get_the_batches_of_a_model_without_trees(
    llama, trees, small_batches
):
    rng = np.random.RandomState(0)
    text = [" ".join(rng.choice(list("abcdefghij"), rng.randint(15, 25))) for _ in range(40)]
    encoder, names = Settings(device="cpu").open_encoder(llama), {ArrayName("1"): None}
    plan = make_plan(Corpus.of_text(text, True), encoder)
    bounds = batches_of(plan, encoder, names).tolist()
    encoder.networks[0].tree_limits = None
    assert bounds == batches_of(plan, encoder, names).tolist()
    layerprobe.extract(llama, text)
    assert not trees


def test_a_batch_is_cut_to_the_most_nodes_that_a_model_takes(llama):
    encoder = Settings(device="cpu").open_encoder(llama)
    encoder.networks[0].tree_limits = TreeLimits(row_tokens=100, nodes=50)
    plan = make_plan(Corpus.of_text(prompted(60), True), encoder)
    bounds = batches_of(plan, encoder, {ArrayName("1"): None}).tolist()
    for start, stop in pairwise(bounds):
        rows = [row.split() for row in plan.text[start:stop]]
        assert len({tuple(row[: i + 1]) for row in rows for i in range(len(row))}) <= 50
    assert len(bounds) < len(plan.text) / 3


def test_the_cost_estimate_times_trees(llama, trees, cli, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(prompted(50)))
    status, _, errors = cli("extract", llama, "--text", "text.txt", "--dry-run")
    assert status == 0, errors
    assert [len(tree.lengths) for tree in trees] == [len(set(prompted(50)))]


def test_a_resumed_run_computes_few_trees_and_the_same_bytes(
    llama, trees, small_batches, small_shards
):
    text = prompted(100)
    store = layerprobe.extract(llama, text, layers=2, dtype="float32")
    shards = sorted(path for path in store.path.glob("parts/*/layers/2/c/**/*") if path.is_file())
    lost, whole = shards[len(shards) // 2], len(trees)
    before = lost.read_bytes()
    lost.unlink()
    layerprobe.extract(llama, text, layers=2, dtype="float32")
    assert lost.read_bytes() == before
    assert 0 < len(trees) - whole < whole


@pytest.mark.parametrize("failing_call", [0, 1, -1])
def test_a_tree_goes_on_after_running_out_of_memory_in_any_part(
    failing_call, llama, small_batches, computed, monkeypatch
):
    text, calls, compute = sorted(set(prompted(12, 40))), [], BatchRunner._compute

    def fail_once(runner, start, stop, *arguments):
        calls.append(start)
        is_last = stop == len(text)
        if "failed" not in calls and (is_last if failing_call < 0 else len(calls) > failing_call):
            calls.append("failed")
            raise torch.OutOfMemoryError
        return compute(runner, start, stop, *arguments)

    monkeypatch.setattr(BatchRunner, "_compute", fail_once)
    assert_as_alone(llama, text)
    assert "failed" in calls and sorted(computed) == text


@torch.no_grad()
def test_smollm2_shares_its_chat_template(trees):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = [f"The city of Lodz is in {place}." for place in ("Poland", "South Africa", "Peru")]
    store = layerprobe.extract(name, text, options={"template": "chat"}, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    for row, content in enumerate(text):
        ids = tokenizer.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, return_tensors="pt"
        )["input_ids"]
        for layer, values in enumerate(model(ids, output_hidden_states=True).hidden_states):
            assert relative_error(store.sentence(row, layer).values, values[0].numpy()) < 1e-4
    assert 2 * len(trees[0].ids) < len(trees[0].token_nodes)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-4), ("bf16", 0.1)])
def test_a_gpu_shares_prefixes(precision, bound, llama, trees):
    assert_as_alone(llama, prompted(200, 300), bound, device="cuda", precision=precision)
    assert trees
