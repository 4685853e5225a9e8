"""Unusual architectures against transformers itself, freshly loaded for each sentence."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModel

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.kernels import pack_linears
from layerprobe.extraction.settings import Settings
from tests.support.embedding_models import save_sentence_model
from tests.support.models import TINY, save_transformer
from tests.support.plain_transformer import relative_error

SMALL = {**TINY, "num_hidden_layers": 2}
LONG_ROPE = {
    **SMALL,
    "original_max_position_embeddings": 40,
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
    },
}
SPARSE = {"block_size": 4, "num_random_blocks": 2}  # full attention up to 36 tokens
BART = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "init_std": 0.2}
BART |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
RECURRENT = {"hidden_size": 32, "num_hidden_layers": 3}


def words(*lengths):
    """Texts of so many tokens, with [CLS] and [SEP]."""
    rng = np.random.RandomState(0)
    return [" ".join(rng.choice(list("abcdefgh"), length - 2)) for length in lengths]


@torch.no_grad()
def alone(folder, tokenizer, text, kind=AutoModel):
    """The hidden states and the first output of a model that has seen no other text."""
    model = kind.from_pretrained(folder).eval()
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    result = model(input_ids=ids, output_hidden_states=True)
    return [state[0, : ids.shape[1]].numpy() for state in result.hidden_states], result[0][0]


def assert_as_alone(folder, tokenizer, text, kind=AutoModel):
    store = layerprobe.extract(folder, text, dtype="float32")
    for row, sentence in enumerate(text):
        (*states, last), final = alone(folder, tokenizer, sentence, kind)
        states.append(final.numpy() if final.ndim == 2 else last)
        for layer, expected in enumerate(states):
            assert relative_error(store.sentence(row, layer).values, expected) < 1e-4, (row, layer)


@pytest.fixture(params=["as on a CPU", "as on a GPU"])
def either_batching(request, monkeypatch):
    """A GPU never packs, and allows far more padding."""
    if request.param == "as on a GPU":
        monkeypatch.setattr("layerprobe.encoders.huggingface.network.find_packing", lambda *_: None)
        monkeypatch.setattr("layerprobe.extraction.batching._CPU_PADDING", 1000)


def test_long_rope_goes_by_each_texts_own_length(either_batching, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "m", "phi3", tokenizer, **LONG_ROPE)
    assert_as_alone(folder, tokenizer, words(60, 41, 40, 39, 8))


def test_long_rope_goes_by_each_windows_own_length(either_batching, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "m", "phi3", tokenizer, **LONG_ROPE)
    first, second = words(50, 20)
    options = {"long": "windows", "max_length": 50}
    store = layerprobe.extract(folder, [f"{first} {second}"], options=options, dtype="float32")
    expected = np.concatenate([alone(folder, tokenizer, text)[0][2] for text in (first, second)])
    assert relative_error(store.sentence(0, 2).values, expected) < 1e-4


def test_a_sentence_vector_goes_by_its_texts_own_length(either_batching, tmp_path, tokenizer):
    base, text = save_transformer(tmp_path / "m", "phi3", tokenizer, **LONG_ROPE), words(45, 30, 9)
    folder = save_sentence_model(tmp_path / "s", base)
    found = layerprobe.extract(folder, text, layers="output", options={"max_length": 128})
    expected = [alone(base, tokenizer, row)[0][2].mean(0) for row in text]
    assert relative_error(found.pool("output"), np.array(expected)) < 1e-4


@pytest.mark.parametrize(("kind", "sizes"), [("big_bird", SMALL), ("bigbird_pegasus", BART)])
def test_big_bird_is_sparse_for_just_the_long_texts(
    kind, sizes, either_batching, tmp_path, tokenizer
):
    folder = save_transformer(tmp_path / "m", kind, tokenizer, **sizes, **SPARSE)
    assert_as_alone(folder, tokenizer, words(52, 50, 47, 37, 36, 9))


def test_big_bird_has_sub_layers_under_both_kinds_of_attention(tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "m", "big_bird", tokenizer, **SMALL, **SPARSE)
    text = words(50, 9)
    store = layerprobe.extract(folder, text, layers="2.mlp", dtype="float32")
    for row, sentence in enumerate(text):
        model, seen = AutoModel.from_pretrained(folder).eval(), []
        dense = model.encoder.layer[1].output.dense
        dense.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output))
        ids = tokenizer(sentence, return_tensors="pt")["input_ids"]
        model(ids)
        expected = seen[0][0, : ids.shape[1]].detach().numpy()
        assert relative_error(store.sentence(row, "2.mlp").values, expected) < 1e-4


def test_dynamic_rope_is_refused_beyond_the_models_length(tmp_path, tokenizer):
    rope = {"rope_type": "dynamic", "factor": 2.0}
    text = {**SMALL, "model_type": "llama", "vocab_size": len(tokenizer), "rope_parameters": rope}
    vision = {**TINY, "model_type": "clip_vision_model", "image_size": 8, "patch_size": 4}
    config = transformers.LlavaConfig(text_config=text, vision_config=vision)
    AutoModel.from_config(config).save_pretrained("m")
    tokenizer.save_pretrained("m")
    layerprobe.extract("m", words(128))
    with pytest.raises(LayerprobeError, match=r'dynamic RoPE.*"max_length": 128'):
        layerprobe.extract("m", words(129))


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("falcon", {**SMALL, "alibi": True}),
        ("clip_text_model", {**SMALL, "max_position_embeddings": 77}),
        ("clip_text_model", {**SMALL, "max_position_embeddings": 512}),
        ("bert", {**SMALL, "max_position_embeddings": 32}),
    ],
)
def test_a_model_that_cannot_pack_is_padded(kind, sizes, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "m", kind, tokenizer, **sizes)
    text = words(*[30] * 20, 12, 3)
    store = layerprobe.extract(folder, text, dtype="float32")
    for row in (0, 19, 20, 21):
        expected = alone(folder, tokenizer, text[row])[1].numpy()
        assert relative_error(store.sentence(row, 2).values, expected) < 1e-4


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("xlnet", {"d_model": 32, "n_layer": 2, "n_head": 4, "d_head": 8, "d_inner": 64}),
        ("longformer", {**SMALL, "attention_window": 16}),
        ("longformer", {**SMALL, "attention_window": 4}),  # the sample needs no padding
        ("led", {**BART, "attention_window": 16}),
    ],
)
def test_blocks_with_another_layout_are_read_rightly(
    kind, sizes, either_batching, tmp_path, tokenizer
):
    folder = save_transformer(tmp_path / "m", kind, tokenizer, **sizes)
    assert_as_alone(folder, tokenizer, words(33, 32, 5, 4, 4, 3))


def test_xlnet_with_as_many_texts_as_tokens(tmp_path, tokenizer):
    sizes = {"d_model": 32, "n_layer": 2, "n_head": 4, "d_head": 8, "d_inner": 64}
    folder = save_transformer(tmp_path / "m", "xlnet", tokenizer, **sizes)
    assert_as_alone(folder, tokenizer, ["a", "b", "c"])


def test_longformers_own_padding_counts_towards_a_batch(tmp_path, tokenizer):
    sizes = {**SMALL, "attention_window": 512, "max_position_embeddings": 514}
    folder, rows = save_transformer(tmp_path / "m", "longformer", tokenizer, **sizes), []

    def note(module, given):
        if type(module).__name__ == "LongformerLayer":
            rows.append(given[0].shape[:2].numel())

    text = list("abcdefghij")
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        store = layerprobe.extract(folder, text, dtype="float32")
    assert max(rows) == 4096
    assert relative_error(store.sentence(9, 2).values, alone(folder, tokenizer, "j")[0][2]) < 1e-4


def pack_on_any_cpu(model, transposed):
    """Run linear layers on copies of their weights, as oneDNN does, even where it is not used.

    RWKV rescales its weights in its first forward pass, so a copy made before that is wrong.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            weight = module.weight.detach().clone()
            module.forward = partial(torch.nn.functional.linear, weight=weight, bias=module.bias)
    pack_linears(model, transposed)


@pytest.mark.parametrize(
    ("kind", "sizes"), [("mamba", RECURRENT), ("rwkv", {**RECURRENT, "rescale_every": 2})]
)
def test_a_recurrent_models_layer_0_is_its_embedding(kind, sizes, tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr("layerprobe.encoders.huggingface.network.pack_linears", pack_on_any_cpu)
    folder, text = save_transformer(tmp_path / "m", kind, tokenizer, **sizes), words(12, 9, 3)
    store = layerprobe.extract(folder, text, layers="all,3.prenorm", dtype="float32")
    table = AutoModel.from_pretrained(folder).get_input_embeddings().weight.detach().numpy()
    for row, sentence in enumerate(text):
        states = [table[tokenizer(sentence)["input_ids"]], *alone(folder, tokenizer, sentence)[0]]
        for layer, expected in zip([0, 1, 2, "3.prenorm", 3], states, strict=True):
            assert relative_error(store.sentence(row, layer).values, expected) < 1e-4, layer


@pytest.mark.parametrize("name", ["DPRQuestionEncoder", "DPRContextEncoder", "DPRReader"])
def test_each_dpr_model_gives_the_layers_of_its_bert(name, tmp_path, tokenizer):
    kind = getattr(transformers, name)
    kind(transformers.DPRConfig(vocab_size=len(tokenizer), **SMALL)).save_pretrained("m")
    tokenizer.save_pretrained("m")
    assert_as_alone("m", tokenizer, words(12, 5), kind)


FUNNEL = {"d_model": 32, "n_head": 4, "d_head": 8, "d_inner": 64, "block_sizes": [1, 1]}
CLIP = {"text_config": SMALL, "vision_config": {**SMALL, "image_size": 8, "patch_size": 4}}


@pytest.mark.parametrize(
    ("kind", "sizes", "reason"),
    [
        ("canine", {**SMALL, "num_hash_buckets": 128}, r"shortens the sequence.* 7 vector"),
        ("funnel", {**FUNNEL, "architectures": ["FunnelModel"]}, "shortens the sequence"),
        ("vit", {**SMALL, "image_size": 8, "patch_size": 4}, "not a text model.*pixel_values"),
        ("clip", CLIP, "CLIPModel does not run on text alone"),
        ("xmod", SMALL, "fails on a sample sentence.*language"),
    ],
)
def test_a_refusal_gives_the_true_reason(kind, sizes, reason, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "m", kind, tokenizer, **sizes)
    with pytest.raises(LayerprobeError, match=reason):
        layerprobe.extract(folder, ["a"])


@pytest.mark.parametrize(
    ("kind", "sizes", "is_corrected"),
    [
        ("phi3", LONG_ROPE, True),
        ("big_bird", SMALL, True),
        ("phi3", SMALL, False),
        ("big_bird", {**SMALL, "attention_type": "original_full"}, False),
        ("bert", SMALL, False),
    ],
)
def test_only_models_whose_values_were_corrected_have_a_new_key(
    kind, sizes, is_corrected, tmp_path, tokenizer
):
    folder = save_transformer(tmp_path / "m", kind, tokenizer, **sizes)
    identity = dict(Settings().open_encoder(folder).identity)
    assert bool(identity.pop("corrections", None)) == is_corrected
    assert identity == {  # that of the first release
        "family": "huggingface",
        "code_version": 2,
        "transformers_major": "5",
        "checkpoint": identity["checkpoint"],
        "max_length": None,
        "long": "auto",
        "trust_remote_code": False,
        "template": {"before": "", "after": "", "complete": False, "strips": False},
        "random_init": None,
        "sentence_model": None,
    }
