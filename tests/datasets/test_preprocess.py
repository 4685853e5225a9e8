"""The steps by themselves. test_fetch.py runs them over the real raw files."""

import io
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe.datasets.fetch.preprocess import PREPROCESSORS, escape
from layerprobe.datasets.fetch.tokenizers import moses, treebank

PIECES = [*b"a B . .. ' \" ` n't 's - ( ) , cannot \xe9 \x85 \xc3\xa9 \0".split(b" "), b" ", b"\r"]
SENTENCES = st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join)
LINES = st.lists(
    st.lists(SENTENCES, max_size=9).map(lambda row: b"\t".join(row) + b"\n"), max_size=4
)


def run(preprocessor, data):
    return b"".join(PREPROCESSORS[preprocessor](io.BytesIO(data)))


@pytest.mark.skipif(not shutil.which("cat"), reason="needs cat")
def test_every_byte_is_escaped_as_cat_does():
    data = bytes(range(256))
    cat = subprocess.run(
        ["cat", "-v"], input=data, capture_output=True, env={**os.environ, "LC_ALL": "C"}
    )
    assert escape(data) == cat.stdout


@pytest.mark.parametrize(
    ("raw", "tokens"),
    [
        (b"", b""),
        (b"  ", b""),
        (b'He said "no."', b"He said `` no . '' "),
        (b'""a" ("b")', b"`` `` a '' ( `` b '' ) "),
        (b"Mr. Li left the U.S.", b"Mr. Li left the U.S . "),
        (b"Wait... 1,000--or $5?", b"Wait ... 1 , 000 -- or $ 5 ? "),
        (b"I shouldn't've, DON'T, dogs' it's", b"I should n't 've , DO N'T , dogs ' it 's "),
        (b"'Tis more'n I Cannot, gonna CANNOT", b"'T is more 'n I Can not , gon na CANNOT "),
        (b"gonna gonna gonna", b"gon na gonna gon na "),  # a match uses up the space after it
    ],
)
def test_treebank_tokens(raw, tokens):
    assert treebank(raw) == tokens


def untokenised(line):
    """A raw sentence that the line could have come from."""
    line = line.removesuffix(b" ").replace(b"`` `` ", b'" "').replace(b"`` ", b'"')
    line = re.sub(rb" ''(?= |$)", b'"', line)
    line = re.sub(rb" (n't|'[smd]|'ll|'re|'ve|[,;:?!)%])(?= |$)", rb"\1", line)
    line = re.sub(rb'(?<=[^.]) \.("?)$', rb".\1", line)
    line = re.sub(rb" (can not|gon na) ", lambda word: b" %s " % word[1].replace(b" ", b""), line)
    return re.sub(rb"M-([!-~])", lambda m: bytes([m[1][0] + 128]), line.replace(b"( ", b"("))


@pytest.mark.parametrize(
    "files", ["MR/*", "CR/*", "SUBJ/*", "MPQA/*", "SNLI/s?.dev", "SNLI/s?.test"]
)
def test_reconstructed_sentences_give_the_official_lines(files, shared):
    paths = list((shared / "data/senteval/downstream").glob(files))
    assert len(paths) == 2
    for path in paths:
        lines = path.read_bytes().split(b"\n")
        made = run("escaped-treebank", b"\n".join(map(untokenised, lines))).split(b"\n")
        assert [(a, b) for a, b in zip(made, lines, strict=True) if a != b] == []


def test_moses_splits_only_the_last_stop_of_a_sentence():
    assert moses(b"Mr. Li's in the U.S.") == b"Mr. Li 's in the U.S ."
    assert moses("The U.S. & CAFÉS...\r".encode(), True) == "the u.s. & cafés ...".encode()


def test_only_a_line_feed_ends_a_line():
    assert run("escaped-treebank", b"caf\xe9 a\x85b\r\n\nend") == b"cafM-i aM-^Eb^M \n\nend "
    assert run("trec", b"A:b ``sister\xf0s''\x85\r\n") == b"A:b sister\xf0s\x85\r\n"
    assert run("sts", "A\u2028B\tC\tnote\n".encode()) == b"a b\tc\n"
    assert run("sick", b"a_b\r\n1\tA.\tB!\t4.5\tX\r\n") == b"a_b\r\n1\tA .\tB !\t4.5\tX\r\n"


@pytest.mark.parametrize("preprocessor", PREPROCESSORS)
@given(lines=LINES)
def test_rows_stay_aligned_whatever_they_hold(preprocessor, lines):
    made = list(PREPROCESSORS[preprocessor](lines))
    if preprocessor.startswith("snli"):
        lines = [line for line in lines[1:] if not line.startswith((b"-\t", b"-\n"))]
    assert len(made) == len(lines)
    assert all(line.index(b"\n") == len(line) - 1 for line in made)
    if tabs := {"sts": 1, "sts-benchmark": 6}.get(preprocessor):
        assert all(line.count(b"\t") == tabs for line in made)


@given(SENTENCES)
def test_treebank_changes_only_spaces_and_quotes(sentence):
    tokens = treebank(sentence)
    assert tokens.translate(None, b" `'") == sentence.translate(None, b" `'\"")
    assert b"  " not in tokens and b'"' not in tokens
