"""Running a batch as one row, its sentences end to end, so that nothing is computed on padding.

Only attention has to know where sentences end. It runs on each stretch of equal lengths in turn,
which suits a CPU; a GPU is better off with one padded call.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from layerprobe.core.ragged import Ints, offsets_of
from layerprobe.encoders.base import block_output

Packed = Callable[[Ints, Ints], Tensor]
"""From ids and lengths to the last layer, (1, tokens, width)."""

_NAME = "layerprobe_packed"
# A short sample cannot show what these settings do to long sentences.
_LONG_RANGE = re.compile("window(?!_layers)|local|attention_chunk|sparse_attention")


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any
) -> tuple[Tensor, None]:
    """(1, heads, tokens, size) each -> (1, tokens, heads, size)."""
    if mask is not None or options.get("position_bias") is not None:
        raise ValueError("this model's attention depends on a mask")
    stretches = options.pop(_NAME)
    sizes = [count * length for count, length in stretches]
    pieces = zip(stretches, *(each[0].split(sizes, 1) for each in (query, key, value)), strict=True)
    outputs = []
    for shape, *inputs in pieces:
        q, k, v = (each.unflatten(1, shape).transpose(0, 1) for each in inputs)
        outputs.append(sdpa_attention_forward(module, q, k, v, None, **options)[0].flatten(0, 1))
    return torch.cat(outputs)[None], None


AttentionInterface.register(_NAME, _attention)


def _run(model: Any, pad: int | None, ids: Ints, lengths: Ints) -> Tensor:
    """With `pad`, positions are RoBERTa's: they start after that id, and pass over it."""
    counted = np.full(len(ids), True) if pad is None else ids != pad
    before = offsets_of(counted)
    positions = before[:-1] - np.repeat(before[offsets_of(lengths)[:-1]], lengths)
    if pad is not None:
        positions = np.where(counted, positions + pad + 1, pad)
    stretches = [(len(list(alike)), size) for size, alike in groupby(lengths.tolist()) if size]
    usual, model.config._attn_implementation = model.config._attn_implementation, _NAME
    try:
        values: Tensor = model(
            input_ids=torch.from_numpy(ids.astype(np.int64))[None],
            position_ids=torch.from_numpy(positions)[None],
            **{_NAME: stretches},
        )[0]
    finally:
        model.config._attn_implementation = usual
    return values


@torch.no_grad()
def find_packing(
    model: Any, sample: Ints, first_block: nn.Module, longer_than: int | None
) -> Packed | None:
    """A packed pass, if one gives each sentence what it gets alone, wherever it lies.

    With `longer_than`, it must also work on a row of more tokens than that.
    """
    config = model.config
    long_range = any(value and _LONG_RANGE.search(key) for key, value in config.to_dict().items())
    if config._attn_implementation != "sdpa" or long_range or config.sub_configs:
        return None
    pad = getattr(config, "pad_token_id", None)
    if isinstance(pad, int) and 0 <= pad < config.vocab_size and len(sample) > 2:
        sample = np.concatenate([sample[:1], [pad], sample[2:]])  # text may spell the pad token
    other = sample[::-2]
    ids, lengths = (
        np.concatenate([sample, other, sample]),
        np.array([*map(len, (sample, other, sample))]),
    )
    alone = model(input_ids=torch.from_numpy(sample.astype(np.int64))[None])[0][0].float()
    rounding = 1e-5 if model.dtype == torch.float32 else 0.02
    for skipped in dict.fromkeys([None, pad]):
        packed = partial(_run, model, skipped)
        with suppress(Exception):  # whatever the model raises, it can be padded instead
            first, _, last = packed(ids, lengths)[0].float().split(lengths.tolist())
            moved, changed = ((first - each).norm() / alone.norm() for each in (last, alone))
            is_right = moved <= 1e-5 and changed <= rounding
            if is_right and longer_than is not None:
                is_right = _long_row_error(packed, sample, first_block, longer_than) <= rounding
            if is_right:
                return packed
    return None


class _Stop(Exception):
    """Ends a forward pass early, and carries a block's output."""


def _long_row_error(packed: Packed, sample: Ints, block: nn.Module, longer_than: int) -> float:
    """How far the last copy of `sample` in a long row is from the first, after `block`."""

    def stop(_: object, __: object, output: object) -> None:
        raise _Stop(block_output(output))

    copies = longer_than // len(sample) + 2
    with block.register_forward_hook(stop):
        try:
            packed(np.tile(sample, copies), np.full(copies, len(sample)))
        except _Stop as stopped:
            values = stopped.args[0].float().reshape(copies, -1)
            return float((values[0] - values[-1]).norm() / values[0].norm())
    return np.inf
