"""The Universal Sentence Encoder on small SavedModels, against NumPy."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.use import files
from layerprobe.encoders.use.session import TensorFlowGraph, require_tensorflow, tensorflow
from layerprobe.encoders.use.tokens import words_of
from layerprobe.encoders.use.untrained import untrained_values
from layerprobe.extraction.settings import Settings
from tests.support.use_models import LIMIT, OUTPUT_WIDTH, WIDTH, PlainUse, save_use

try:
    require_tensorflow("This file")
except LayerprobeError as missing:
    pytest.skip(str(missing), allow_module_level=True)

TEXT = ["The owl hunts, at night.", "a b", "c d", "well-known café", "?", "go " * 200]


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    return cache(lambda *how: save_use(tmp_path_factory.mktemp("use") / "model", *how))


def run(encoder, weights, text=TEXT, layers="all,output", **settings):
    return layerprobe.extract(
        encoder, text, weights=weights, layers=layers, dtype="float32", **settings
    )


def authors_vectors(folder, version, text):
    """What the model's documented call gives."""
    tf = tensorflow()
    model = tf.saved_model.load(str(folder), tags=[] if version == 1 else None)
    (vectors,) = model.signatures["default" if version == 1 else "serving_default"](
        tf.constant(text)
    ).values()
    return vectors.numpy()


def archive_of(folder):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        tar.add(folder, ".")
    return content.getvalue()


@pytest.mark.parametrize("version", [1, 2])
def test_every_dan_layer_is_one_vector_per_sentence(version, saved, capsys):
    store = run("use-dan", saved("dan", version), [*TEXT, ""])
    for layer in ("0", "1", "2", "output"):
        expected = [PlainUse("dan")(text)[layer] for text in TEXT]
        np.testing.assert_allclose(store.pool(layer)[:-1], expected, atol=1e-5)
        assert not store.pool(layer)[-1].any()
    expected = authors_vectors(saved("dan", version), version, TEXT)
    np.testing.assert_allclose(store.pool("output")[:-1], expected, atol=1e-6)
    notices = capsys.readouterr().err
    assert "DNN/ResidualHidden_1/sum" in notices
    assert "runs alone" not in notices


@pytest.mark.parametrize("version", [1, 2])
def test_transformer_layers_have_the_graphs_own_tokens(version, saved, capsys):
    store = run("use-transformer", saved("transformer", version))
    for row, text in enumerate(TEXT):
        expected = PlainUse("transformer")(text)
        np.testing.assert_allclose(store.pool("output")[row], expected.pop("output"), atol=1e-5)
        for layer, values in expected.items():
            np.testing.assert_allclose(store.sentence(row, layer).values, values, atol=1e-5)
        assert store.sentence(row, 0).tokens == PlainUse.tokens(text)[:LIMIT]
    assert store.sentence(3, 1).token_word.tolist() == [-1, 0, 0, 1, -1]
    assert store.sentence(3, 1).special.tolist() == [True, False, False, False, True]
    notices = capsys.readouterr().err
    assert "1 row(s) were" in notices
    assert "runs alone" not in notices


@pytest.mark.parametrize(("kind", "quirk"), [("transformer", "leaks"), ("dan", "mixes")])
def test_a_graph_that_depends_on_its_batch_gives_each_sentence_its_own_vector(
    kind, quirk, saved, capsys
):
    folder = saved(kind, 1, quirk)
    expected = [PlainUse(kind)(text)["output"] for text in TEXT]
    assert np.abs(authors_vectors(folder, 1, TEXT) - expected).max() > 0.01
    # Padding does no harm in batches of one length, which take the graph's tokens to know.
    for tensors, alone in (("auto", quirk == "mixes"), ("none", True)):
        store = run(f"use-{kind}@tensors={tensors}", folder)
        np.testing.assert_allclose(store.pool("output"), expected, atol=1e-5)
        assert ("runs alone" in capsys.readouterr().err) == alone


@pytest.mark.parametrize(("kind", "quirk"), [("dan", "unnamed"), ("transformer", "fixed")])
def test_output_works_alone_where_no_inner_layer_can_be_trusted(kind, quirk, saved, capsys):
    store = run(f"use-{kind}", saved(kind, 1, quirk), layers="all")
    assert "has only the layer output" in capsys.readouterr().err
    expected = [PlainUse(kind)(text)["output"] for text in TEXT]
    np.testing.assert_allclose(store.pool("all"), expected, atol=1e-5)


def test_tensors_names_the_layers(saved):
    names = "Layer_0/ffn/sum:0, EncoderTransformer/hidden_layers/tanh_layer_0/Tanh"
    store = run("use-transformer", saved("transformer", 2), options={"tensors": names})
    expected = PlainUse("transformer")(TEXT[0])
    np.testing.assert_allclose(store.sentence(0, 0).values, expected["1"], atol=1e-5)
    np.testing.assert_allclose(store.pool(1, "none/l2")[0], expected["output"], atol=1e-5)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("tensors=sum", "fits 2 tensors"),
        ("tensors=Encoder_en/DNN/ResidualHiden_0/sum", "Did you mean '.*ResidualHidden_0/sum'"),
        ("tensors=ResidualHidden_0/sum:3", "only has 1 output"),
        ("tensors=text_preprocessor/StringLower", "does not hold float vectors"),
        ("tensors=w0/kernel/part_0", "neither one row for each sentence"),
        ("tensors=a,,b", "comma list"),
        ("version=5", "Unknown use-dan version '5'"),
    ],
)
def test_bad_options_are_named_before_any_work(option, message, saved, tmp_path):
    with pytest.raises(LayerprobeError, match=message):
        run(f"use-dan@{option}", saved("dan", 1))
    assert not (tmp_path / "cache").exists()


def test_another_precision_is_refused(saved):
    with pytest.raises(LayerprobeError, match="fp32 only"):
        run("use-dan", saved("dan", 1), precision="bf16")


@pytest.mark.parametrize("version", [1, 2])
def test_the_untrained_model_is_seeded_and_keeps_no_trained_weight(version, saved):
    def vectors(seed, cache):
        name = f"use-dan@random_init=true@init_seed={seed}"
        return run(name, saved("dan", version), cache=cache).pool("concat:all+output")

    first = vectors(1, "a")
    np.testing.assert_array_equal(first, vectors(1, "b"))
    assert np.abs(first - vectors(2, "a")).max(0).min() > 1e-3
    model = TensorFlowGraph(saved("transformer", version), 1, inline=True)
    drawn = dict(untrained_values(model.dataflow, 1))
    assert len(drawn) == 3 + 5 * 3 + 2
    assert (drawn["w0/scale"] == 1).all()
    assert not drawn["wtop/bias"].any()
    kernels = np.concatenate([values.ravel() for name, values in drawn.items() if "kernel" in name])
    assert kernels.var() == pytest.approx(1 / WIDTH, rel=0.2)
    (top,) = [name for name in model.dataflow.nodes if name.endswith("tanh_layer_0/Tanh")]
    pooled = next(model.dataflow.inputs(top.replace("Tanh", "Tensordot/Reshape")))
    before, after = model.run([pooled, f"{top}:0"], TEXT)
    kernel = np.concatenate([drawn[f"wtop/kernel/part_{i}"] for i in (0, 1)])
    np.testing.assert_allclose(after, np.tanh(before @ kernel), atol=1e-5)


def test_a_frozen_graph_runs_but_refuses_random_init(saved):
    folder = saved("dan", 1, "frozen")
    expected = PlainUse("dan")(TEXT[0])["1"]
    np.testing.assert_allclose(run("use-dan", folder).pool(1)[0], expected, atol=1e-5)
    with pytest.raises(LayerprobeError, match="frozen"):
        run("use-dan@random_init=true", folder)


def test_a_sweep_is_quiet_and_a_finished_one_loads_nothing(saved, cli, monkeypatch):
    command = ["sweep", "use-dan", "--weights", saved("dan", 2), "--layers", "1,output"]
    command += ["--tasks", "starter-subj-number", "--limit", "20"]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, "-m", "layerprobe", *command],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not any(word in done.stderr for word in ("tensorflow", "absl", ".cc:"))
    monkeypatch.delattr("layerprobe.encoders.use.encoder.TensorFlowGraph")
    assert cli(*command, "--out", "again")[0] == 0
    results = layerprobe.load_results("again").table
    assert {*zip(results.layers, results.pooling, strict=True)} == {
        ("1", "none"),
        ("output", "none"),
    }


def test_a_missing_extra_gives_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    status, _, error = cli("layers", "use-dan")
    assert status == 2
    assert "pip install 'layerprobe[tensorflow]'" in error


def test_a_version_downloads_once(server, saved, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "HUB", server.url)
    query = "?tf-hub-format=compressed"
    server.files[f"/universal-sentence-encoder/1{query}"] = archive_of(saved("dan", 1))
    server.files[f"/universal-sentence-encoder-large/5{query}"] = archive_of(saved("dan", 2))
    for _ in range(2):
        assert Settings().open_encoder("use-dan@version=1").label == "use-dan@version=1"
        assert Settings().open_encoder("use-transformer").label == "use-transformer"
        server.files.clear()
    assert all(path.is_dir() for path in (tmp_path / "downloads/use").iterdir())
    status, out, _ = cli("layers", "use-dan@version=1")
    assert (status, out.split()[-3:]) == (0, ["output", str(OUTPUT_WIDTH), "sentence"])


@pytest.mark.parametrize("reply", [None, b"", b"<html>Sign in</html>", "half"])
def test_a_bad_download_leaves_nothing(reply, server, saved, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "HUB", server.url)
    whole = archive_of(saved("dan", 1))
    path = "/universal-sentence-encoder/4?tf-hub-format=compressed"
    server.files[path] = whole[: len(whole) // 2] if reply == "half" else reply
    status, _, error = cli("layers", "use-dan")
    assert status == 2
    assert server.url + path in error
    assert "--weights" in error
    assert not list((tmp_path / "downloads/use").iterdir())


def test_a_model_is_the_same_however_it_is_packed(saved, tmp_path):
    folder = saved("dan", 1)
    shutil.copytree(folder, tmp_path / "both/universal-sentence-encoder_4")
    shutil.copytree(saved("dan", 2), tmp_path / "both/universal-sentence-encoder-large_5")
    packed = [shutil.make_archive("model", kind, folder.parent) for kind in ("zip", "gztar", "tar")]
    labels = {
        Settings(weights=weights).open_encoder("use-dan").label
        for weights in (folder, folder.parent, folder / "saved_model.pb", "both", *packed)
    }
    assert len(labels) == 1
    with (tmp_path / "both/universal-sentence-encoder_4/assets/tokens.txt").open("a") as file:
        file.write("another\n")
    assert Settings(weights="both").open_encoder("use-dan").label not in labels


@pytest.mark.parametrize(("name", "kind"), [("../out", tarfile.REGTYPE), ("in", tarfile.SYMTYPE)])
def test_an_archive_writes_only_plain_files_in_its_folder(name, kind, tmp_path):
    with tarfile.open("model.tar", "w") as tar:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, str(tmp_path)
        tar.addfile(member)
    with pytest.raises(LayerprobeError, match="a link or lies outside"):
        run("use-dan", "model.tar")
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["model.tar"]


def _halve(path: Path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, 'copy" does not exist'),
        (lambda f: (f / "saved_model.pb").unlink(), "exactly one saved_model.pb; found none"),
        (lambda f: _halve(f / "saved_model.pb"), "saved_model.pb is truncated"),
        (lambda f: shutil.rmtree(f / "variables"), "could not load .*variables"),
        (lambda f: _halve(next(f.glob("variables/*.data*"))), "could not load .*bytes"),
        (lambda f: shutil.rmtree(f / "assets"), "could not load .*tokens.txt"),
    ],
)
def test_bad_files_are_named_before_any_work(damage, message, saved, tmp_path):
    damage(shutil.copytree(saved("dan", 1), tmp_path / "copy"))
    with pytest.raises(LayerprobeError, match=message):
        run("use-dan", tmp_path / "copy")
    assert not (tmp_path / "cache").exists()


@given(*[st.lists(st.text("ab", min_size=1, max_size=3), max_size=3)] * 2)
def test_a_token_is_tied_to_a_word_only_if_every_reading_agrees(tokens, words):
    text = " ".join(words)
    readings = [
        [text[:start].count(" ") for start in starts]
        for starts in combinations(range(len(text)), len(tokens))
        if all(text.startswith(token, start) for token, start in zip(tokens, starts, strict=True))
        and all(a + len(t) <= b for t, a, b in zip(tokens, starts, starts[1:], strict=False))
    ]
    options = [{reading[i] for reading in readings} for i in range(len(tokens))]
    expected = [candidates.pop() if len(candidates) == 1 else -1 for candidates in options]
    assert words_of(["<S>", *tokens], [word.upper() for word in words]) == [-1, *expected]
