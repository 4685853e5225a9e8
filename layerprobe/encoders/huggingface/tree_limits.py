"""Finding whether a model gives each text its own values when a batch is run as a prefix tree."""

import re
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerprobe.core.prefix_tree import PrefixTree
from layerprobe.core.ragged import Ints
from layerprobe.encoders.base import TreeLimits, block_output
from layerprobe.encoders.huggingface.length_rules import config_sections
from layerprobe.encoders.huggingface.tree_attention import forward_tree

# A short sample cannot show what these settings do to long texts or to large batches.
_UNTESTABLE = re.compile(
    "window|local|attention_chunk|sparse_attention|index_topk|capacity|attn_temperature"
)
# These have such names, but are harmless. `sliding_window` becomes a limit on a text's length.
_HARMLESS = re.compile(
    "(use_)?sliding_window|_?sliding_window_pattern|max_window_layers|num_local_experts"
)
_LONGEST_TESTED_ROW = {"cpu": 4096, "cuda": 16384}  # a tree of more nodes fills the device anyway
_SAME = 1e-5  # for values that differ only in where they lie in the row


@torch.no_grad()
def find_tree_limits(
    model: Any,
    sample: Ints,
    device: torch.device,
    first_block: nn.Module,
    positions: int | None,
    longest_text: int | None,
) -> TreeLimits | None:
    """Return the limits within which a tree leaves `model`'s values as they are, or else None.

    Args:
        model: The loaded model.
        sample: (tokens,) the ids of one sentence.
        device: Where its inputs go.
        first_block: The test of a long row ends after this module.
        positions: The most tokens that the model takes in a row, if it has a limit.
        longest_text: The most tokens that it treats as it does the sample, if there is a limit.
    """
    config = model.config.get_text_config()
    settings = [
        (str(key), value)
        for section in config_sections(config.to_dict())
        for key, value in section.items()
        if value
    ]
    untestable = any(
        _UNTESTABLE.search(key) and not _HARMLESS.fullmatch(key) for key, _ in settings
    )
    if config._attn_implementation != "sdpa" or untestable:
        return None
    windows = [value for key, value in settings if key == "sliding_window"]
    if not all(isinstance(window, int) for window in windows):
        return None
    longest = min([longest_text or sys.maxsize, *windows])
    sample = sample[:longest].astype(np.int64)
    if len(sample) < 4:
        return None
    pad = getattr(config, "pad_token_id", None)
    if isinstance(pad, int) and 0 <= pad < config.vocab_size:
        sample[1] = pad  # text may spell the pad token
    with suppress(Exception):  # whatever the model raises, it can run without a tree instead
        if not _holds_on_sample(model, sample, device):
            return None
        if positions is None or positions > _LONGEST_TESTED_ROW.get(device.type, 0):
            return TreeLimits(longest, positions or sys.maxsize)
        # With few positions, a tree of a useful size has more nodes than that.
        if _holds_in_long_row(model, sample, device, first_block, positions):
            return TreeLimits(longest, sys.maxsize)
    return None


def _sample_tree(sample: Ints, branches: int) -> PrefixTree:
    """Return a tree in which the first half of `sample` leads to `branches` endings of that length.

    They are by turns the second half of `sample` and other tokens. Equal ones are not merged.
    """
    half = len(sample) // 2
    prefix, ending = sample[:half], sample[half : 2 * half]
    endings = ending, np.where(ending > 0, ending - 1, 1)
    ids = np.concatenate([part for i in range(branches) for part in (prefix, endings[i % 2])])
    return PrefixTree.in_order(ids, np.full(branches, 2 * half), np.arange(branches))


def _holds_on_sample(model: Any, sample: Ints, device: torch.device) -> bool:
    """Test that a text in a tree gets the values that it has alone, whatever lies before it.

    Half precision rounds too coarsely for the first test to be sharp. So each ending is one segment
    of attention, which makes equal endings round alike, and the second test always sharp.
    """
    tree, half = _sample_tree(sample, 3), len(sample) // 2
    prefix, first, _, last = forward_tree(model, tree, device, half).split(half)
    alone = model(input_ids=torch.from_numpy(sample[None, : 2 * half]).to(device))[0][0]
    rounding = 3e-5 if model.dtype == torch.float32 else 0.05
    changed = _relative_error(torch.cat([prefix, last]), alone)
    return changed <= rounding and _relative_error(last, first) <= _SAME


class _BlockReached(Exception):
    """Ends a forward pass early, and carries a block's output."""


def _holds_in_long_row(
    model: Any, sample: Ints, device: torch.device, block: nn.Module, longer_than: int
) -> bool:
    """Test that equal endings have equal values after `block`, `longer_than` nodes apart."""

    def stop(_: object, __: object, output: object) -> None:
        raise _BlockReached(block_output(output))

    half = len(sample) // 2
    tree = _sample_tree(sample, 2 * (longer_than // (2 * half)) + 3)
    with block.register_forward_hook(stop):
        try:
            forward_tree(model, tree, device, half)
        except _BlockReached as reached:
            _, first, *_, last = reached.args[0].flatten(0, -2).split(half)
            # A long product may round its last rows otherwise than its first.
            rounding = _SAME if model.dtype == torch.float32 else 0.02
            return _relative_error(last, first) <= rounding
    return False


def _relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm())
