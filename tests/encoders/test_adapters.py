"""LoRA adapters against peft's own unmerged forward pass."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.settings import Settings
from tests.support.embedding_models import encode, save_adapter, save_sentence_model
from tests.support.models import KINDS, TINY, save_transformer
from tests.support.plain_transformer import hidden_states, relative_error

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TEXT = ["Hi", "the committee could not agree .", "a b c d"]
CASES = {
    "bare": ("bert", "AutoModel", {"use_rslora": True, "bias": "all"}),
    "classifier": ("bert", "AutoModelForSequenceClassification", {"task_type": "SEQ_CLS"}),
    "no-pooler": ("roberta", "AutoModelForMaskedLM", {"target_modules": ["dense"]}),
    "conv1d": ("gpt2", "AutoModelForCausalLM", {"task_type": "CAUSAL_LM"}),
    "dora": ("qwen3", "AutoModelForCausalLM", {"target_modules": "all-linear", "use_dora": True}),
    "full-paths": (
        "llama",
        "AutoModelForCausalLM",
        {
            "target_modules": r"model\.layers\.[02]\..*_proj|model\.embed_tokens|lm_head",
            "alpha_pattern": {r"^model\.layers\.0\.mlp\.up_proj": 30},
            "modules_to_save": ["input_layernorm"],
        },
    ),
    "seq2seq": ("t5", "AutoModelForSeq2SeqLM", {"target_modules": ["q", "wo", "lm_head"]}),
}


@pytest.fixture
def adapter(tmp_path, tiny_bert):
    save_adapter(tmp_path / "adapter", transformers.AutoModel.from_pretrained(tiny_bert))
    return tmp_path / "adapter"


def edit(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rename(adapter, old, new):
    """Rename weights, or drop them if `new` is None."""
    weights = load_file(path := adapter / "adapter_model.safetensors")
    kept = {k.replace(old, new or ""): v for k, v in weights.items() if new or old not in k}
    save_file(kept, path)


@pytest.mark.parametrize("case", CASES)
def test_layers_match_peft(case, tmp_path, tokenizer):
    kind, task, settings = CASES[case]
    base = save_transformer(tmp_path / "base", kind, tokenizer, **KINDS[kind])
    model = getattr(transformers, task).from_pretrained(base)
    adapted = save_adapter(tmp_path / "adapter", model, **settings)
    store = layerprobe.extract(tmp_path / "adapter", TEXT, layers="all,2.mlp", dtype="float32")
    for row, text in enumerate(TEXT):
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        with torch.no_grad():
            run = adapted.get_encoder() if kind == "t5" else adapted
            layers = run(input_ids=ids, output_hidden_states=True).hidden_states
        for layer, expected in enumerate(layers):
            assert relative_error(store.sentence(row, layer).values, expected[0].numpy()) < 1e-4
    assert relative_error(store.sentence(2, 3).values, hidden_states(base, TEXT)[2][3]) > 0.05


def test_a_moved_base_is_named_by_option_and_both_are_in_the_key(adapter, tiny_bert, tokenizer):
    expected = layerprobe.extract(adapter, TEXT).pool(3)
    edit(adapter, base_model_name_or_path=str(adapter / "gone"))
    with pytest.raises(LayerprobeError, match=r'Could not find .*gone.*options={"base": '):
        layerprobe.extract(adapter, TEXT)
    first = layerprobe.extract(f"{adapter}@base={tiny_bert}", TEXT)
    np.testing.assert_array_equal(first.pool(3), expected)
    other = save_transformer(adapter.parent / "b", "bert", tokenizer, **TINY, hidden_act="relu")
    second = layerprobe.extract(f"{adapter}@base={other}", TEXT)
    edit(adapter, lora_alpha=1)
    third = layerprobe.extract(f"{adapter}@base={other}", TEXT)
    assert len({store.pool(3).tobytes() for store in (first, second, third)}) == 3


def test_the_adapters_own_tokenizer_wins(adapter, tiny_bert):
    transformers.AutoTokenizer.from_pretrained(tiny_bert, model_max_length=4).save_pretrained(
        adapter
    )
    assert len(layerprobe.extract(adapter, TEXT).sentence(2, 0).tokens) == 4


def test_an_adapter_saved_by_sentence_transformers(tmp_path, tiny_bert):
    from peft import LoraConfig
    from sentence_transformers import SentenceTransformer

    base = save_sentence_model(tmp_path / "base", tiny_bert, "cls", deep=True)
    model = SentenceTransformer(str(base), device="cpu")
    model.add_adapter(LoraConfig(r=4, init_lora_weights=False))
    model.save("tuned", create_model_card=False)
    expected = model.encode(TEXT)
    assert np.abs(expected - encode(base, TEXT)).max() > 0.01
    found = layerprobe.extract("tuned", TEXT, layers="output").pool("output")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_bare_adapter_keeps_its_bases_pooling(adapter, tmp_path, tiny_bert):
    base = save_sentence_model(tmp_path / "base", tiny_bert, "cls")
    store = layerprobe.extract(f"{adapter}@base={base}", TEXT, layers="output")
    expected = layerprobe.extract(adapter, TEXT, dtype="float32").pool(3, "first")
    np.testing.assert_allclose(store.pool("output"), expected, atol=1e-5)


def test_with_random_init_it_is_its_untrained_base(adapter, tiny_bert, capsys):
    ours, bases = (layerprobe.extract(f"{n}@random_init=true", TEXT) for n in (adapter, tiny_bert))
    np.testing.assert_array_equal(ours.pool(3), bases.pool(3))
    assert "without the adapter" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda a: rename(a, "model.encoder", "model.roberta.encoder"),
            "12 of its weights have no",
        ),
        (lambda a: rename(a, "layer.2", "layer.3"), "4 of its weights have no place"),
        (lambda a: rename(a, "layer.1", None), r"lacks 4 .*layer\.1.*lora_A"),
        (lambda a: rename(a, "lora", None), "no weights"),
        (lambda a: edit(a, r=8), "does not fit its base model.*size mismatch"),
        (lambda a: edit(a, target_modules=["q_proj"]), "does not fit its base model"),
        (lambda a: edit(a, peft_type="PREFIX_TUNING"), "PREFIX_TUNING, and only LoRA"),
        (lambda a: edit(a, alora_invocation_tokens=[5]), "activated LoRA"),
        (lambda a: edit(a, base_model_name_or_path=None), "names no base model"),
        (lambda a: edit(a, base_model_name_or_path=str(a)), "is an adapter too"),
        (lambda a: (a / "adapter_model.safetensors").write_text("x"), "truncated or damaged"),
        (lambda a: (a / "adapter_model.safetensors").unlink(), "safetensors does not exist"),
    ],
)
def test_an_adapter_that_does_not_wholly_land_is_refused(damage, message, adapter):
    damage(adapter)
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(adapter, TEXT)


def test_whole_weights_beside_an_adapter_are_ambiguous(adapter, tiny_bert):
    shutil.copytree(tiny_bert, adapter, dirs_exist_ok=True)
    with pytest.raises(LayerprobeError, match="both an adapter and a whole model"):
        Settings().open_encoder(adapter)


def test_a_missing_extra_gives_its_install_command(adapter, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(LayerprobeError, match=r"pip install 'layerprobe\[lora\]'"):
        layerprobe.extract(adapter, TEXT)
