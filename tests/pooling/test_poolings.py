import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.pooling.poolings import POOLINGS, parse_poolings, pool, without
from layerprobe.pooling.variants import parse_variants

OBVIOUS = {
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.max(0),
    "min": lambda rows: rows.min(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}
lengths = st.lists(st.integers(0, 4), min_size=1, max_size=12).map(np.array)


@pytest.mark.parametrize("name", POOLINGS)
@given(lengths=lengths, dtype=st.sampled_from(["float16", "float32"]))
def test_each_pooling_matches_a_loop_over_sentences(name, lengths, dtype):
    tokens = np.random.default_rng(0).normal(-1, 1, (lengths.sum(), 3)).astype(dtype)
    sentences = np.split(tokens.astype(np.float64), lengths.cumsum()[:-1])
    expected = [OBVIOUS[name](rows) if len(rows) else np.zeros(3) for rows in sentences]
    found = pool(name, torch.from_numpy(tokens), lengths)
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_mean_of_large_float16_values_does_not_overflow():
    assert pool("mean", torch.full((500, 1), 60000, dtype=torch.float16), np.array([500])) == 60000


@given(st.lists(st.lists(st.booleans(), max_size=4), min_size=1, max_size=8))
def test_dropping_tokens_recounts_the_sentences(masks):
    flat = np.array([flag for mask in masks for flag in mask], bool)
    kept, lengths = without(flat, np.array([len(mask) for mask in masks]))
    assert kept.tolist() == [i for i, flag in enumerate(flat) if not flag]
    assert lengths.tolist() == [mask.count(False) for mask in masks]


def test_names_are_canonical_and_not_repeated():
    assert parse_poolings("CLS, first,mean + max,") == [("first",), ("mean", "max")]


def test_an_unknown_pooling_gets_the_choices():
    with pytest.raises(LayerprobeError, match=r"'maxx'. Did you mean 'max'\?.*mean, max, min"):
        parse_poolings("mean+maxx")


def test_layers_are_pooled_and_then_combined_in_the_order_written():
    widths = {"0": 1, "1": 1}
    values = {("0", "mean"): 1.0, ("0", "max"): 2.0, ("1", "mean"): 3.0, ("1", "max"): 6.0}
    pooled = {pair: torch.tensor([[value]]) for pair, value in values.items()}
    joined, averaged = parse_variants("concat:1+0,avg:all", "mean+max", widths)
    assert joined.assemble(pooled).tolist() == [[3, 6, 1, 2]]
    assert averaged.assemble(pooled).tolist() == [[2, 4]]
    assert (joined.width(widths), averaged.width(widths)) == (4, 2)
