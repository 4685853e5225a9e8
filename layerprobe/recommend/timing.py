"""Times each layer of an encoder, from raw text until the forward pass reaches the layer."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.encoders.base import Batch, Encoder
from layerprobe.encoders.long_texts import window_lengths
from layerprobe.extraction.batching import batch_bounds, batch_limits
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import make_plan
from layerprobe.extraction.hooks import run_tapped

_PASSES = 4  # the first also warms up
_CHARACTERS = {"cpu": 8_000, "cuda": 400_000}  # a GPU needs full batches to show its speed
_FEWEST_TEXTS = 8


def sample_texts(texts: Collection[str], device: torch.device) -> list[str]:
    """Return a seeded sample of the texts that takes a few seconds to encode on the device."""
    distinct = sorted(set(texts))
    shuffled = [distinct[i] for i in np.random.RandomState(0).permutation(len(distinct))]
    budget = _CHARACTERS.get(device.type, _CHARACTERS["cpu"])
    count = int(np.searchsorted(np.cumsum([len(text) for text in shuffled]), budget))
    return shuffled[: max(count, _FEWEST_TEXTS)]


def seconds_per_text(
    encoder: Encoder, layers: Sequence[str], texts: Sequence[Any]
) -> dict[str, float]:
    """Return the seconds per text of a pass that stops at each layer, tokenising included.

    Each batch's fastest time counts. All layers are read off one clock within the same pass, so no
    noise can make a later layer seem cheaper than an earlier one.
    """
    passes = [_one_pass(encoder, layers, texts) for _ in range(_PASSES)]
    if len({times.shape for times in passes}) > 1:  # a GPU's free memory moved the batches
        passes = [times.sum(0, keepdims=True) for times in passes]
    return dict(zip(layers, (np.min(passes, 0).sum(0) / len(texts)).tolist(), strict=True))


@torch.inference_mode()
def _one_pass(encoder: Encoder, layers: Sequence[str], texts: Sequence[Any]) -> NDArray[np.float64]:
    """Time one pass, and return (1 + batches, layers) seconds.

    The first row is the preparation that all layers share.
    """
    network = encoder.networks[0]
    taps = {layer: network.taps[layer] for layer in layers}
    reached: dict[str, float] = {}

    def record_time(layer: str, values: Tensor) -> None:
        values.flatten()[:1].cpu()  # waits for a GPU
        reached[layer] = perf_counter() - start

    start = perf_counter()
    plan = make_plan(Corpus.of_text(texts, False), encoder)
    forward, tokens = network.start(plan.text, plan.tokenized), plan.tokenized.tokens
    rows = [[perf_counter() - start] * len(layers)]
    limits = batch_limits([network], encoder.layer_spec.widths, True)
    for first, last in pairwise(batch_bounds(tokens.lengths, *limits).tolist()):
        ids = tokens.ids[plan.offsets[first] : plan.offsets[last]]
        if len(ids):
            lengths = window_lengths(tokens.lengths[first:last], network.window)
            start = perf_counter()
            batch = Batch(ids, lengths, slice(first, last), taps)
            run_tapped(partial(forward, batch), taps, record_time)
            rows.append([reached[layer] for layer in layers])
    return np.array(rows)
