"""Reads a vector for each word from a store, by pooling the word's sub-word tokens."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints, gather_index, offsets_of
from layerprobe.core.reductions import pool
from layerprobe.datasets.examples import Examples
from layerprobe.pooling.variants import PooledLayer, Variant
from layerprobe.store.array import ReadBuffer
from layerprobe.store.part import ArrayName, Part

BLOCK_WORDS = 8192


def suits_words(variant: Variant) -> bool:
    """Return whether a variant gives word vectors. Sentence layers, SIF and token steps do not."""
    return all(
        pooled_layer.pooler and not (pooled_layer.pooler.token_steps or pooled_layer.is_sif)
        for pooled_layer in variant.pooled_layers
    )


def _tokens_of(part: Part, axis: str, examples: Examples) -> tuple[Ints, Ints, Ints]:
    """Return the indexes of the tokens that belong to a word, and two (examples,) arrays.

    Those have each example's first token among them, and its number of tokens.
    """
    text, words, rows = part.tokenized(axis), examples.words, part.index("rows")
    assert words is not None
    tied = np.flatnonzero(text.token_word >= 0)
    counts = [len(sentence.split()) for sentence in examples.sentences]
    if not len(tied) or text.words.lengths[rows].tolist() != counts:
        raise LayerprobeError(
            f"This encoder's tokens cannot be tied to the words of {examples.task.name}. Use one "
            "whose tokeniser gives offsets and leaves the words as they are."
        )
    before, places = offsets_of(text.words.lengths)[rows[words.sentence]], text.word_indices()[tied]
    first, stop = (np.searchsorted(places, before + end) for end in (words.first, words.stop))
    return tied, first, stop - first


def read_word_vectors(
    part: Part,
    variants: Sequence[Variant],
    examples: Examples,
    outputs: Sequence[NDArray[np.float32]],
) -> int:
    """Fill each variant's (words, raw_width) output. Returns how many words have no token."""
    wanted = dict.fromkeys(
        pooled_layer for variant in variants for pooled_layer in variant.pooled_layers
    )
    layers = {pooled_layer.layer for pooled_layer in wanted}
    arrays = {layer: array for layer in layers if (array := part.array(ArrayName(layer)))}
    axes = {array.layout.axis for array in arrays.values()}
    spans = {axis: _tokens_of(part, axis, examples) for axis in axes}
    assert examples.words is not None
    order = np.argsort(part.index("rows")[examples.words.sentence], kind="stable")
    buffer = ReadBuffer()
    for start, stop in pairwise([*range(0, len(order), BLOCK_WORDS), len(order)]):
        block, pooled = order[start:stop], {}
        for layer, array in arrays.items():
            tied, first, counts = spans[array.layout.axis]
            by_count = np.argsort(counts[block], kind="stable")  # `pool` is quick on sorted lengths
            lengths = counts[block][by_count]
            index = tied[gather_index(first[block][by_count], lengths)]
            low, high = (int(index.min()), int(index.max()) + 1) if len(index) else (0, 0)
            tokens = torch.from_numpy(array.read(low, high, buffer)[index - low])
            for pooled_layer in wanted:
                if pooled_layer.layer == layer:
                    vectors = _pool_tokens(pooled_layer, tokens, lengths)
                    pooled[pooled_layer] = vectors[np.argsort(by_count)]
        for variant, output in zip(variants, outputs, strict=True):
            output[block] = variant.assemble(pooled).numpy()
    return max(int((counts == 0).sum()) for _, _, counts in spans.values())


def _pool_tokens(pooled_layer: PooledLayer, tokens: torch.Tensor, lengths: Ints) -> torch.Tensor:
    assert pooled_layer.pooler is not None
    return pool(pooled_layer.pooler.reduction, tokens, lengths, pooled_layer.width)
