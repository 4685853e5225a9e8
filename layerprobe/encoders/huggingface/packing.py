"""Running a batch as one row, its sentences end to end, so that nothing is computed on padding.

Only attention has to know where sentences end. It runs on each run of equal lengths in turn,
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

PackedForward = Callable[[Ints, Ints], Tensor]
"""A packed forward pass: from ids and lengths to the last layer, (1, tokens, width)."""

_NAME = "layerprobe_packed"
# A short sample cannot show what these settings do to long sentences.
_LONG_RANGE = re.compile("window(?!_layers)|local|attention_chunk|sparse_attention")


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any
) -> tuple[Tensor, None]:
    """Run attention within each sentence of a packed row, as a transformers attention function.

    `query`, `key` and `value` are (1, heads, tokens, size), and the result is (1, tokens, heads,
    size). `options[_NAME]` has the count and the length of each run of equally long sentences.
    """
    if mask is not None or options.get("position_bias") is not None:
        raise ValueError("this model's attention depends on a mask")
    runs = options.pop(_NAME)
    sizes = [count * length for count, length in runs]
    pieces = zip(runs, *(tensor[0].split(sizes, 1) for tensor in (query, key, value)), strict=True)
    outputs = []
    for shape, *inputs in pieces:
        q, k, v = (tensor.unflatten(1, shape).transpose(0, 1) for tensor in inputs)
        outputs.append(sdpa_attention_forward(module, q, k, v, None, **options)[0].flatten(0, 1))
    return torch.cat(outputs)[None], None


AttentionInterface.register(_NAME, _attention)


def _run(model: Any, pad: int | None, ids: Ints, lengths: Ints) -> Tensor:
    """Run the sentences as one row, and return the last layer, (1, tokens, width).

    With `pad`, positions are RoBERTa's: they start after that id, and pass over it.
    """
    counted = np.full(len(ids), True) if pad is None else ids != pad
    before = offsets_of(counted)
    positions = before[:-1] - np.repeat(before[offsets_of(lengths)[:-1]], lengths)
    if pad is not None:
        positions = np.where(counted, positions + pad + 1, pad)
    runs = [(len(list(group)), size) for size, group in groupby(lengths.tolist()) if size]
    original, model.config._attn_implementation = model.config._attn_implementation, _NAME
    try:
        values: Tensor = model(
            input_ids=torch.from_numpy(ids.astype(np.int64))[None],
            position_ids=torch.from_numpy(positions)[None],
            **{_NAME: runs},
        )[0]
    finally:
        model.config._attn_implementation = original
    return values


@torch.no_grad()
def find_packing(
    model: Any, sample: Ints, first_block: nn.Module, longer_than: int | None
) -> PackedForward | None:
    """Return a packed forward pass for `model`, or None if packing would change its values.

    The test is that the ids `sample` get the values that they get alone, wherever they lie in the
    row. With `longer_than`, that must also hold after `first_block` in a row of more tokens than
    that.
    """
    config = model.config
    long_range = any(value and _LONG_RANGE.search(key) for key, value in config.to_dict().items())
    if config._attn_implementation != "sdpa" or long_range or config.sub_configs:
        return None
    pad = getattr(config, "pad_token_id", None)
    if isinstance(pad, int) and 0 <= pad < config.vocab_size and len(sample) > 2:
        sample = np.concatenate([sample[:1], [pad], sample[2:]])  # text may spell the pad token
    other = sample[::-2]
    ids = np.concatenate([sample, other, sample])
    lengths = np.array([len(sample), len(other), len(sample)])
    alone = model(input_ids=torch.from_numpy(sample.astype(np.int64))[None])[0][0].float()
    rounding = 1e-5 if model.dtype == torch.float32 else 0.02
    for skipped in dict.fromkeys([None, pad]):
        packed = partial(_run, model, skipped)
        with suppress(Exception):  # whatever the model raises, it can be padded instead
            first, _, last = packed(ids, lengths)[0].float().split(lengths.tolist())
            moved = (first - last).norm() / alone.norm()
            changed = (first - alone).norm() / alone.norm()
            is_right = moved <= 1e-5 and changed <= rounding
            if is_right and longer_than is not None:
                is_right = _long_row_error(packed, sample, first_block, longer_than) <= rounding
            if is_right:
                return packed
    return None


class _StopForward(Exception):
    """Ends a forward pass early, and carries a block's output."""


def _long_row_error(
    packed: PackedForward, sample: Ints, block: nn.Module, longer_than: int
) -> float:
    """Return how far a long row's last copy of `sample` is from the first, after `block`.

    The distance is relative, and infinite if `block` never runs.
    """

    def stop(_: object, __: object, output: object) -> None:
        raise _StopForward(block_output(output))

    copies = longer_than // len(sample) + 2
    with block.register_forward_hook(stop):
        try:
            packed(np.tile(sample, copies), np.full(copies, len(sample)))
        except _StopForward as stopped:
            values = stopped.args[0].float().reshape(copies, -1)
            return float((values[0] - values[-1]).norm() / values[0].norm())
    return np.inf
