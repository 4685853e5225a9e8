"""Reading and converting files of word vectors, whole and damaged."""

import bz2
import gzip
import io
import lzma
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.vectors import readers, tables
from layerprobe.encoders.vectors.readers import read_blocks
from layerprobe.encoders.vectors.tables import cached_sha256, open_table
from tests.support.word_models import as_binary, as_text, random_table

TABLE = random_table(["the", "café", "2010", "#", '"', "a\x85b", "x\u2028y", "no\xa0break"], 4)
TEXT = as_text(TABLE)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(content):
    Path("file").write_bytes(content)
    return Path("file")


def read(path, **options):
    blocks = list(read_blocks(path, **options))
    return [key for keys, _ in blocks for key in keys], np.concatenate([v for _, v in blocks])


def assert_holds(path, table):
    keys, vectors = read(path)
    assert keys == list(table)
    np.testing.assert_array_equal(vectors, np.array(list(table.values()), np.float32))


def datapath(name):
    # gensim is imported on use, so that the CUDA tests can be collected without it.
    from gensim.test import utils

    return utils.datapath(name)


def assert_agrees_with_gensim(path, **options):
    from gensim.models import KeyedVectors

    theirs = KeyedVectors.load_word2vec_format(str(path), **options)
    assert_holds(Path(path), dict(zip(theirs.index_to_key, theirs.vectors, strict=True)))


@pytest.mark.parametrize("ending", ["txt", "vec", "bin"])
def test_real_glove_agrees_with_gensim(ending, shared):
    path = shared / "fixtures" / "wordvectors" / f"glove6b50d_sample.{ending}"
    assert_agrees_with_gensim(path, binary=ending == "bin", no_header=ending == "txt")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lee_fasttext.vec", {}),
        ("toy-model.vec", {}),
        ("test_glove.txt", {"no_header": True}),
        ("euclidean_vectors.bin", {"binary": True}),
    ],
)
def test_gensims_own_samples_agree(name, options, monkeypatch):
    monkeypatch.setattr(readers, "BLOCK_VALUES", 1000)
    assert_agrees_with_gensim(datapath(name), **options)


FORMS = {
    "plain": TEXT,
    "header": b"8 4\n" + TEXT,
    "crlf, bom and header": b"\xef\xbb\xbf8 4\r\n" + TEXT.replace(b"\n", b"\r\n"),
    "bom": b"\xef\xbb\xbf" + TEXT,
    "cr": b"8 4\r" + TEXT.replace(b"\n", b"\r"),
    "utf-16": ("8 4\n" + TEXT.decode()).replace("\n", "\r\n").encode("utf-16"),
    "trailing spaces": b"8 4 \n" + TEXT.replace(b"\n", b" \n"),
    "tabs": TEXT.replace(b" ", b"\t"),
    "aligned": b" " + TEXT.replace(b" ", b"  ").replace(b"\n", b"\n "),
    "blank lines": b"\n8 4\n\n" + TEXT.replace(b"\n", b"\n\n"),
    "no last line end": TEXT[:-1],
    "binary": as_binary(TABLE),
    "binary with line ends": as_binary(TABLE, b"\n"),
}
PACKERS = {
    "none": bytes,
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda data: zipped({"a/": b"", "a/v": data, "__MACOSX/a/._v": b"x", "README": b"x"}),
    "gz in zip": lambda data: zipped({"v.gz": gzip.compress(data)}),
}


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_reads_alike(form, packer):
    assert_holds(saved(PACKERS[packer](FORMS[form])), TABLE)


@pytest.mark.parametrize("header", [b"", b"5 2\n"])
def test_keys_with_spaces(header, capsys):
    rows = b". . . 0.1 0.2\nto a@b.com 0.3 0.4\nApollo 11 0.5 0.6\n  0.7 0.8\n. 0.9 1\n"
    keys = [". . .", "to a@b.com", "Apollo 11", "", "."]
    assert_holds(
        saved(header + rows), dict(zip(keys, np.arange(1, 11).reshape(5, 2) / 10, strict=True))
    )
    assert f"line {3 + bool(header)}: a whole number" in capsys.readouterr().err


def test_windows_1252_and_a_missing_line_end_are_reported(capsys):
    assert_holds(saved(b"a 1 2\ncaf\xe9 3 4"), {"a": [1, 2], "café": [3, 4]})
    said = capsys.readouterr().err
    assert "line 2: the key is not UTF-8" in said and "line 2: no line end" in said


KEYS = st.text(st.characters(codec="utf-8", exclude_characters=" \t\n\r\v\f\ufeff"), min_size=1)
VALUES = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(st.integers(3, 6), st.lists(KEYS, min_size=1, max_size=6, unique=True), st.data())
def test_any_table_survives_both_formats(width, keys, data):
    vectors = st.lists(VALUES, min_size=width, max_size=width)
    table = {key: np.array(data.draw(vectors), np.float32) for key in keys}
    header = f"{len(keys)} {width}\n".encode()
    for content in (header + as_text(table), as_binary(table), as_binary(table, b"\n")):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "v").write_bytes(content)
            assert_holds(path, table)


@given(st.sampled_from(list(FORMS)), st.sampled_from(list(PACKERS)), st.data())
def test_damage_never_crashes_the_reader(form, packer, data):
    content = PACKERS[packer](FORMS[form])
    position = data.draw(st.integers(0, len(content) - 1))
    rest = data.draw(st.sampled_from([b"", content[position + 1 :]]))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "v").write_bytes(
            content[:position] + data.draw(st.binary(max_size=2)) + rest
        )
        try:
            keys, vectors = read(path)
        except LayerprobeError as error:
            assert str(path) in str(error)
        else:
            assert len(keys) == len(vectors) and np.isfinite(vectors).all()


GOOD = b"a 0.1 0.2 0.3\nb 0.4 0.5 0.6\n"
LONG = as_text(random_table([f"w{i}" for i in range(9000)], 4))
FAULTS = {
    "short": (GOOD + b"c 0.1 0.2\n" + GOOD, "line 3 has 2 numbers .* other rows have 3"),
    "short first": (b"c 0.1 0.2\n" + GOOD, "line 1 has 2 numbers"),
    "short with a gap": (GOOD + b"c 0.1  0.2\n", "line 3 has 2 numbers"),
    "short, long key": (GOOD + b". . 0.1 0.2\n", "line 3: '.' is not a number"),
    "long": (GOOD + b"c 0.1 0.2 0.3 0.4\n", "line 3 has 4 numbers"),
    "long, whole": (GOOD + b"c 1 2 3 4\n", "line 3 has 4 numbers"),
    "key alone": (GOOD + b"c", "line 3 has 0 numbers"),
    "word": (GOOD + b"c 0.1 x 0.3\n", "line 3: 'x' is not a number"),
    "nan": (GOOD + b"\nc 0.1 nan 0.3\n", "line 4: a value is NaN"),
    "huge": (GOOD + b"c 0.1 1e99 0.3\n", "line 3: a value is NaN, infinite or too large"),
    "header's width": (b"2 4\n" + GOOD, "line 2 has 3 numbers .* header says 4"),
    "too few": (b"3 3\n" + GOOD, "line 3: the file ends after 2 vectors, but its header says 3"),
    "too many": (b"1 3\n" + GOOD, "after 2 vectors, but its header says 1"),
    "header alone": (b"0 3\n", "holds no vectors"),
    "binary cut": (as_binary(TABLE)[:-3], "record 8: the file is truncated"),
    "binary cut between": (as_binary(TABLE)[:-26], "record 7: the file ends after 7"),
    "gz cut": (gzip.compress(LONG)[:-100], r"line \d{4}: the file is truncated"),
    "zip cut": (zipped({"v": TEXT})[:-30], "truncated or damaged"),
    "zip of two": (zipped({"a.txt": TEXT, "b.txt": TEXT}), "found a.txt, b.txt"),
    "decimal commas": (GOOD.replace(b".", b","), "not a vector file: line 1 is 'a 0,1"),
    "web page": (b"<html>\n<p>Not found</p>\n", "not a vector file"),
    "empty": (b"", "it is empty"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_leaves_nothing_behind(fault, tmp_path):
    content, message = FAULTS[fault]
    with pytest.raises(LayerprobeError, match=message):
        open_table(saved(content))
    assert not list(tmp_path.glob("downloads/tables/*"))


def test_a_fasttext_model_is_refused_with_the_alternative():
    with pytest.raises(LayerprobeError, match=r"fastText model.*\.vec"):
        open_table(Path(datapath("toy-model.bin")))


def test_lenient_reading_skips_faulty_rows_and_says_so(capsys):
    keys, vectors = read(saved(b"9 3\n" + GOOD + b"c 1\nd 1 x 3\ne 7 8 9\n"), lenient=True)
    assert keys == ["a", "b", "e"] and vectors[2].tolist() == [7, 8, 9]
    assert "line 4 and 1 more: skipped" in capsys.readouterr().err


def test_the_last_duplicate_within_the_limit_wins():
    table = open_table(saved(b"a 1 1\nb 2 2\na 3 3\nc 4 4\n"))
    assert table.find(["a", "b", "c", "d", ""]).tolist() == [2, 1, 3, -1, -1]
    assert table.find(["a", "b", "c"], limit=2).tolist() == [0, 1, -1]


def test_a_file_is_converted_once_and_again_if_the_copy_is_damaged(tmp_path, capsys):
    def converts():
        table = open_table(saved(TEXT))
        np.testing.assert_array_equal(table.vectors[table.find(list(TABLE))], list(TABLE.values()))
        return "Converting" in capsys.readouterr().err

    assert converts() and not converts()
    for copy in list(tmp_path.glob("downloads/tables/*")):
        copy.write_bytes(copy.read_bytes()[:-5])
        assert converts() and not converts()


def test_a_large_files_checksum_is_remembered_until_it_changes(monkeypatch):
    hashed, original = [], tables.file_sha256
    monkeypatch.setattr(tables, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(tables, "file_sha256", lambda path: hashed.append(path) or original(path))
    path = saved(b"a 1 2\n")
    first = cached_sha256(path)
    assert cached_sha256(path) == first and len(hashed) == 1
    os.utime(saved(b"a 1 3\n"), (1, 1))
    assert cached_sha256(path) == original(path) != first


@pytest.mark.parametrize("name", ["mine.kv", "mine.model", "mine.bin"])
def test_gensims_own_format_is_refused_with_a_conversion_that_works(name):
    from gensim.models import KeyedVectors, Word2Vec

    model = Word2Vec([["owl", "fox"]], vector_size=4, min_count=1)
    (model if name == "mine.model" else model.wv).save(name)
    with pytest.raises(LayerprobeError, match=r"gensim's own format.*save_word2vec_format"):
        layerprobe.extract("word2vec", ["owl"], weights=name)
    loaded = Word2Vec.load(name).wv if name == "mine.model" else KeyedVectors.load(name)
    loaded.save_word2vec_format("mine.txt")
    store = layerprobe.extract("word2vec", ["owl"], weights="mine.txt", dtype="float32")
    np.testing.assert_allclose(store.pool(0, "mean")[0], model.wv["owl"], atol=1e-6)
