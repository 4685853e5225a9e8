"""Extraction into a store: what is stored, what is reused and what is mended."""

import json
import shutil

import numpy as np
import pytest
import torch
import zarr
from torch import nn

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.encoders.base import Network, Tap
from layerprobe.encoders.huggingface.network import HuggingFaceNetwork
from layerprobe.extraction.compute import BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.extraction.settings import Settings
from layerprobe.store.part import ArrayName
from layerprobe.store.writer import ShardWriter
from tests.support.models import generated_sentences, save_overflowing_gpt2
from tests.support.plain_transformer import hidden_states, relative_error

EVERY_POOLING = "mean+max+min+first+last"


@pytest.fixture(autouse=True)
def _small_pieces(small_shards, monkeypatch):
    monkeypatch.setattr(HuggingFaceNetwork, "cpu_batch_tokens", 128)
    monkeypatch.setattr("layerprobe.extraction.batching.MAX_DEVICE_TOKENS", 256)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_plain_zarr_reads_everything(tiny_bert, sentences, recwarn):
    text = ["either/or", *sentences[:50], "", "either/or"]
    root = zarr.open_group(layerprobe.extract(tiny_bert, text, dtype="float32").path, mode="r")
    assert root.attrs["format_version"] == 1
    assert root.attrs["versions"]["torch"] == torch.__version__
    ((_, part),) = root["parts"].groups()
    rows, offsets, layer = part["rows"][...], part["tokens/offsets"][...], part["layers/2"]
    assert part["text"][...][rows].tolist() == text
    assert part["text"].shape == (52,)
    assert layer.metadata.dimension_names == ("tokens", "width")
    for row, states in zip(rows, hidden_states(tiny_bert, text), strict=True):
        assert relative_error(layer[offsets[row] : offsets[row + 1]], states[2]) < 1e-4
    assert len(dict(root.members(max_depth=None))) > 15
    assert not [warning for warning in recwarn if "zarr" in warning.filename]


@pytest.mark.parametrize("special", ["keep", "drop"])
@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_vectors_are_the_pooled_rounded_tokens(keep, special, tiny_bert, sentences):
    text = [*sentences[:80], "", sentences[3]]
    exact = layerprobe.extract(tiny_bert, text, dtype="float32")
    store = layerprobe.extract(
        tiny_bert, text, keep=keep, pooling=EVERY_POOLING, special_tokens=special
    )
    found = store.pool(2, EVERY_POOLING, special_tokens=special)
    for row in range(len(text)):
        tokens = exact.sentence(row, 2).values.astype(np.float16).astype(np.float64)
        tokens = tokens[1:-1] if special == "drop" else tokens
        tokens = tokens if len(tokens) else np.zeros((1, 32))
        expected = [tokens.mean(0), tokens.max(0), tokens.min(0), tokens[0], tokens[-1]]
        np.testing.assert_allclose(found[row], np.concatenate(expected), atol=1e-6)
    assert bool(list(store.path.glob("parts/*/layers"))) == (keep == "tokens")


def test_the_order_of_the_file_changes_no_bit(tiny_bert, sentences):
    forward, backward = (
        layerprobe.extract(tiny_bert, t).pool(3) for t in (sentences, sentences[::-1])
    )
    np.testing.assert_array_equal(forward, backward[::-1])


def test_two_devices_share_the_text(tiny_bert, sentences):
    one, two = (
        layerprobe.extract(tiny_bert, sentences, device=d, out=d) for d in ("cpu", "cpu,cpu")
    )
    np.testing.assert_array_equal(one.pool("concat:all"), two.pool("concat:all"))


def test_only_what_is_new_is_computed(tiny_bert, sentences, computed):
    store = layerprobe.extract(tiny_bert, sentences + sentences, layers=1)
    assert sorted(computed) == sorted(sentences)
    before = contents(store.path)
    computed.clear()
    layerprobe.extract(tiny_bert, sentences + sentences, layers=1)
    layerprobe.extract(tiny_bert, sentences + sentences, layers=1, keep="pooled", pooling="max")
    assert (computed, contents(store.path)) == ([], before)
    layerprobe.extract(tiny_bert, sentences + sentences, layers="1,2")
    after = contents(store.path)
    assert {path: after[path] for path in before} == before
    added = ["-".join(path.parts) for path in after.keys() - before.keys()]
    assert all("layers-2" in name or "norms-2" in name for name in added)


def test_deeper_blocks_do_not_run(tiny_bert, monkeypatch):
    encoder, reached = Settings().open_encoder(tiny_bert), []
    network = encoder.networks[0]
    network.taps["3"].module.register_forward_pre_hook(lambda *_: reached.append(True))
    worker = BatchRunner(
        network, make_plan(Corpus.of_text(["a"], True), encoder), encoder.layer_spec, False
    )
    list(worker.run(0, 1, {ArrayName("1"): OutputSpec("float16")}))
    assert not reached
    list(worker.run(0, 1, {ArrayName("3"): OutputSpec("float16")}))
    assert reached


def test_values_are_copied_before_an_in_place_operation(tiny_elmo):
    class Overwriting(Network):
        device, padding = torch.device("cpu"), "packed"
        model = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))

        def __init__(self):
            self.taps = {"0": Tap(self.model[0]), "1": Tap(self.model[1])}

        def start(self, text, tokenized):
            return lambda batch: self.model(-torch.ones(len(batch.ids), 2))

    plan = make_plan(
        Corpus.of_text(["a b"], True), Settings(weights=tiny_elmo).open_encoder("elmo")
    )
    worker = BatchRunner(Overwriting(), plan, LayerSpec({"0": 2, "1": 2}), stateful=False)
    (batch,) = worker.run(0, 1, dict.fromkeys(map(ArrayName, "01"), OutputSpec("float32")))
    assert (batch.outputs.wait()[ArrayName("0")] == -1).all()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage", "most"),
    [
        ("layers/2/c/3/0", lambda path: path.unlink(), 60),
        ("layers/2/c/3/0", flip_a_bit, 60),
        ("layers/2/records/3.json", lambda path: path.unlink(), 60),
        ("layers/2/zarr.json", lambda path: path.write_text("{"), 300),
        ("layers/2", shutil.rmtree, 300),
        ("tokens/offsets/c/0", lambda path: path.unlink(), 0),
        ("rows/c/0", flip_a_bit, 0),
    ],
)
def test_damage_is_an_error_and_a_rerun_mends_it(
    pattern, damage, most, tiny_bert, sentences, computed
):
    path = layerprobe.extract(tiny_bert, sentences).path
    before = contents(path)
    damage(next(path.glob(f"parts/*/{pattern}")))
    assert len(layerprobe.open_store(path).verify()) == 1
    with pytest.raises(LayerprobeError, match="again"):
        layerprobe.open_store(path).pool(2)
    computed.clear()
    assert layerprobe.extract(tiny_bert, sentences).verify() == []
    assert len(computed) <= most
    assert contents(path) == before


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_run_resumes(error, tiny_bert, sentences, computed, monkeypatch):
    expected, write = (
        layerprobe.extract(tiny_bert, sentences, out="whole").pool(3),
        ShardWriter.write,
    )

    def failing(self, start, values):
        if start > 5000:
            raise error
        write(self, start, values)

    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "write", failing)
        with pytest.raises(type(error)):
            layerprobe.extract(tiny_bert, sentences, out="cut")
    assert "INCOMPLETE" in str(layerprobe.open_store("cut"))
    computed.clear()
    np.testing.assert_array_equal(
        layerprobe.extract(tiny_bert, sentences, out="cut").pool(3), expected
    )
    assert 0 < len(computed) < 200


def test_a_batch_that_runs_out_of_memory_is_halved(tiny_bert, sentences, monkeypatch):
    expected = layerprobe.extract(tiny_bert, sentences, dtype="float32", out="roomy").pool(3)
    start = HuggingFaceNetwork.start

    def start_with_little_memory(*given):
        def forward_or_fail(batch):
            if len(batch.ids) > 100:
                raise torch.OutOfMemoryError
            return forward(batch)

        forward = start(*given)
        return forward_or_fail

    monkeypatch.setattr(HuggingFaceNetwork, "start", start_with_little_memory)
    found = layerprobe.extract(tiny_bert, sentences, dtype="float32", out="tight").pool(3)
    assert relative_error(found, expected) < 1e-5
    with pytest.raises(LayerprobeError, match="out of memory on 112 tokens"):
        layerprobe.extract(tiny_bert, ["a " * 110])


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_a_layer_that_overflows_float16_becomes_float32(
    keep, tmp_path, tokenizer, sentences, capsys
):
    folder = save_overflowing_gpt2(tmp_path / "gpt2", tokenizer)
    store = layerprobe.extract(folder, sentences[:40], keep=keep)
    assert "layer 2 overflows float16" in capsys.readouterr().err
    expected = np.array([states[2].mean(0) for states in hidden_states(folder, sentences[:40])])
    assert expected.max() > 69000
    assert relative_error(store.pool(2), expected) < 1e-5
    assert store.verify() == []
    if keep == "tokens":
        assert [store.sentence(0, i).values.itemsize for i in range(4)] == [2, 2, 4, 2]


def test_infinite_values_are_never_stored(tmp_path, tokenizer):
    folder = save_overflowing_gpt2(tmp_path / "gpt2", tokenizer)
    with pytest.raises(LayerprobeError, match=r"NaN or infinite.*bf16"):
        layerprobe.extract(folder, ["a b"], precision="fp16")
    assert not list(tmp_path.glob("cache/**/records/*"))


def test_the_key_covers_every_setting_and_the_weights(tiny_bert, tmp_path):
    other = shutil.copytree(tiny_bert, tmp_path / "other")
    same = layerprobe.extract(other, ["a"]).path
    assert layerprobe.extract(tiny_bert, ["b"]).path == same
    weights = bytearray((other / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (other / "model.safetensors").write_bytes(weights)
    changes = [
        {"dtype": "float32"},
        {"precision": "bf16"},
        {"options": {"max_length": 8}},
        {"weights": other},
    ]
    assert len({same, *(layerprobe.extract(tiny_bert, ["a"], **c).path for c in changes)}) == 5


def test_out_must_be_new_or_the_same_store(tiny_bert, tmp_path):
    before = contents(layerprobe.extract(tiny_bert, ["a"], out="store").path)
    with pytest.raises(LayerprobeError, match="extracted with another dtype"):
        layerprobe.extract(tiny_bert, ["a"], out="store", dtype="float32")
    with pytest.raises(LayerprobeError, match="not a layerprobe store"):
        layerprobe.extract(tiny_bert, ["a"], out=tmp_path)
    assert contents(layerprobe.open_store("store").path) == before


def test_a_newer_format_is_refused(tiny_bert):
    path = layerprobe.extract(tiny_bert, ["a"]).path / "zarr.json"
    metadata = json.loads(path.read_text())
    metadata["attributes"]["format_version"] = 2
    path.write_text(json.dumps(metadata))
    with pytest.raises(LayerprobeError, match=r"format version 2.*Upgrade"):
        layerprobe.open_store(path.parent)


def test_many_sentences_make_few_files(tiny_elmo, monkeypatch):
    monkeypatch.setattr("layerprobe.store.layout.MIN_SHARD_BYTES", 16 << 20)
    store = layerprobe.extract(
        "elmo", generated_sentences(10_000), weights=tiny_elmo, pretokenized=True
    )
    assert len(contents(store.path)) < 70


def test_parts_are_chosen_by_name_and_never_guessed(tiny_bert, tmp_path):
    for content in ("one\n", "two\nthree\n"):
        (tmp_path / "notes.txt").write_text(content)
        layerprobe.extract(tiny_bert, "notes.txt", out="store")
    layerprobe.extract(tiny_bert, tasks="starter-tense", limit=2, out="store")
    store = layerprobe.open_store("store")
    assert store.pool(0, tasks="Starter-Tense").shape == (6, 32)
    with pytest.raises(LayerprobeError, match=r"has 3 parts\. Choose with `tasks`"):
        store.pool(0)
    with pytest.raises(LayerprobeError, match="2 different texts"):
        store.pool(0, tasks="notes.txt")
    ids = [path.parent.name for path in store.path.glob("parts/*/rows")]
    assert store.pool(0, tasks=ids).shape == (9, 32)


@pytest.mark.parametrize("text", [[], ["a", None], [["a", "b"]], ["\ud800"]])
def test_a_list_must_hold_text(text, tiny_bert):
    with pytest.raises(LayerprobeError, match="string"):
        layerprobe.extract(tiny_bert, text)


def test_all_means_what_extract_was_asked_for(tiny_bert, capsys):
    layerprobe.extract(tiny_bert, ["a"])
    assert layerprobe.extract(tiny_bert, ["a"], layers="1,2").pool("concat:all").shape == (1, 64)
    assert "uses 1, 2 only" in capsys.readouterr().err


def test_a_pooled_array_is_mended_even_beside_its_tokens(tiny_bert):
    layerprobe.extract(tiny_bert, ["a"], keep="pooled")
    flip_a_bit(next(layerprobe.extract(tiny_bert, ["a"]).path.glob("parts/*/pooled/1/mean/c/0/0")))
    assert layerprobe.extract(tiny_bert, ["a"], keep="pooled").verify() == []


def test_numpy_and_torch_arguments_and_a_callers_autocast(tiny_bert):
    expected = layerprobe.extract(tiny_bert, ["a b"], dtype="float32", device="cpu", out="a").pool(
        1
    )
    settings = {"dtype": np.float32, "device": torch.device("cpu"), "seed": np.int64(1)}
    with torch.autocast("cpu"):
        store = layerprobe.extract(tiny_bert, np.array(["a b"]), layers=np.arange(2), **settings)
    np.testing.assert_array_equal(store.pool(np.int64(1)), expected)
