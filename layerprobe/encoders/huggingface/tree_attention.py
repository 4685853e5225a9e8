"""Running a causal model on a prefix tree: one row of nodes, each attending to its ancestors.

A mask over all pairs of nodes would grow with the square of the batch. Instead the nodes are cut
into segments. In depth-first order, all that a segment attends to lies within it or above its first
node, so a node costs about as much attention as it does in its own text.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from layerprobe.core.cuda import to_device
from layerprobe.core.prefix_tree import PrefixTree

_NAME = "layerprobe_tree"
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 32, 512
_MASK_VALUES = 1 << 22  # in one call of attention, unless a single segment needs more


class _Segments(NamedTuple):
    """Consecutive segments of a tree's nodes, whose attention runs as one batch."""

    queries: Tensor
    """(segments, length) their nodes. The tree's last node is repeated to fill the last one."""
    keys: Tensor
    """(segments, keys) the nodes that each segment may attend to, and padding."""
    ends: Tensor
    """(segments, keys) `PrefixTree.ends` of those nodes, or 0 for padding."""


def _cut_into_segments(tree: PrefixTree, length: int, device: torch.device) -> list[_Segments]:
    """Cut the tree into segments of `length` nodes, grouped so that no mask is too large."""
    count = len(tree.ids)
    segments = np.arange(-(-count // length) * length).reshape(-1, length)
    per_call = max(_MASK_VALUES // (length * (int(tree.lengths.max()) + length)), 1)
    groups = []
    for own in np.split(segments, range(per_call, len(segments), per_call)):
        above = np.full((len(own), tree.positions[own[:, 0]].max()), count)
        for row, first in zip(above, own[:, 0], strict=True):
            row[: tree.positions[first]] = tree.ancestors(first)
        keys = np.concatenate([above, own], 1)
        is_node = keys < count
        keys = np.where(is_node, keys, 0)
        arrays = np.minimum(own, count - 1), keys, np.where(is_node, tree.ends[keys], 0)
        groups.append(_Segments(*(to_device(array, device) for array in arrays)))
    return groups


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any
) -> tuple[Tensor, None]:
    """Run attention from each node to itself and its ancestors, as a transformers function.

    `query`, `key` and `value` are (1, heads, nodes, size), and the result is (1, nodes, heads,
    size). `options[_NAME]` has the tree's segments.
    """
    if mask is not None or options.get("position_bias") is not None:
        raise ValueError("this model's attention depends on a mask")
    if not getattr(module, "is_causal", True) or options.get("is_causal") is False:
        raise ValueError("this model's attention is not causal")
    is_grouped = key.shape[1] < query.shape[1]
    if is_grouped and query.device.type != "cpu":  # no fast GPU kernel takes groups with a mask
        repeats, is_grouped = query.shape[1] // key.shape[1], False
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)

    def rows(tensor: Tensor, nodes: Tensor) -> Tensor:
        """Return (segments, heads, nodes of a segment, size)."""
        chosen = tensor[0].transpose(0, 1).index_select(0, nodes.flatten())
        return chosen.view(*nodes.shape, *chosen.shape[1:]).transpose(1, 2)

    outputs = []
    for segments in options[_NAME]:
        # A model that is spread over several GPUs has its blocks on different ones.
        queries, keys, ends = (tensor.to(query.device) for tensor in segments)
        nodes = queries[:, None, :, None]
        attends = (keys[:, None, None] <= nodes) & (nodes < ends[:, None, None])
        q, k, v = rows(query, queries), rows(key, keys), rows(value, keys)
        output = scaled_dot_product_attention(
            q, k, v, attends, scale=options.get("scaling"), enable_gqa=is_grouped
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)[None, : query.shape[2]], None


AttentionInterface.register(_NAME, _attention)


def forward_tree(
    model: Any, tree: PrefixTree, device: torch.device, segment_length: int | None = None
) -> Tensor:
    """Run `model` on the nodes of `tree`, and return the last layer, (nodes, width).

    By default a segment is a quarter of the longest row. Shorter ones would spend their time
    copying their ancestors' keys, and longer ones on pairs of nodes that the mask rules out.
    """
    if segment_length is None:
        segment_length = int(np.clip(tree.lengths.max() // 4, _SHORTEST_SEGMENT, _LONGEST_SEGMENT))
    config = model.config.get_text_config()
    original, config._attn_implementation = config._attn_implementation, _NAME
    try:
        values: Tensor = model(
            input_ids=to_device(tree.ids[None].astype(np.int64), device),
            position_ids=to_device(tree.positions[None], device),
            **{_NAME: _cut_into_segments(tree, segment_length, device)},
        )[0]
    finally:
        config._attn_implementation = original
    return values[0]
