"""How work is cut up and shared out, without a cluster."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.devices import device_for
from layerprobe.core.layer_spec import SENTENCE, TOKENS
from layerprobe.core.ragged import Strings, Tokenized
from layerprobe.extraction.batching import batch_bounds
from layerprobe.extraction.corpus_plan import CorpusPlan
from layerprobe.extraction.pieces import SHARDS_PER_PIECE, cut_into_pieces, with_enough_shards
from layerprobe.runner import executor_choice
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.part import ArrayName


def cutting(sentences, batch, arrays, shards, count, lose=lambda shards: shards):
    """The pieces, the tokens that they compute (counted row by row), and those of one process."""
    lengths = np.sort(np.random.RandomState(0).poisson(np.arange(sentences) % 40))[::-1]
    plan = CorpusPlan([""] * sentences, None, Tokenized(Strings([], None, lengths), *[None] * 4))
    bounds, layouts = batch_bounds(lengths, batch, None), {}
    for number, (axis, width) in enumerate(arrays):
        layout = ArrayLayout.plan(axis, int(plan.edges[axis][-1]), width, "float16")
        layouts[ArrayName(str(number))] = with_enough_shards(layout, shards)
    missing = {name: lose(range(layout.shards)) for name, layout in layouts.items()}
    pieces = cut_into_pieces(plan, bounds, layouts, missing, count)

    def work(shards):
        batches = set()
        for name, own in shards.items():
            edges = plan.edges[layouts[name].axis][bounds]
            for first, stop in map(layouts[name].span, own):
                batches |= set(np.flatnonzero((edges[:-1] < stop) & (edges[1:] > first)))
        return sum(int(lengths[bounds[i] : bounds[i + 1]].sum()) for i in batches)

    written = Counter((n, s) for piece in pieces for n, own in piece.shards.items() for s in own)
    assert written == Counter((name, shard) for name, own in missing.items() for shard in own)
    return pieces, [work(piece.shards) for piece in pieces], work(missing)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from([TOKENS, SENTENCE]), st.integers(1, 50_000)), min_size=1),
    st.integers(1, 60),
    st.integers(1, 40),
    st.integers(1, 3),
)
def test_each_shard_has_one_writer_and_little_is_computed_twice(arrays, shards, count, step):
    pieces, work, alone = cutting(1500, 100, arrays[:3], shards, count, lambda each: each[::step])
    assert len(pieces) <= count
    assert [piece.tokens for piece in pieces] == work
    assert sum(work) <= 1.3 * alone


@pytest.mark.parametrize(
    ("arrays", "finer"),
    [
        ([(TOKENS, 4096), (TOKENS, 300)], 1),
        ([(SENTENCE, 4096), (SENTENCE, 8)], 1),
        ([(TOKENS, 1024), (SENTENCE, 512)], SHARDS_PER_PIECE),
    ],
)
def test_a_large_text_keeps_64_workers_busy(arrays, finer):
    pieces, work, alone = cutting(500_000, 4096, arrays, 256 * finer, 256)
    assert len(pieces) > 128
    assert max(work) < alone / 64
    assert sum(work) < 1.3 * alone


@pytest.mark.parametrize(
    ("names", "gpus", "expected"),
    [
        ("auto", 0, ["auto"] * 3),
        ("cpu", 4, ["cpu"] * 3),
        ("auto", 4, ["cuda:0", "cuda:1", "cuda:2"]),
        ("cuda", 2, ["cuda:0", "cuda:1", "cuda:0"]),
        ("auto", 1, ["cuda:0"] * 3),  # each job of a batch system sees only its own GPU
        ("cuda:3, CUDA:1", 4, ["cuda:3", "cuda:1", "cuda:3"]),
    ],
)
def test_each_worker_of_a_machine_gets_the_next_gpu(names, gpus, expected):
    assert [device_for(names, slot, gpus) for slot in range(3)] == expected


def test_a_live_module_is_refused(tmp_path):
    module = nn.Sequential(nn.Embedding(9, 4))
    with pytest.raises(LayerprobeError, match="live module exists only in this process"):
        layerprobe.sweep(module, tokenizer=lambda text: [1, 2], layers="0", limit=9, workers=2)


def test_without_dask_the_extra_is_named(cli, tiny_elmo, monkeypatch):
    monkeypatch.setattr(executor_choice, "find_spec", lambda name: None)
    status, _, error = cli("extract", "elmo", "--weights", tiny_elmo, "--limit", 9, "--workers", 2)
    assert status == 2 and "layerprobe[dask]" in error
