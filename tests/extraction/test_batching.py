from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from layerprobe.extraction.batching import batch_bounds, batch_limits


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=40),
    st.integers(1, 100),
    st.none() | st.integers(0, 10),
)
def test_batches_cover_the_text_within_their_limits(lengths, tokens, padding):
    lengths = np.array(lengths if padding is None else sorted(lengths, reverse=True))
    bounds = batch_bounds(lengths, tokens, padding)
    assert (bounds[0], bounds[-1]) == (0, len(lengths))
    for start, stop in pairwise(bounds):
        batch = lengths[start:stop]
        size = batch.sum() if padding is None else batch.max() * len(batch)
        assert len(batch) == 1 or size <= tokens
        if padding is not None:
            assert size - batch.sum() <= padding
            assert batch.all() or not batch.any()


def test_batches_are_filled():
    assert batch_bounds(np.array([5] * 10), 20, 0).tolist() == [0, 4, 8, 10]
    assert batch_bounds(np.array([5, 1, 9, 5, 3]), 20, None).tolist() == [0, 4, 5]


def test_a_gpus_batch_follows_its_free_memory(monkeypatch):
    def tokens(free):
        monkeypatch.setattr("layerprobe.core.cuda.free_gpu_memory", lambda device: free)
        network = SimpleNamespace(device=torch.device("cuda", 0), padding="masked")
        return batch_limits([network], dict.fromkeys(range(13), 768), pooled=True)[0]

    assert tokens(0) < tokens(10**9) < tokens(4 * 10**9) < tokens(80 * 10**9)
    assert tokens(10**9) == tokens(10**9 + 10**7)
