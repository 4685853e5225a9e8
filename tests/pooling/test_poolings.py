import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.core.ragged import Strings, Tokenized
from layerprobe.core.reductions import pool
from layerprobe.pooling.parsing import PoolingOptions, parse_poolings
from layerprobe.pooling.pooler import Pooler, TextPooler
from layerprobe.pooling.poolings import POOLINGS
from layerprobe.pooling.sif import WordCounts

CPU = torch.device("cpu")
COUNTS = WordCounts({"a": 990, "b": 10}, "")
WEIGHTS = {"A": 1e-3 / (1e-3 + 0.99), "b": 1e-3 / (1e-3 + 0.01), "new": 1, "[X]": 1}
OBVIOUS = {
    "mean": lambda rows, _: rows.mean(0),
    "max": lambda rows, _: rows.max(0),
    "min": lambda rows, _: rows.min(0),
    "first": lambda rows, _: rows[0],
    "last": lambda rows, _: rows[-1],
    "weighted-mean": lambda rows, _: np.average(rows, 0, np.arange(len(rows)) + 1),
    "pmean": lambda rows, _: np.concatenate(
        [rows.mean(0), rows.max(0), rows.min(0), ((rows**3).mean(0) + 0j).__pow__(1 / 3).real]
    ),
    "sif": lambda rows, words: np.array([WEIGHTS[word] for word in words]) @ rows / len(rows),
}
texts = st.lists(st.lists(st.sampled_from(list(WEIGHTS)), max_size=4), min_size=1, max_size=10)


def tokenized(text):
    """Each word is one token, and [X] is a special one."""
    words, flat = Strings.of(text), [pair for each in text for pair in enumerate(each)]
    special = np.array([word == "[X]" for _, word in flat], bool)
    places = np.where(special, -1, np.array([place for place, _ in flat], int))
    return Tokenized(words, words, places, special, np.zeros(len(text), bool))


@pytest.mark.parametrize("name", POOLINGS)
@given(text=texts, dtype=st.sampled_from(["f2", "f4"]), skip=st.booleans(), drop=st.booleans())
def test_each_pooling_matches_a_loop_over_sentences(name, text, dtype, skip, drop):
    rng, expected = np.random.default_rng(0), []
    values = [rng.normal(-1, 1, (len(words), 3)).astype(dtype) for words in text]
    for words, rows in zip(text, values, strict=True):
        kept = [i for i, word in enumerate(words) if i >= skip and not (drop and word == "[X]")]
        expected.append(
            OBVIOUS[name](rows[kept].astype(np.float64), [words[i] for i in kept])
            if kept
            else np.zeros(12 if name == "pmean" else 3)
        )
    steps = ("skip-first",) if skip else ()
    pooler = TextPooler(Pooler.named(name, steps, drop, lambda: COUNTS), tokenized(text))
    start = len(text) // 3
    found = pooler.at(start, len(text), CPU)(torch.from_numpy(np.concatenate(values[start:])))
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, expected[start:], atol=1e-5)


@pytest.mark.parametrize("name", POOLINGS)
def test_large_float16_values_do_not_overflow(name):
    tokens = torch.full((500, 1), 60000, dtype=torch.float16)
    found = pool(POOLINGS[name], tokens, np.array([500]), 4 if name == "pmean" else 1)
    np.testing.assert_allclose(found, 60000, rtol=1e-5)


def test_names_are_canonical_and_not_repeated():
    found = parse_poolings("CLS, first,mean + max / skip-first/L2,none/l2", PoolingOptions())
    assert [each.label for each in found] == ["first", "mean+max/skip-first/l2", "none/l2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean+maxx", r"'maxx'. Did you mean 'max'\?.*mean, max, min"),
        ("mean/standardise", "Did you mean 'standardize'"),
        ("mean/l2+max", r"Write mean\+max/l2"),
        ("mean/l2/skip-first", "before the other steps"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(LayerprobeError, match=message):
        parse_poolings(text, PoolingOptions())


def test_word_counts_read_however_they_were_saved(tmp_path):
    path = tmp_path / "counts.txt"
    path.write_text("the 5\r\n\r\nThe\t2 \r\nyork  1\r\n", "utf-16", newline="")
    assert WordCounts.read(path).counts == {"the": 7, "york": 1}
    path.write_text("1\tthe\t5\n")
    with pytest.raises(LayerprobeError, match="line 1"):
        WordCounts.read(path)
    path.write_text("the 5\ncat\n")
    with pytest.raises(LayerprobeError, match="line 2: 'cat' is not a word and its count"):
        WordCounts.read(path)


def test_the_authors_word_counts_are_downloaded_and_checked(shared, server, monkeypatch):
    monkeypatch.setattr("layerprobe.pooling.sif.URL", f"{server.url}/list.txt")
    server.files["/list.txt"] = b"the 1\n"
    with pytest.raises(LayerprobeError, match=r"(?s)wrong checksum.*--word-counts FILE"):
        WordCounts.read(None)
    server.files["/list.txt"] = (shared / "fixtures/sif/enwiki_vocab_min200.txt").read_bytes()
    assert len(WordCounts.read(None).counts) == 188_033
