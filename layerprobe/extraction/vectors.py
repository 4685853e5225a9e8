"""Reads sentence vectors from a store, pooling stored tokens a block of sentences at a time."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.devices import CPU
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, TOKENS
from layerprobe.core.messages import logger
from layerprobe.core.scratch import allocate_vectors
from layerprobe.core.threads import torch_workers
from layerprobe.core.urls import Url, map_concurrently
from layerprobe.pooling.pooler import TextPooler
from layerprobe.pooling.token_steps import ChosenTokens, steps_label
from layerprobe.pooling.variants import PooledLayer, Variant
from layerprobe.store.array import ReadBuffer, ShardedArray
from layerprobe.store.part import ArrayName, Part

BLOCK_BYTES = 16 << 20
_BLOCKS_IN_ALL = 8  # for the pooled vectors of many layers; smaller reads would waste chunks
_MAX_READERS = 8
_URL_READERS = 4  # they mostly wait


def _source(part: Part, pooled_layer: PooledLayer) -> ShardedArray:
    """Return the pooled array if it is whole, else the layer's own. Damage shows on reading."""
    layer, pooling = pooled_layer.layer, pooled_layer.pooling
    arrays = map(part.array, (ArrayName(layer, pooling), ArrayName(layer)))
    begun = [array for array in arrays if array is not None]
    if not begun:
        stored = ", ".join(name.path for name in part.array_names()) or "nothing"
        raise LayerprobeError(
            f"{part.path} has neither the tokens of layer {layer} nor its '{pooling or 'own'}' "
            f"vectors. It holds {stored}. "
            f"Run extract again with --layers {layer}, and --keep tokens or this --pooling."
        )
    if len(begun) == 1:
        return begun[0]
    return next((array for array in begun if not array.damage(deep=False)), begun[0])


def read_vectors(
    part: Part, variants: Sequence[Variant], outputs: Sequence[NDArray[np.float32]]
) -> None:
    """Fill each variant's (rows, raw_width) output, in the input's order, reading a layer once."""
    wanted = dict.fromkeys(
        pooled_layer for variant in variants for pooled_layer in variant.pooled_layers
    )
    ordered = sorted(wanted, key=lambda pooled_layer: pooled_layer.layer)
    sources = dict(
        zip(ordered, map_concurrently(part.path, partial(_source, part), ordered), strict=True)
    )
    if any(pooler and pooler.drop_special and pooler.name == "first" for _, pooler, _ in wanted):
        logger.warning("With special tokens dropped, 'first' is the first word piece, not [CLS].")
    pairs = {(pooled_layer.pooler, array.layout.axis) for pooled_layer, array in sources.items()}
    poolers = {
        (pooler, axis): TextPooler(pooler, part.tokenized(axis))
        for pooler, axis in pairs
        if pooler and axis != SENTENCE
    }
    rows, offsets = part.index("rows"), part.index("tokens/offsets")
    by_sentence = np.argsort(rows, kind="stable")
    sentences, buffer = rows[by_sentence], ReadBuffer()

    def fill(bounds: tuple[int, int]) -> None:
        start, stop = bounds
        pooled: dict[PooledLayer, Tensor] = {}
        tokens: dict[str, Tensor] = {}
        for pooled_layer, array in sources.items():
            axis = array.layout.axis
            if axis == SENTENCE or pooled_layer.pooler is None:
                pooled[pooled_layer] = torch.from_numpy(array.read(start, stop))
                continue
            if pooled_layer.layer not in tokens:
                span = part.index(f"{axis}/offsets")[[start, stop]].tolist()
                tokens = {
                    pooled_layer.layer: torch.from_numpy(array.read(span[0], span[1], buffer))
                }
            pool = poolers[pooled_layer.pooler, axis].at(start, stop, CPU)
            pooled[pooled_layer] = pool(tokens[pooled_layer.layer])
        targets = by_sentence[slice(*np.searchsorted(sentences, bounds))]
        for variant, output in zip(variants, outputs, strict=True):
            output[targets] = variant.assemble(pooled).numpy()[rows[targets] - start]

    # The bytes that a sentence adds to a block: one layer's tokens, and its rows' pooled vectors.
    layouts = [array.layout for array in sources.values()]
    widest = max((layout.row_bytes for layout in layouts if layout.axis != SENTENCE), default=0)
    widths = [pooled_layer.width for pooled_layer in wanted]
    per_row = 4 * max(*widths, sum(widths) // _BLOCKS_IN_ALL)
    size = offsets * widest + np.searchsorted(sentences, np.arange(len(offsets))) * per_row
    edges = np.searchsorted(size, np.arange(0, size[-1], BLOCK_BYTES))
    blocks = pairwise(np.unique([*edges, len(offsets) - 1]).tolist())
    fewest = _URL_READERS if isinstance(part.path, Url) else 1
    most = min(_MAX_READERS, (os.cpu_count() or 1) // 2, torch.get_num_threads())
    with torch_workers(max(fewest, most)) as readers:
        list(readers.map(fill, blocks))


def chosen_tokens(part: Part, variant: Variant) -> ChosenTokens:
    """Return the tokens of a part that a variant's steps choose."""
    return ChosenTokens(variant.pooling.token_steps, part.tokenized(TOKENS))


def empty_rows_note(part: Part, variant: Variant) -> str:
    """Return a clause on the rows in which a variant's steps choose no token, if there are any.

    If all are such rows, raise.
    """
    if not (steps := variant.pooling.token_steps):
        return ""
    empty = chosen_tokens(part, variant).empty_rows(part.index("rows"), ", ".join(part.names()))
    if not len(empty):
        return ""
    return f"{len(empty)} row(s) have no token under {steps_label(steps)}, and so pool to zeros"


def pool_parts(
    parts: Sequence[Part], variant: Variant, out: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Fill `out` (rows, width) with one variant's vectors, part after part, and return it.

    A pooling that must be fitted, such as SIF, is fitted on each part separately.
    """
    sizes = [len(part.index("rows")) for part in parts]
    for part, rows in zip(parts, np.split(out, np.cumsum(sizes)[:-1]), strict=True):
        if note := empty_rows_note(part, variant):
            logger.warning(f"{', '.join(part.names())}: {note}.")
        if not variant.fitted:
            read_vectors(part, [variant], [rows])
            continue
        raw, training = allocate_vectors((len(rows), variant.raw_width), None), part.training()
        read_vectors(part, [variant], [raw])
        fit_on = np.arange(len(rows)) if training is None else np.flatnonzero(training)
        basis = "all rows, as there is no training split" if training is None else "training rows"
        logger.warning(f"{', '.join(part.names())}: {variant.pooling.label} is fitted on {basis}.")
        variant.finish(raw, fit_on, rows)
    return out
