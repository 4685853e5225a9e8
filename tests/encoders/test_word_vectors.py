"""The encoders built on word vectors: GloVe and its kin, and p-mean."""

import gzip
import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.vectors.sources import SOURCES
from tests.support.word_models import (
    PMEAN_FILES,
    as_binary,
    random_table,
    save_pmean,
    save_vectors,
)

TEXT = ["The cat zebra sat", "", "zebra", "the cat", "The cat zebra sat"]


def run(encoder, text=TEXT, weights="v.txt", **settings):
    settings = {"pretokenized": True, "dtype": "float32", **settings}
    return layerprobe.extract(encoder, text, weights=weights, **settings)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.fixture
def table():
    return save_vectors(Path("v.txt"), ["the", "cat", "sat", ","], 5)


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
@pytest.mark.parametrize("lowercase", [False, True])
def test_unknown_words_are_dropped_and_counted(lowercase, keep, table, capsys):
    store = run("glove", options={"lowercase": lowercase}, keep=keep)
    for sentence, found in zip(TEXT, store.pool(0), strict=True):
        words = (sentence.lower() if lowercase else sentence).split()
        assert_close(found, np.mean([table[w] for w in words if w in table] or [np.zeros(5)], 0))
    assert f"coverage: glove {(8 if lowercase else 6) / 11:.2%}" in capsys.readouterr().err


def test_tokens_point_at_their_words(table):
    sentence = run("fasttext", ["A cat, sat"], pretokenized=False).sentence(0, 0)
    assert (sentence.words, sentence.tokens) == (["A", "cat", ",", "sat"], ["cat", ",", "sat"])
    assert sentence.token_word.tolist() == [1, 2, 3]


def test_a_text_without_any_known_word_gives_zeros(table):
    for encoder, layer in {"word2vec": 0, "pmean": "output"}.items():
        assert not run(encoder, ["", "zebra"], layers=layer).pool(layer).any()


def test_a_sweep_stores_no_tokens_and_then_needs_no_table(table, tmp_path):
    def sweep():
        return layerprobe.sweep("glove@vectors=v.txt", tasks="starter-subj-number", limit=40)

    assert "glove (unofficial weights)" in str(sweep())
    with pytest.raises(LayerprobeError, match="no tokens for layer 0"):
        layerprobe.open_store(next(tmp_path.glob("cache/*.zarr"))).sentence(0, 0)
    for converted in tmp_path.glob("downloads/tables/*"):
        converted.unlink()
    sweep()
    assert not list(tmp_path.glob("downloads/tables/*"))


def test_content_and_options_key_the_store(table):
    first = run("glove").path
    assert run("glove@vectors=v.txt", weights=None).path == run("GloVe", weights=".").path == first
    others = ["glove@lowercase=true", "glove@random_init=true", "pmean", "pmean@lowercase=all"]
    paths = {first, *(run(encoder).path for encoder in others)}
    save_vectors(Path("v.txt"), list(table), 5, seed=1)
    assert len({*paths, run("glove").path}) == 6


@pytest.mark.parametrize("encoder", ["glove", "pmean"])
def test_random_init_vectors_depend_on_word_and_seed_alone(encoder, table):
    untrained = f"{encoder}@random_init=true"
    cat = run(untrained, ["cat", "zebra"]).pool(0, "mean")
    assert not cat[1].any() and not np.allclose(cat[0], table["cat"])
    among = run(untrained, ["the sat cat"], cache="elsewhere").sentence(0, 0).values
    assert (among[2] == cat[0]).all() and (among[0] != cat[0]).all()
    assert (run(f"{untrained}@init_seed=1", ["cat"]).pool(0, "mean")[0] != cat[0]).all()


def test_a_folder_gives_the_official_name_and_never_another_table(table):
    official = save_vectors(Path("all/glove.840B.300d.txt.gz"), ["cat"], 3)
    with pytest.raises(LayerprobeError, match=r"must hold crawl-300d-2M\.vec.*found none"):
        run("fasttext", weights="all")
    with pytest.raises(LayerprobeError, match=r"lacks G\.utf8\.gz"):
        run("pmean", weights="all")
    for name in ("a.txt", "b.txt"):
        save_vectors(Path("all", name), ["cat"], 4)
    assert_close(run("glove", ["cat"], "all").pool(0)[0], official["cat"])
    with pytest.raises(LayerprobeError, match=r"found a\.txt, b\.txt"):
        run("fasttext", weights="all")
    with pytest.raises(LayerprobeError, match="does not exist"):
        run("glove", weights="nowhere")


def test_a_download_is_checked_and_kept(server, monkeypatch):
    table = random_table(["cat"], 300)
    content = gzip.compress(as_binary(table))
    source = replace(
        SOURCES["word2vec"], urls=(f"{server.url}/w.gz",), md5=hashlib.md5(content).hexdigest()
    )
    monkeypatch.setitem(SOURCES, "word2vec", source)
    for reply, message in {
        b"<html>": "not a vector file",
        b"cat 1 2\n": "width 2, not 300",
        as_binary(table): "MD5",
    }.items():
        server.files["/w.gz"] = reply
        with pytest.raises(LayerprobeError, match=f"(?s){message}.*another way"):
            run("word2vec", weights=None)
    server.files["/w.gz"] = content
    assert_close(run("word2vec", ["cat"], None).pool(0)[0], table["cat"])
    server.files.clear()
    assert "unofficial" not in str(run("word2vec", ["a cat"], None))


def test_sif_matches_the_authors(shared):
    folder = shared / "fixtures" / "sif"
    expected = json.loads((folder / "expected.json").read_text())
    store = run("glove", expected["sentences"], folder)
    found = store.pool(0, "sif", word_counts=folder / "counts.txt")
    assert_close(found, expected["expected"]["rmpc=1"])


def test_pmean_matches_the_authors(shared):
    folder = shared / "fixtures" / "pmean"
    expected = json.loads((folder / "expected.json").read_text())
    store = run("pmean", expected["sentences"], folder, layers="all,output")
    assert_close(store.pool("output"), expected["expected"])
    assert_close(store.pool(0), expected["expected"])
    store = run("pmean@cubic=false", expected["sentences"], folder, layers="output")
    assert_close(store.pool("output"), np.array(expected["expected"])[:, :12])


def plain_power_means(table, words):
    rows = np.array([table[word] for word in words if word in table] or [np.zeros(3)], float)
    root = ((rows.astype(complex) ** 3).mean(0) ** (1 / 3)).real
    return np.concatenate([rows.mean(0), rows.max(0), rows.min(0), root])


@pytest.mark.parametrize(
    ("case", "first_lowered", "keep"),
    [("tables", 2, "tokens"), ("all", 0, "pooled"), ("none", 4, "pooled")],
)
def test_four_tables_each_drop_their_own_words(case, first_lowered, keep, sentences, monkeypatch):
    monkeypatch.setattr("layerprobe.encoders.vectors.pmean.PowerMeansNetwork.cpu_batch_tokens", 100)
    text = [*(sentence.capitalize() for sentence in sentences[:40]), "", "zebra"]
    tables = save_pmean(Path("four"), text[:40], 3)
    with gzip.open(Path("four", PMEAN_FILES[3]), "ab") as file:
        file.write(b"zebra 1 2\n")  # the authors skip such rows
    expected = [
        np.concatenate(
            [
                plain_power_means(table, (line.lower() if i >= first_lowered else line).split())
                for i, table in enumerate(tables)
            ]
        )
        for line in text
    ]
    store = run(f"pmean@lowercase={case}", text, "four", layers="all,output", keep=keep)
    assert_close(store.pool("concat:all"), expected)
    without_cubic = np.reshape(expected, (len(text), 4, 4, 3))[:, :, :3].reshape(len(text), -1)
    assert_close(store.pool("output"), without_cubic)
    store = run(f"pmean@lowercase={case}@cubic=true", text, "four", layers="output")
    assert_close(store.pool("output"), expected)


def test_pmean_downloads_its_four_tables(server, monkeypatch):
    tables = save_pmean(Path("four"), ["a b c d e f"], 300)
    for key, source in SOURCES.items():
        name = source.target.name
        monkeypatch.setitem(SOURCES, key, replace(source, urls=(f"{server.url}/{name}",)))
    server.files.update({f"/{name}": Path("four", name).read_bytes() for name in PMEAN_FILES})
    found = run("pmean", ["a"], None, layers="output").pool("output")
    assert found.shape == (1, 3600)
    assert_close(found.reshape(4, 3, 300)[:, 0], [t.get("a", np.zeros(300)) for t in tables])
