"""Loading only a model's lower blocks, against loading all of it, and refusing what cannot fit."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.base import ModelTooLarge
from layerprobe.encoders.huggingface import fitting, loading, placement
from layerprobe.encoders.huggingface.weight_sizes import WeightSizes
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.filling import _write_piece
from layerprobe.extraction.settings import Settings
from layerprobe.store.part import ArrayName
from layerprobe.store.root import read_header
from tests.cost.measuring import stated
from tests.support.embedding_models import save_adapter, save_sentence_model
from tests.support.models import KINDS, TINY, save_transformer
from tests.support.plain_transformer import hidden_states, relative_error
from tests.support.probes import assert_predicts, scored_inputs, table

TEXT = ["the committee could not agree .", "a b c d", "Hi"]
DEEP = {**TINY, "num_hidden_layers": 4}
GROUPED = {**DEEP, "num_key_value_heads": 2, "head_dim": 8}
SEPARABLE = {
    "bert": DEEP,
    "llama": GROUPED,
    "gpt2": {**KINDS["gpt2"], "n_layer": 4, "scale_attn_by_inverse_layer_idx": True},
    "t5": {**KINDS["t5"], "num_layers": 4},
    "gemma2": {**GROUPED, "sliding_window": 4},  # every other block has a window
    "mixtral": {**GROUPED, "num_local_experts": 3},  # its experts are stacked on loading
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 4, "rescale_every": 2},  # changes its weights
}


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """Makes every model count as large. Gives each load's number of blocks, or None for all."""
    monkeypatch.setattr(placement, "SMALL_MODEL_BYTES", 0)
    found, load_model = [], loading.load_model

    def record(*arguments):
        loaded = load_model(*arguments)
        found.append(loaded.blocks)
        return loaded

    monkeypatch.setattr(loading, "load_model", record)
    return found


@pytest.fixture
def llama(tokenizer):
    return save_transformer(Path("llama"), "llama", tokenizer, **GROUPED)


def assert_as_whole(name, layers, tolerance=1e-6, **settings):
    """Compare the values and the header with those of a load that is asked for every block."""
    settings |= {"dtype": "float32"}
    cut = layerprobe.extract(name, TEXT, layers=layers, out="cut", **settings)
    whole = layerprobe.extract(name, TEXT, layers=["all", *layers], out="whole", **settings)
    for layer in layers:
        for row in range(len(TEXT)):
            found, expected = (store.sentence(row, layer).values for store in (cut, whole))
            assert relative_error(found, expected) <= tolerance, (layer, row)
    first, second = read_header(cut.path), read_header(whole.path)
    assert list(first.anatomy.widths.items()) == list(second.anatomy.widths.items())
    assert (first.key, first.warnings) == (second.key, second.warnings)
    return cut


def edit_weights(folder, edit):
    weights = load_file(folder / "model.safetensors")
    save_file(edit(weights), folder / "model.safetensors")


@pytest.mark.parametrize("kind", SEPARABLE)
def test_lower_layers_are_those_of_the_whole_model(kind, tokenizer, loads):
    folder = save_transformer(Path("m"), kind, tokenizer, **SEPARABLE[kind])
    store = assert_as_whole(folder, ["0", "2"] if kind == "rwkv" else ["0", "2.mlp", "2"])
    assert loads == [1, 2, None]
    expected = hidden_states(folder, TEXT[:1])[0][1 if kind == "rwkv" else 2]
    assert relative_error(store.sentence(0, 2).values, expected) < 1e-4


def test_half_precision_on_two_devices_gives_the_same_bits(llama, loads):
    assert_as_whole(llama, ["1"], 0, precision="bf16", device="cpu,cpu")
    assert loads == [1, None]


def test_unread_blocks_take_no_memory_and_have_no_taps(llama):
    encoder = Settings(precision="bf16", device="cpu,cpu").open_encoder(llama)
    encoder.require_layers(["2.attn"])
    for network in encoder.networks:
        assert list(network.taps)[-1] == "2" and list(network.widths)[-1] == "4"
        weights = [block.mlp.up_proj.weight for block in network._model.layers]
        assert [weight.untyped_storage().nbytes() for weight in weights[2:]] == [2, 2]
        assert [bool(weight.isfinite().all()) for weight in weights] == [True, True, False, False]


def test_a_deeper_layer_loads_again_and_a_lower_one_does_not(llama, loads):
    encoder = Settings().open_encoder(llama)
    assert encoder.layer_spec.main_layers == list("01234")
    for layer in ("3", "2", "4.prenorm", "1"):
        encoder.require_layers([layer])
        assert layer in encoder.networks[0].taps
    assert loads == [1, 3, None]
    encoder.unload()
    encoder.tokenize(["a"], False)
    assert "4" in encoder.networks[0].taps  # for a caller that requires nothing
    assert loads[3:] == [1, None]


def test_a_worker_that_joins_late_loads_what_its_piece_needs(llama, loads, monkeypatch):
    monkeypatch.setattr(Extractor, "stored_plan", lambda self, *_: self.encoder.networks)
    monkeypatch.setattr("layerprobe.extraction.filling.fill_shards", lambda *_: None)
    piece = type("Piece", (), {"unfinished_shards": lambda *_: {}})()
    extractor = Extractor(Settings().open_encoder(llama), Settings())
    _write_piece(extractor, {ArrayName("2"): None}, "key", False, piece)
    assert loads == [2]


def test_a_sentence_models_output_needs_every_block(llama, loads):
    folder = save_sentence_model(Path("sentence"), llama)
    assert_as_whole(folder, ["1"])
    assert np.isfinite(layerprobe.extract(folder, TEXT, layers="output").pool("output")).all()
    assert loads == [1, None, 1, None]


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_is_attached_to_the_lower_blocks(tokenizer, loads):
    base = save_transformer(Path("base").absolute(), "bert", tokenizer, **DEEP)
    model = transformers.AutoModel.from_pretrained(base)
    save_adapter(Path("adapter"), model, target_modules="all-linear", use_dora=True, bias="all")
    assert_as_whole("./adapter", ["2"])
    assert loads == [1, 2, None]


def test_random_weights_are_drawn_whole(llama, loads):
    assert_as_whole(f"{llama}@random_init=true", ["1"], 0)
    assert loads == [None, None]


@pytest.mark.parametrize(("groups", "expected"), [(1, [None]), (2, [1, None])])
def test_shared_blocks_are_all_loaded(groups, expected, tokenizer, loads):
    folder = save_transformer(Path("m"), "albert", tokenizer, **DEEP, num_hidden_groups=groups)
    store = layerprobe.extract(folder, TEXT, layers=1, dtype="float32")
    assert loads == expected
    assert relative_error(store.sentence(0, 1).values, hidden_states(folder, TEXT)[0][1]) < 1e-4


def test_a_model_that_uses_an_upper_weight_early_is_loaded_whole(llama, loads, monkeypatch, capsys):
    forward = transformers.LlamaModel.forward

    def reaching_up(self, input_ids, **options):
        states = self.layers[-1].self_attn.o_proj(self.embed_tokens(input_ids))
        return forward(self, inputs_embeds=states, **options)

    monkeypatch.setattr(transformers.LlamaModel, "forward", reaching_up)
    assert_as_whole(llama, ["1"])
    assert loads == [1, None, None]
    assert "lower layers use weights of its upper blocks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "3.mlp.up" not in k}, "lacks 1 .*3.mlp.up"),
        (lambda w: w | {"layers.3.mlp.up_proj.weight": torch.ones(2, 2)}, r"has shape \(2, 2\)"),
        (lambda w: w | {"layers.3.mlp.up_proj.scale": torch.ones(1)}, "would be wrong"),
    ],
)
def test_the_weights_of_unread_blocks_are_checked_too(edit, message, llama):
    edit_weights(llama, edit)
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(llama, TEXT, layers=1)


def test_a_warning_is_issued_once_and_kept_at_any_depth(llama, capsys):
    edit_weights(llama, lambda w: w | {"layers.4.mlp.up_proj.weight": torch.ones(2, 2)})
    (warning,) = read_header(layerprobe.extract(llama, TEXT, layers=2).path).warnings
    assert "more blocks" in warning and capsys.readouterr().err.count(warning) == 1


def test_a_sweep_its_timing_and_its_export_never_load_the_top_block(llama, loads, monkeypatch):
    pytest.importorskip("sentence_transformers")
    monkeypatch.setattr("layerprobe.exporter.truncation.load_model", loading.load_model)
    options = {"tasks": "starter-tense", "limit": 40, "protocol": "quick"}
    layerprobe.sweep(llama, layers="1,2", **options).recommend()
    layerprobe.export(llama, layers=2, pooling="mean", out="exported")
    assert None not in loads and loads[-1] == 3


BLOCK = 32 * (32 + 16 + 16 + 32) + 3 * 32 * 64
"""The weights in the matrices of one of the Llama's blocks."""


def weight_bytes(tokenizer, blocks, itemsize):
    """The embeddings, every norm, so many blocks, and one random matrix for any others."""
    random = 32 * 64 if blocks < 4 else 0
    return itemsize * (32 * len(tokenizer) + 9 * 32 + blocks * BLOCK + random)


@pytest.fixture
def with_free(monkeypatch):
    monkeypatch.setattr(fitting, "RESERVE_BYTES", 0)
    monkeypatch.setattr(fitting.cuda, "gpu_count", lambda: 0)
    return lambda size: monkeypatch.setattr(fitting, "free_memory", lambda device: size)


@pytest.fixture
def half_llama(llama):
    edit_weights(llama, lambda weights: {k: v.bfloat16() for k, v in weights.items()})
    return llama


def test_a_refusal_names_options_that_do_fit(half_llama, tokenizer, with_free, cli, loads):
    with_free(weight_bytes(tokenizer, 2, 4))
    command = "extract", half_llama, "--tasks", "starter-tense", "--limit", 20
    for dry_run in ([], ["--dry-run"]):
        status, _, error = cli(*command, *dry_run)
        assert status == 2 and not loads and not Path("cache").exists()
    assert stated(error, "needs") == pytest.approx(weight_bytes(tokenizer, 4, 4), abs=50)
    options = re.findall(r"(--\w+ \S+) \(", error)
    assert options == ["--layers 0-2", "--precision bf16"]
    assert stated(error, r"bf16 \(") == pytest.approx(weight_bytes(tokenizer, 4, 2), abs=50)
    assert [cli(*command, *option.split())[0] for option in options] == [0, 0]
    assert cli(*command, "--layers", 3)[0] == 2


def test_weights_that_are_mapped_only_get_a_warning(llama, tokenizer, with_free, capsys):
    with_free(weight_bytes(tokenizer, 2, 4))
    layerprobe.extract(llama, TEXT)
    assert re.search("from the disk again.*--layers 0-2", capsys.readouterr().err)


def test_a_cap_refuses_a_sweep_before_anything_is_loaded(half_llama, cli, loads):
    command = "sweep", half_llama, "--tasks", "starter-tense", "--limit", 20, "--memory", "20MB"
    for layers, loaded in (("all", []), ("3", [1])):
        status, _, error = cli(*command, "--layers", layers)
        assert status == 2 and loads == loaded and not Path("runs").exists()
        assert re.search(r"--memory is 20.0 MB.*fit with --memory [\d.]+GB", error)


def test_random_weights_that_do_not_fit_are_not_drawn(llama, tokenizer, with_free, monkeypatch):
    with_free(weight_bytes(tokenizer, 3, 4))
    monkeypatch.delattr(loading, "seeded")
    with pytest.raises(ModelTooLarge, match="Fewer layers would not help"):
        layerprobe.extract(f"{llama}@random_init=true", TEXT, layers=1)


def test_gpus_take_what_fits_one_and_share_what_does_not(llama, tokenizer, monkeypatch):
    model = transformers.AutoModel.from_pretrained(llama)
    sizes, room = WeightSizes.of(model, model, []), weight_bytes(tokenizer, 2, 4)
    monkeypatch.setattr(fitting, "_gpu_room", lambda gpu: room)
    monkeypatch.setattr(fitting, "_free_on_host", lambda: 7)

    def budget(blocks, gpus):
        devices = [torch.device("cuda", i) for i in range(gpus)]
        return fitting.gpu_budget(sizes, fitting.LoadRequest("m", torch.float32, devices, blocks))

    assert budget(2, 1) is None
    assert budget(3, 2) == {0: room, 1: room, "cpu": 7}
    with pytest.raises(ModelTooLarge, match=r"3 of its 4 blocks.*--layers 0-2.*--precision bf16"):
        budget(3, 1)


@pytest.mark.gpu
def test_lower_blocks_go_straight_to_the_gpu(llama, loads):
    assert_as_whole(llama, ["2"], device="cuda")
    assert loads == [1, 2, None]


def test_a_saved_probe_loads_only_the_blocks_that_it_reads(llama, loads):
    frame = table(classes=2)
    results = layerprobe.sweep(llama, tasks=frame, layers="2.head1", pooling="last")
    loads.clear()
    assert_predicts(results.probe(), *scored_inputs(frame, results))
    assert loads == [2]
