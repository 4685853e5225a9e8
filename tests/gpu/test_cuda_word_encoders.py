"""The encoders built on word vectors, on a real GPU against the CPU. All weights are generated."""

import numpy as np
import pytest

import layerprobe
from tests.support.models import generated_sentences
from tests.support.word_models import (
    save_infersent,
    save_pmean,
    save_skipthought,
    save_vectors,
    words_of,
)

pytestmark = pytest.mark.gpu

SENTENCES = generated_sentences(100)
TEXT = [*SENTENCES, "", "zzz", " ".join(SENTENCES[:8])]
CASES = {
    "glove": ("glove", ["0"]),
    "pmean": ("pmean", ["0", "1", "2", "3", "output"]),
    "pmean@cubic=true": ("pmean", ["output"]),
    "skipthought": ("skipthought", ["0", "1", "output"]),
    "skipthought@eos=true@normalize=false": ("skipthought", ["output"]),
    "infersent": ("infersent", ["0", "1", "output"]),
    "infersent@padding=faithful": ("infersent", ["output"]),
    "infersent2@random_init=true": ("infersent", ["0", "1", "output"]),
}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("word-models"), words_of(SENTENCES, 0.9)
    save_vectors(folder / "glove" / "vectors.txt", words, 300)
    save_pmean(folder / "pmean", SENTENCES, 300)
    save_skipthought(folder / "skipthought", words, 620, 2400)
    save_infersent(folder / "infersent", words, 300, 2048)
    return folder


def pooled(encoder, weights, device, **settings):
    folder, layers = CASES[encoder]
    store = layerprobe.extract(
        encoder,
        TEXT,
        weights=weights / folder,
        layers=layers,
        pooling="mean+max",
        pretokenized=True,
        dtype="float32",
        device=device,
        cache=device,
        **settings,
    )
    return [store.pool(layer, "mean+max") for layer in layers]


def without_roots(vectors):
    """p-mean's cube roots are cubed again: near zero a root magnifies rounding without bound."""
    blocks = vectors.reshape(len(vectors), 4, 4, -1).copy()
    blocks[:, :, 3] **= 3
    return blocks


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
@pytest.mark.parametrize("encoder", CASES)
def test_fp32_matches_the_cpu(encoder, keep, weights):
    found, expected = (pooled(encoder, weights, device, keep=keep) for device in ("cuda", "cpu"))
    if encoder == "pmean@cubic=true":
        found[-1], expected[-1] = without_roots(found[-1]), without_roots(expected[-1])
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(theirs).max() > 0.01
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("encoder", ["glove", "pmean", "skipthought", "infersent"])
def test_half_precision_stays_close(encoder, precision, weights):
    found = pooled(encoder, weights, "cuda", precision=precision)
    for ours, theirs in zip(found, pooled(encoder, weights, "cpu"), strict=True):
        assert 0 < np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)
