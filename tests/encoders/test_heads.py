"""Attention heads as layers, against the output projection and a plain computation of attention."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.settings import Settings
from tests.promises import freeze_sweeps
from tests.support.models import KINDS, TINY, save_transformer
from tests.support.plain_transformer import relative_error
from tests.support.user_data import treebank

TEXT = ["Hi", "The committee , having met twice , could not agree .", "a b c d"]
GROUPED = {**TINY, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 12}
MODELS = {  # sizes, the output projection, and the layer whose last columns are the values
    "bert": (
        TINY,
        "encoder.layer.1.attention.output.dense",
        "encoder.layer.1.attention.self.value",
    ),
    "gpt2": ({**KINDS["gpt2"], "initializer_range": 0.2}, "h.1.attn.c_proj", "h.1.attn.c_attn"),
    "qwen3": (GROUPED, "layers.1.self_attn.o_proj", "layers.1.self_attn.v_proj"),
}


@pytest.mark.parametrize("padding", ["packed", "masked"])
@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_heads_are_weighted_values_and_project_to_attn(
    kind, padding, tmp_path, tokenizer, monkeypatch
):
    sizes, projection, value_layer = MODELS[kind]
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **sizes)
    if padding == "masked":
        monkeypatch.setattr("layerprobe.encoders.huggingface.network.find_packing", lambda *_: None)
    assert Settings().open_encoder(folder).networks[0].padding == padding
    store = layerprobe.extract(folder, TEXT, layers="2.head*,2.attn", dtype="float32")
    model = AutoModel.from_pretrained(folder, attn_implementation="eager")
    count, size, groups = (6, 12, 2) if kind == "qwen3" else (4, 8, 4)
    seen = []
    model.get_submodule(value_layer).register_forward_hook(lambda _, __, out: seen.append(out[0]))
    for row, text in enumerate(TEXT):
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        weights = model(ids, output_attentions=True).attentions[1][0]
        values = seen[-1][:, -groups * size :].split(size, 1)
        heads = [store.sentence(row, f"2.head{head}").values for head in range(count)]
        for head, found in enumerate(heads):
            expected = weights[head] @ values[head // (count // groups)]
            assert relative_error(found, expected.numpy()) < 1e-4
        projected = model.get_submodule(projection)(torch.from_numpy(np.hstack(heads)))
        assert relative_error(projected.numpy(), store.sentence(row, "2.attn").values) < 1e-4


@pytest.mark.parametrize(
    ("kind", "sizes", "precision"),
    [
        ("t5", {**KINDS["t5"], "d_kv": 6}, "fp32"),
        ("mpnet", TINY, "fp32"),  # its own matrix products
        ("deberta-v2", TINY, "fp32"),  # heads in the batch dimension
        ("albert", {**TINY, "embedding_size": 16}, "fp32"),  # one block, called three times
        ("granite", {**TINY, "residual_multiplier": 0.3}, "fp32"),  # it has no N.attn
        ("llama", TINY, "bf16"),
    ],
)
def test_they_are_found_without_a_table_of_models(kind, sizes, precision, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **sizes)
    store = layerprobe.extract(folder, TEXT, layers="*.head*", precision=precision)
    size = sizes.get("d_kv", 8)
    heads = store.pool("concat:*.head*").reshape(len(TEXT), -1, size)
    assert heads.shape[1] == 3 * 4 and len(np.unique(heads[1], axis=0)) == 3 * 4
    assert store.sentence(0, "3.head3").values.shape[1] == size


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [("fnet", TINY), ("bitnet", {**TINY, "num_key_value_heads": 4})],  # a norm mixes BitNet's
)
def test_a_model_whose_heads_are_not_verified_says_so(kind, sizes, tmp_path, tokenizer):
    folder = save_transformer(tmp_path / kind, kind, tokenizer, **sizes)
    with pytest.raises(LayerprobeError, match="no attention heads were found in this model"):
        layerprobe.extract(folder, TEXT, layers="*.head*")
    assert not Path("cache").exists()


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_each_head_is_pooled_alone_from_one_array_a_block(keep, tiny_bert):
    tokens = layerprobe.extract(tiny_bert, TEXT, layers="2.head*", dtype="float32", out="tokens")
    store = layerprobe.extract(
        tiny_bert, TEXT, layers="*.head*", pooling="pmean,last", dtype="float32", keep=keep
    )
    arrays = {path.name for path in store.path.glob("parts/*/[lp]*/*.head*")}
    assert arrays == {"1.heads", "2.heads", "3.heads"}

    def plain(head):
        x = tokens.sentence(1, f"2.head{head}").values
        root = ((x.astype(complex) ** 3).mean(0).real + 0j) ** (1 / 3)
        vector = np.concatenate([x.mean(0), x.max(0), x.min(0), root.real, x[-1]])
        return vector / np.linalg.norm(vector)

    for layers, expected in {
        "2.head2": plain(2),
        "avg:2.head1+2.head3": (plain(1) + plain(3)) / 2,
        "concat:2.head*": np.concatenate([plain(head) for head in range(4)]),
    }.items():
        assert relative_error(store.pool(layers, "pmean+last/l2")[1], expected) < 1e-4
    means = store.pool("2.head1", "last")
    expected = (means - means.mean(0)) / means.std(0)
    assert relative_error(store.pool("2.head1", "last/standardize"), expected) < 1e-4
    np.testing.assert_array_equal(store.pool("2.head1", "last/dim3"), means[:, :3])


def test_a_released_store_serves_heads_and_keeps_what_it_holds(computed):
    shutil.unpack_archive(Path(freeze_sweeps.__file__).with_name("sweeps") / "0.1.0.zip")
    (path,) = {path.parents[3] for path in Path("cache").glob("*/parts/*/pooled/2")}
    with pytest.raises(LayerprobeError, match="A store from an earlier release learns"):
        layerprobe.open_store(path).pool("1.head0", tasks="split.csv")
    before = {file: file.read_bytes() for file in path.glob("parts/**/c/**/*") if file.is_file()}
    options = {"tasks": "split.csv", "protocol": "quick"}
    results = freeze_sweeps.run(options | {"layers": "2,1.head*"})
    assert len(results.scores()) == 5 and before
    assert all(file.read_bytes() == content for file, content in before.items())
    fresh = layerprobe.extract("./model", tasks="split.csv", layers="1.head2", out="fresh")
    found = layerprobe.open_store(path).pool("1.head2", tasks="split.csv")
    np.testing.assert_allclose(found, fresh.pool("1.head2"), atol=1e-6)
    computed.clear()
    freeze_sweeps.run(options | {"layers": "concat:1.head*"})
    assert not computed


def test_each_head_is_a_cell_of_its_own_for_sentences_and_words(tiny_bert):
    Path("words.conllu").write_text(treebank(30))
    options = {"tasks": "starter-length,words.conllu", "limit": 60, "protocol": "quick"}
    results = layerprobe.sweep(tiny_bert, layers="2.head*,concat:2.head*,2.heads", **options)
    assert results.table["predictions"].nunique() == 2 * 6
    grams = {cell.array("gram").tobytes() for cell in results._analysis.cells}
    assert len(grams) == 2 * 5  # the last two variants are the same vectors
    table = results.recommend(tasks="starter-length").table.set_index("layers")
    assert table["ms_per_text"].nunique() == 1 and table["ms_per_text"].gt(0).all()
    with pytest.raises(LayerprobeError, match=r"cannot read inside a block, where 2\.head1 is"):
        layerprobe.export(tiny_bert, layers="2.head1", out="model")


@pytest.mark.gpu
def test_heads_on_cuda_are_those_on_the_cpu(tmp_path, tokenizer):
    folder = save_transformer(tmp_path / "m", "qwen3", tokenizer, **GROUPED)
    found, expected = (
        layerprobe.extract(folder, TEXT, layers="*.head*", device=device, out=device).pool(
            "concat:*.head*"
        )
        for device in ("cuda", "cpu")
    )
    assert relative_error(found, expected) < 1e-3
