"""Sentence vectors from a store, a block of sentences at a time."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError
from layerprobe.extraction.compute import pooled_name
from layerprobe.pooling.poolings import pool, without
from layerprobe.pooling.variants import Variant
from layerprobe.store.array import ShardedArray
from layerprobe.store.part import ArrayName, Part

BLOCK_BYTES = 16 << 20
_MAX_READERS = 8


def _source(part: Part, layer: str, pooling: str, drop_special: bool) -> ShardedArray:
    """The pooled array if it is whole, else the tokens. A broken one raises when it is read."""
    pooled, tokens = (
        part.array(pooled_name(layer, pooling, drop_special)),
        part.array(ArrayName(layer)),
    )
    begun = [array for array in (pooled, tokens) if array is not None]
    if not begun:
        stored = ", ".join(name.path for name in part.array_names()) or "nothing"
        raise LayerprobeError(
            f"{part.path} has neither the tokens of layer {layer} nor its '{pooling}' vectors"
            f"{' without special tokens' * drop_special}. It holds {stored}. "
            f"Run extract again with --layers {layer}, and --keep tokens or this --pooling."
        )
    return next((array for array in begun if not array.damage(deep=False)), begun[0])


def read_vectors(
    part: Part,
    variants: Sequence[Variant],
    outputs: Sequence[NDArray[np.float32]],
    drop_special: bool,
) -> None:
    """Fill each variant's (rows, width) output, in the input's order. Each layer is read once."""
    pairs = dict.fromkeys(pair for variant in variants for pair in variant.ingredients)
    sources = {pair: _source(part, *pair, drop_special) for pair in pairs}
    if drop_special and any(pooling == "first" for _, pooling in pairs):
        notice("With special tokens dropped, 'first' is the first word piece, not [CLS].")
    rows, offsets = part.index("rows"), part.index("tokens/offsets")
    special = part.index("tokens/special") if drop_special else None
    by_sentence = np.argsort(rows, kind="stable")
    sentences = rows[by_sentence]

    def fill(bounds: tuple[int, int]) -> None:
        start, stop = bounds
        first, last = int(offsets[start]), int(offsets[stop])
        kept, lengths = None, np.diff(offsets[start : stop + 1])
        if special is not None:
            kept, lengths = without(special[first:last], lengths)
        pooled: dict[tuple[str, str], Tensor] = {}
        tokens: dict[str, Tensor] = {}
        for (layer, pooling), array in sorted(sources.items(), key=lambda item: item[0]):
            if array.layout.axis == "sentence":
                pooled[layer, pooling] = torch.from_numpy(array.read(start, stop))
                continue
            if layer not in tokens:
                values = array.read(first, last)
                tokens = {layer: torch.from_numpy(values if kept is None else values[kept])}
            pooled[layer, pooling] = pool(pooling, tokens[layer], lengths)
        targets = by_sentence[slice(*np.searchsorted(sentences, bounds))]
        for variant, output in zip(variants, outputs, strict=True):
            output[targets] = variant.assemble(pooled).numpy()[rows[targets] - start]

    # The bytes that each sentence adds to a block: one layer's tokens, and all its pooled vectors.
    layouts = [array.layout for array in sources.values()]
    widest = max((each.row_bytes for each in layouts if each.axis != "sentence"), default=0)
    size = offsets * widest + np.arange(len(offsets)) * 4 * max(each.width for each in layouts)
    edges = np.searchsorted(size, np.arange(0, size[-1], BLOCK_BYTES))
    blocks = pairwise(np.unique([*edges, len(offsets) - 1]).tolist())
    with ThreadPoolExecutor(max(1, min(_MAX_READERS, (os.cpu_count() or 1) // 2))) as readers:
        list(readers.map(fill, blocks))
