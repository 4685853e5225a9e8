"""ELMo, against TensorFlow's and AllenNLP's outputs and a plain implementation."""

import json
import shutil
import sys

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.elmo import files
from layerprobe.encoders.elmo.characters import character_ids
from layerprobe.encoders.elmo.network import WARM_UP, ElmoNetwork
from layerprobe.encoders.step_order import shared_prefixes
from tests.support.models import save_elmo
from tests.support.plain_elmo import PlainElmo


@pytest.fixture
def fixture(shared):
    return shared / "fixtures" / "elmo"


def run(weights, text, state="warm", **settings):
    settings = {"pretokenized": True, "dtype": "float32", **settings}
    return layerprobe.extract(f"elmo@state={state}", text, weights=weights, **settings)


def layers_of(store, row):
    return np.stack([store.sentence(row, layer).values for layer in range(3)])


@pytest.mark.parametrize("batch_tokens", [8192, 20])
@pytest.mark.parametrize("stream", range(3))
def test_carry_matches_tensorflow(stream, batch_tokens, fixture, monkeypatch):
    monkeypatch.setattr(ElmoNetwork, "cpu_batch_tokens", batch_tokens)
    text = json.loads((fixture / "sentences.json").read_text())[stream]
    store = run(fixture, text, "carry")
    with h5py.File(fixture / f"lm_embeddings_{stream}.hdf5") as expected:
        for row in range(len(text)):
            top = np.concatenate(expected[str(row)][...], axis=1)
            np.testing.assert_allclose(store.sentence(row, 2).values, top, atol=1e-5, rtol=0)


def test_zero_state_matches_allennlp(fixture):
    text = json.loads((fixture / "reset_state_sentences.json").read_text("utf-8"))
    store = run(fixture, [" ".join(words) for words in text], "zero")
    with h5py.File(fixture / "reset_state_layers.hdf5") as expected:
        for row, words in enumerate(text):
            np.testing.assert_array_equal(character_ids(words, 50) + 1, expected[f"char_ids/{row}"])
            found = layers_of(store, row)
            np.testing.assert_allclose(found, expected[f"layers/{row}"], atol=1e-5, rtol=0)


def test_layer_0_matches_the_authors_token_embeddings(fixture):
    words = (fixture / "vocab_test.txt").read_text("utf-8").split()
    with h5py.File(fixture / "elmo_token_embeddings.hdf5") as file:
        expected = np.tile(file["embedding"][...], 2)
    np.testing.assert_allclose(run(fixture, words, layers=0).pool(0), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("onednn", [True, False])
def test_the_fast_path_matches_a_plain_implementation(onednn, tiny_elmo, sentences, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    text = [*sentences[:40], "a b", "a b c", "c b", "b", "x" * 60]
    store = run(tiny_elmo, text, "zero")
    for row, expected in enumerate(PlainElmo(tiny_elmo)([line.split() for line in text])):
        np.testing.assert_allclose(layers_of(store, row), expected, atol=1e-5)


def test_warm_is_the_state_that_the_warm_up_leaves(tiny_elmo):
    warm = run(tiny_elmo, ["something else", "owls hunt"])
    carried = run(tiny_elmo, [*WARM_UP, "owls hunt"], "carry")
    np.testing.assert_allclose(layers_of(warm, 1), layers_of(carried, -1), atol=1e-6)
    cold = run(tiny_elmo, ["owls hunt"], "zero")
    assert np.abs(layers_of(warm, 1) - layers_of(cold, 0)).max() > 1e-3


@pytest.mark.parametrize("state", ["warm", "zero"])
def test_state_does_not_leak_between_batches(state, tiny_elmo, sentences, monkeypatch):
    monkeypatch.setattr(ElmoNetwork, "cpu_batch_tokens", 64)
    among = run(tiny_elmo, ["owls hunt", *sentences[:30], "owls hunt"], state)
    alone = layers_of(run(tiny_elmo, ["owls hunt"], state), 0)
    for row in (0, -1):
        np.testing.assert_allclose(layers_of(among, row), alone, atol=1e-6)
    assert f"state={state}" in str(among)


def test_carry_keeps_duplicates_and_empty_rows_in_order(tiny_elmo):
    vectors = run(tiny_elmo, ["owls hunt", "", "owls hunt"], "carry").pool(2)
    assert not vectors[1].any()
    assert np.abs(vectors[0] - vectors[2]).max() > 1e-4


def test_carry_resumes_with_the_right_state(tiny_elmo, sentences, small_shards, monkeypatch):
    monkeypatch.setattr(ElmoNetwork, "cpu_batch_tokens", 64)
    store = run(tiny_elmo, sentences[:30], "carry")
    expected = store.pool(2)
    next(store.path.glob("parts/*/layers/2/c/2/0")).unlink()
    np.testing.assert_array_equal(run(tiny_elmo, sentences[:30], "carry").pool(2), expected)


def test_the_untrained_model_depends_on_its_seed_and_sizes_alone(tiny_elmo, tmp_path):
    other = shutil.copytree(tiny_elmo, tmp_path / "other")
    architecture = files.read_options(other / "options.json")
    with h5py.File(other / "weights.hdf5", "w") as file:
        file.update(files.untrained_weights(architecture, 1))

    def untrained(weights, seed):
        options = {"random_init": True, "init_seed": seed}
        return layers_of(run(weights, ["owls hunt"], "zero", options=options), 0)

    np.testing.assert_allclose(
        untrained(tiny_elmo, 1), PlainElmo(other)([["owls", "hunt"]])[0], atol=1e-5
    )
    np.testing.assert_array_equal(untrained(tiny_elmo, 2), untrained(other, 2))
    for different in (untrained(tiny_elmo, 2), layers_of(run(tiny_elmo, ["owls hunt"], "zero"), 0)):
        assert np.abs(untrained(tiny_elmo, 1) - different).max((1, 2)).min() > 0.01


def test_without_allennlp_its_backend_gives_the_recipe(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "allennlp", None)
    status, _, error = cli("layers", "elmo", "--set", "backend=allennlp")
    assert status == 2
    assert "pip install --no-deps allennlp==2.10.1" in error


def test_raw_text_is_split_by_moses(tiny_elmo):
    text = ["Don't go, R&D!"]
    words = run(tiny_elmo, text, pretokenized=False).sentence(0, 0).words
    assert words == ["Don", "'t", "go", ",", "R", "&", "D", "!"]
    assert run(tiny_elmo, text).sentence(0, 0).words == ["Don't", "go,", "R&D!"]


@given(st.lists(st.lists(st.integers(0, 2), max_size=5), min_size=1, max_size=8), st.booleans())
def test_each_distinct_prefix_is_one_node(text, backward):
    ids = np.array([word for words in text for word in words], int)
    schedule = shared_prefixes(ids, np.array([len(words) for words in text]), 9, backward)
    paths, level = [], [()]
    nodes = iter(zip(schedule.parents, schedule.words, strict=True))
    for size in schedule.sizes:
        level = [(*level[parent], word) for parent, word in (next(nodes) for _ in range(size))]
        paths += level
    read = [
        (9, *(words[i:][::-1] if backward else words[: i + 1]))
        for words in text
        for i in range(len(words))
    ]
    assert [paths[node] for node in schedule.token_nodes] == read
    assert len(paths) == len(set(read)) + 1


@pytest.mark.parametrize(
    ("sizes", "millions"), [((1024, 128, 1), 13.6), ((2048, 256, 1), 28.0), ((4096, 512, 2), 93.6)]
)
def test_the_official_sizes_run(sizes, millions, tmp_path):
    folder = save_elmo(tmp_path / "elmo", *sizes)
    shapes = files.read_options(folder / "options.json").shapes().values()
    assert round(sum(map(np.prod, shapes)) / 1e6, 1) == millions
    expected = PlainElmo(folder)([["Owls", "hunt", "."]])[0]
    found = layers_of(run(folder, ["Owls hunt ."], "zero"), 0)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    shutil.rmtree(folder)


def publish(server, tiny_elmo, name):
    model = files.MODELS[name]
    for ending in ("options.json", "weights.hdf5"):
        server.files[f"/{model}/elmo_{model}_{ending}"] = (tiny_elmo / ending).read_bytes()
    return f"/{model}/elmo_{model}_weights.hdf5"


@pytest.mark.parametrize("name", files.MODELS)
def test_weights_download_once_from_the_first_live_mirror(
    name, server, tiny_elmo, cli, monkeypatch
):
    monkeypatch.setattr(files, "MIRRORS", [f"{server.url}/dead", server.url])
    publish(server, tiny_elmo, name)
    status, out, _ = cli("extract", name, "--layers", "0,1,2", "--limit", 5)
    assert status == 0
    assert layerprobe.open_store(out.strip()).pool("concat:all", tasks="starter").shape == (131, 48)
    server.files.clear()
    assert cli("layers", name)[0] == 0


@pytest.mark.parametrize("reply", [None, b"", b"<html>Not here</html>", "half"])
def test_a_bad_download_leaves_nothing(reply, server, tiny_elmo, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MIRRORS", [server.url])
    path = publish(server, tiny_elmo, "elmo")
    server.files[path] = server.files[path][:9000] if reply == "half" else reply
    status, _, error = cli("extract", "elmo")
    assert status == 2
    assert server.url + path in error
    assert "--weights" in error
    assert [path.suffix for path in (tmp_path / "downloads/elmo").iterdir()] == [".json"]


def test_a_folder_of_several_models_is_read_by_official_name(tmp_path):
    for name, width in (("elmo-small", 4), ("elmo-medium", 6)):
        save_elmo(tmp_path / "all", 8, width, 1, [[1, 4]], f"elmo_{files.MODELS[name]}_")
    assert layerprobe.extract("elmo-medium", ["a"], weights="all").pool(0).shape == (1, 12)
    one_file = next((tmp_path / "all").glob("*128*hdf5"))
    assert layerprobe.extract("elmo", ["a"], weights=one_file).pool(0).shape == (1, 8)
    with pytest.raises(LayerprobeError, match=r"exactly one \*options.json; found elmo_"):
        layerprobe.extract("elmo", ["a"], weights="all")


def _edit_options(folder, change):
    options = json.loads((folder / "options.json").read_text())
    change(options["lstm"])
    (folder / "options.json").write_text(json.dumps(options))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: shutil.rmtree(f), 'copy" does not exist'),
        (lambda f: (f / "weights.hdf5").unlink(), r"\*weights.hdf5; found none"),
        (
            lambda f: (f / "weights.hdf5").write_bytes((f / "weights.hdf5").read_bytes()[:-100]),
            "weights.hdf5 is truncated",
        ),
        (lambda f: (f / "options.json").write_text("{"), "options.json is not an ELMo options"),
        (lambda f: _edit_options(f, lambda o: o.pop("dim")), "lacks the key 'dim'"),
        (
            lambda f: _edit_options(f, lambda o: o.update(dim=16)),
            r"Cell0/LSTMCell/W_0 has shape \(16, 128\).*\(16, 64\)",
        ),
        (
            lambda f: _edit_options(f, lambda o: o.update(n_layers=3)),
            "Cell2/LSTMCell/W_0 is missing",
        ),
    ],
)
def test_bad_files_are_named_before_any_work(damage, message, tiny_elmo, tmp_path):
    damage(shutil.copytree(tiny_elmo, tmp_path / "copy"))
    with pytest.raises(LayerprobeError, match=message):
        run(tmp_path / "copy", ["a"])
    assert not (tmp_path / "cache").exists()
