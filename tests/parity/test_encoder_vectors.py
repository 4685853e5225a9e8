"""Each ported encoder gives the vectors that its authors' code gave on the same weights."""

import json
from pathlib import Path

import numpy as np
import pytest

import layerprobe

INPUTS = Path(__file__).parent / "inputs"
SENTENCES = (INPUTS / "sentences.txt").read_text("utf-8").splitlines()
VECTORS = INPUTS / "vectors.txt"


def expected(name):
    return json.loads((Path(__file__).parent / "expected" / f"{name}.json").read_text())


def extract(encoder, weights, sentences=SENTENCES, **keywords):
    return layerprobe.extract(
        encoder, sentences, weights=weights, pretokenized=True, dtype="float32", **keywords
    )


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("state", ["zero", "carry"])
def test_elmo_gives_allennlps_layers(state):
    store = extract("elmo", INPUTS / "elmo", options={"state": state})
    for row, layers in enumerate(expected("elmo")[state]):
        assert_close([store.sentence(row, layer).values for layer in range(3)], layers)


@pytest.mark.parametrize(
    ("encoder", "case"),
    [
        ("infersent", "version=1,bsize=1"),
        ("infersent@padding=faithful", "version=1,bsize=64"),
        ("infersent2", "version=2,bsize=1"),
        ("infersent2@padding=faithful", "version=2,bsize=64"),
    ],
)
def test_infersent_gives_the_authors_vectors(encoder, case):
    options = {"vectors": str(VECTORS)}
    store = extract(encoder, INPUTS / "infersent.pkl", layers="output", options=options)
    assert_close(store.pool("output"), expected("infersent")[case])


@pytest.mark.parametrize("eos", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
def test_skipthought_gives_the_authors_vectors(normalize, eos):
    options = {"eos": eos, "normalize": normalize}
    store = extract("skipthought", INPUTS / "skipthought", layers="output", options=options)
    case = f"use_norm={normalize:d},use_eos={eos:d}"
    assert_close(store.pool("output"), expected("skipthought")[case])


def test_pmean_gives_the_authors_vectors():
    store = extract("pmean", VECTORS, layers="all,output")
    assert_close(store.pool("output"), expected("pmean")["output"])
    assert_close(store.pool(0), expected("pmean")["output"])


def test_sif_gives_the_authors_vectors():
    vocabulary = {line.split()[0] for line in VECTORS.read_text("utf-8").splitlines()}
    known = [sentence for sentence in SENTENCES if set(sentence.split()) <= vocabulary]
    found = extract("glove", VECTORS, known).pool(0, "sif", word_counts=INPUTS / "counts.txt")
    assert_close(found, expected("sif")["output"])
