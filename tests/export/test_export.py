"""Exported models, as sentence-transformers loads them, against layerprobe's own vectors."""

import gc
import json
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe.exporter import truncation
from layerprobe.exporter.spec import MODES
from tests.support.embedding_models import CHAT, save_adapter, save_sentence_model
from tests.support.models import KINDS, TINY, generated_sentences, save_transformer
from tests.support.windows import forbid_changes_to_files_in_use

# None of these is among the texts that export checks itself on.
TEXT = [*generated_sentences(6, seed=7), "Ça VA, Señor?", "", "the old cat sleeps " * 50]
MORE_KINDS = {
    "gpt_neox": TINY,
    "gpt_neo": {**TINY, "attention_types": [[["global", "local", "global"], 1]], "window_size": 8},
    "bart": {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 32},
    "convbert": {**TINY, "embedding_size": 32},
}


@pytest.fixture
def tiny(tokenizer, tmp_path):
    def save(kind):
        return save_transformer(tmp_path / kind, kind, tokenizer, **(KINDS | MORE_KINDS)[kind])

    return save


@pytest.fixture
def agrees(cli):
    """Exports, and compares plain sentence-transformers with the commands extract and pool."""

    def run(encoder, layers, pooling="mean", *options, text=TEXT):
        variant = ["--layers", layers, "--pooling", pooling]
        status, output, errors = cli("export", encoder, *variant, *options, "--out", "model")
        assert status == 0, errors
        Path("text.txt").write_text("\n".join(text) + "\n", encoding="utf-8")
        given = ["--text", "text.txt", "--dtype", "float32", "--out", "store"]
        assert cli("extract", encoder, "--layers", layers, *options, *given)[0] == 0
        assert cli("pool", "store", *variant, "--out", "pooled.npy")[0] == 0
        model = SentenceTransformer("model", device="cpu")
        ours, theirs = np.load("pooled.npy"), model.encode(text, batch_size=4)
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4)
        return model, output

    return run


@pytest.mark.parametrize("kind", [*KINDS, "gpt_neox", "gpt_neo"])
def test_a_middle_layer_is_that_of_the_whole_model(kind, tiny, agrees):
    folder = tiny(kind)
    model, _ = agrees(folder, "1")
    whole = AutoModel.from_pretrained(folder)
    whole = whole.encoder if kind == "t5" else whole
    ids = AutoTokenizer.from_pretrained(folder)(TEXT[0], return_tensors="pt")["input_ids"]
    with torch.no_grad():
        expected = whole(ids, output_hidden_states=True).hidden_states[1][0].mean(0)
    np.testing.assert_allclose(model.encode(TEXT[0]), expected, atol=1e-4)
    assert model[0].config.num_hidden_layers == 1 + (kind == "gpt_neo")  # which needs a spare


@pytest.mark.parametrize(
    ("kind", "layers", "pooling"),
    [
        ("bert", "2", "+".join(reversed([name for name in MODES if name != "min"])) + "/l2"),
        ("bert", "0", "min+cls"),
        ("bert", "avg:2+0+2", "mean+last"),
        ("llama", "0", "last"),
        ("llama", "3.prenorm", "weighted-mean"),
        ("llama", "-1", "max"),
        ("gpt2", "avg:1-2", "mean"),
        ("t5", "avg:all", "first"),
    ],
)
def test_layers_and_poolings(kind, layers, pooling, tiny, agrees):
    agrees(tiny(kind), layers, pooling)


@pytest.mark.parametrize(
    "options",
    [
        ["template=query: {text}", "max_length=24"],
        ['template=this "{text}" \\ {{means}} é :', "max_length=32"],
        ["template=chat"],
        ["long=tail", "max_length=9"],
        ["random_init=true"],
    ],
)
def test_the_encoders_options_are_built_in(options, tiny, agrees):
    folder = tiny("bert")
    special = {"cls_token": "[CLS]", "sep_token": "[SEP]", "chat_template": CHAT}
    AutoTokenizer.from_pretrained(folder, **special).save_pretrained(folder)
    model, _ = agrees(folder, "2", "mean+last", *(f"--set={option}" for option in options))
    np.testing.assert_allclose(model.encode_query(TEXT[:2]), model.encode(TEXT[:2]), atol=1e-6)


def test_output_is_the_original_models_encode(tiny_bert, agrees, tmp_path):
    prompts = {"prompts": {"q": "the query : "}, "default_prompt_name": "q", "truncate_dim": 12}
    source = save_sentence_model(tmp_path / "s", tiny_bert, ["max", "mean"], False, True, **prompts)
    text = [row for row in TEXT if row]  # without the prompt, it has nothing to pool
    model, _ = agrees(source, "output", "none", text=text)
    original = SentenceTransformer(str(source), device="cpu")
    np.testing.assert_allclose(model.encode(text), original.encode(text), atol=1e-5)


def test_an_adapter_is_merged(tiny_bert, agrees, tmp_path):
    settings = {"use_dora": True, "modules_to_save": ["embeddings.LayerNorm"]}
    save_adapter(tmp_path / "lora", AutoModel.from_pretrained(tiny_bert), **settings)
    model, _ = agrees(tmp_path / "lora", "2")
    assert not [name for name in model.state_dict() if "lora" in name]
    assert not list(Path("model").glob("adapter*"))


def test_real_minilm(agrees):
    model, output = agrees("sentence-transformers/all-MiniLM-L6-v2", "2", "mean/l2")
    assert model.max_seq_length == 256 and "2 of 6 blocks" in output
    assert output.splitlines()[1] in Path("model/README.md").read_text()


def test_real_gpt2_which_has_no_padding_and_no_token_for_an_empty_text(agrees):
    text = [row for row in TEXT[:-1] if row]
    _, output = agrees("gpt2", "1", "mean", "--set", "max_length=64", text=text)
    assert "An empty text has no token" in output


def test_a_plain_cut_of_a_pre_norm_model_fails_the_check(tiny, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(truncation, "truncations", lambda _: [truncation.Truncation(1)])
    status, output, errors = cli("export", tiny("llama"), "--layers", 1, "--out", "new/model")
    assert status == 2 and not output and "differs from layerprobe's" in errors
    assert not list((tmp_path / "new").iterdir())


def test_a_transformers_that_may_apply_the_final_norm_is_turned_away(tiny, cli):
    assert cli("export", tiny("llama"), "--layers", 1, "--out", "model")[0] == 0
    path = Path("model/config_sentence_transformers.json")
    settings = json.loads(path.read_text())
    assert settings["requirements"]["transformers"].startswith(">=5.")
    path.write_text(path.read_text().replace(">=5.", ">=55."))
    with pytest.raises(ImportError, match="transformers"):
        SentenceTransformer("model", device="cpu")


def test_own_sentences_join_the_check_and_nothing_is_overwritten(tiny_bert, cli, computed):
    Path("mine.txt").write_text("one of mine\nanother\n")
    Path("model").mkdir()
    command = ["export", tiny_bert, "--layers", 1, "--text", "mine.txt", "--out"]
    status, output, _ = cli(*command, "model")
    assert status == 0 and "On 11 texts" in output and {"one of mine", ""} <= set(computed)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for taken in ("model", "mine.txt", "."):
        status, _, errors = cli(*command, taken)
        assert status == 2 and "overwrites nothing" in errors
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_float16_storage_rounds_by_more_than_the_tolerance(tiny_bert, agrees):
    model, _ = agrees(tiny_bert, "1", "max")
    rounded = layerprobe.extract(tiny_bert, TEXT, layers=1).pool(1, "max")
    assert np.abs(model.encode(TEXT) - rounded).max() > 1e-4
    np.testing.assert_allclose(model.encode(TEXT), rounded, rtol=2**-11, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "reason", "nearest"),
    [
        ("--layers all", "4 variants", "--layers 0 --pooling mean"),
        ("--layers 2.attn", "inside a block", "--layers 2"),
        ("--layers mix:all", "belong to a probe", "--layers avg:all"),
        ("--layers concat:1+2", "concatenates layers", "--layers avg:1+2"),
        ("--layers avg:1+2 --pooling max", "before it pools", "--pooling mean"),
        ("--layers avg:1+2 --pooling mean/l2", "before it pools", "--pooling mean"),
        ("--layers 1 --pooling max/standardize/l2", "fitted", "--pooling max/l2"),
        ("--layers 1 --pooling pmean", "no pmean", "--pooling mean+max"),
        ("--layers 1 --pooling min+max", "no min beside max", "--pooling max"),
        ("--layers 1 --pooling last/skip-first", "no /skip-first", "--pooling last"),
        ("--layers 1 --special-tokens drop", "special tokens", "--special-tokens keep"),
        ("--layers 1 --set long=windows", "no windows", "--set long=head"),
        ("--layers 1 --set long=tail --set template=q:{text}", "the prompt", "--set long=head"),
    ],
)
def test_what_the_format_lacks_is_refused(arguments, reason, nearest, tiny_bert, cli):
    status, _, errors = cli("export", tiny_bert, *arguments.split(), "--out", "model")
    assert status == 2 and reason in errors and re.search(f"{re.escape(nearest)}[.,]", errors)
    assert not Path("model").exists()


def test_sif_is_refused_without_fetching_word_counts(tiny_bert, cli, tmp_path):
    status, _, errors = cli("export", tiny_bert, "--layers=1", "--pooling=sif", "--out=model")
    assert status == 2 and "fitted" in errors and not (tmp_path / "downloads").exists()


def test_models_that_the_format_cannot_hold_are_refused(tiny, tiny_elmo, cli):
    for encoder, reason in [
        (f"elmo@weights={tiny_elmo}", "only Hugging Face"),
        (tiny("bart"), "encoder-decoders"),
        (tiny("convbert"), "padding changes"),
    ]:
        status, _, errors = cli("export", encoder, "--layers", 1, "--out", "model")
        assert status == 2 and reason in errors and "layerprobe pool" in errors


def saved(name):
    return json.loads(Path("model", name).read_text())


def test_the_classic_format_is_that_of_published_models(tiny_bert, agrees):
    _, output = agrees(tiny_bert, "2", "mean/l2")
    published = partial(hf_hub_download, "sentence-transformers/all-MiniLM-L6-v2")
    modules, transformer, pooling = (
        json.loads(Path(published(name)).read_text())
        for name in ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
    )
    assert saved("modules.json") == modules
    assert saved("sentence_bert_config.json").keys() == transformer.keys()
    later = {"pooling_mode_weightedmean_tokens": False, "pooling_mode_lasttoken": False}
    wanted = pooling | later | {"word_embedding_dimension": 32, "include_prompt": True}
    assert saved("1_Pooling/config.json") == wanted
    assert saved("tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert "needs sentence-transformers 3.1 or later" in output


@pytest.mark.parametrize(
    ("kind", "arguments", "version"),
    [
        ("bert", ["1", "mean+max"], "3.1"),  # the classic order is max, mean
        ("bert", ["avg:1+2", "last"], "3.1"),
        ("gpt2", ["0", "mean", "--set=template=q: {text}"], "3.1"),  # under a spare block
        ("bert", ["1", "min"], "5.4"),
        ("bert", ["1", "mean", "--set=template=chat"], "6.0"),
        ("gpt2", ["1", "mean"], "6.0"),
    ],
)
def test_the_card_names_the_version_that_the_format_needs(kind, arguments, version, tiny, agrees):
    folder = tiny(kind)
    special = {"cls_token": "[CLS]", "sep_token": "[SEP]", "chat_template": CHAT}
    AutoTokenizer.from_pretrained(folder, **special).save_pretrained(folder)
    agrees(folder, *arguments)
    assert f"needs sentence-transformers {version} or later" in Path("model/README.md").read_text()
    packages = {entry["type"].rpartition(".")[0] for entry in saved("modules.json")}
    assert (packages == {"sentence_transformers.models"}) == (version == "3.1")
    if version == "3.1":  # old versions pass every setting to the module's constructor
        names = {
            key for path in Path("model").glob("*/config.json") for key in saved(path.resolve())
        }
        assert not names & {"embedding_dimension", "pooling_mode", "module_input_name"}


@pytest.mark.parametrize(
    "settings",
    [
        {"truncate_dim": 12},
        {
            "include_prompt": False,
            "prompts": {"q": "q "},
            "default_prompt_name": "q",
        },
    ],
)
def test_what_old_versions_would_silently_ignore_takes_the_new_format(settings, tiny_bert, agrees):
    source = save_sentence_model(Path("source"), tiny_bert, **settings)
    _, output = agrees(source, "output", "none", text=TEXT[:3])
    assert "classic folder format cannot express" in output
    assert ".models." not in saved("modules.json")[0]["type"]


@pytest.mark.parametrize("old", [True, False])
def test_rotary_settings_keep_their_old_names_or_the_card_says_so(old, tiny, agrees):
    path = tiny("llama") / "config.json"
    config = json.loads(path.read_text())
    if old:
        del config["rope_parameters"]
        path.write_text(json.dumps(config | {"rope_theta": 50.0}))
    # An instruction-tuned model's chat template must not come into use.
    AutoTokenizer.from_pretrained(path.parent, chat_template=CHAT).save_pretrained(path.parent)
    _, output = agrees(path.parent, "-1", "last")
    assert saved("config.json").get("rope_theta") == (50.0 if old else None)
    assert ("transformers 5 or later" in output) != old and "in the classic format" in output


@pytest.mark.skipif(sys.platform != "linux", reason="it imitates Windows through /proc")
def test_no_folder_is_moved_or_deleted_while_its_weights_are_mapped(tiny, cli, monkeypatch):
    folder = tiny("gpt_neo")  # its first cut fails the check, and is deleted
    refused = forbid_changes_to_files_in_use(monkeypatch)
    gc.disable()  # or the collector would decide when the checked model is freed
    try:
        status, _, errors = cli("export", folder, "--layers", 1, "--out", "model")
    finally:
        gc.enable()
    assert not refused and status == 0 and "Keeping one more" in errors
