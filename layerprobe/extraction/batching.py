"""Cuts sorted sentences into batches, whose size in tokens suits the device."""

from collections.abc import Mapping, Sequence

import numpy as np

from layerprobe.core.devices import free_memory
from layerprobe.core.ragged import Ints, offsets_of
from layerprobe.encoders.base import Network
from layerprobe.extraction.sharing import PrefixSharing

# Launching a batch costs the host the same whatever its size, and a fast GPU waits for the host.
MAX_DEVICE_TOKENS = 65536
_MAX_OUTPUT_BYTES = 1 << 30  # of one batch; a few at a time lie in pinned host memory
# One more batch costs a CPU about as much as this many tokens: it reads all the weights again.
_CPU_PADDING = 24
_WORKING_COPIES, _BATCHES_IN_FLIGHT = 32, 3


def batch_limits(
    networks: Sequence[Network], widths: Mapping[str, int], pooled: bool
) -> tuple[int, int | None]:
    """Return the tokens per batch, and how many may be padding (None if nothing is padded).

    `widths` has the width of each layer. `pooled` says that only sentence vectors are kept.
    """
    network = networks[0]
    if network.device.type == "cuda":
        values = _WORKING_COPIES * max(widths.values()) + _BATCHES_IN_FLIGHT * sum(widths.values())
        fitting = min(free_memory(copy.device) for copy in networks) // (4 * values)
        if not pooled:
            fitting = min(fitting, _MAX_OUTPUT_BYTES // (2 * sum(widths.values())))
        # A power of two, so that small changes in free memory leave the batches as they were.
        tokens = min(MAX_DEVICE_TOKENS, 1 << max(fitting.bit_length() - 1, 6))
    else:
        tokens = network.cpu_batch_tokens
    padding = _CPU_PADDING if network.device.type == "cpu" else tokens // 8
    return tokens, {"packed": None, "masked": padding, "leaks": 0}[network.padding]


def batch_bounds(
    lengths: Ints, tokens: int, padding: int | None, sharing: PrefixSharing | None = None
) -> Ints:
    """Return (batches + 1,): the first sentence of each batch, and then the number of sentences.

    `lengths` is (sentences,), in tokens. A sentence over the limit gets a batch of its own. Unless
    `padding` is None, `lengths` must descend, and empty sentences share a batch with no others.
    With `sharing`, a batch that will run as a prefix tree is sized by its nodes instead.
    """
    offsets = offsets_of(lengths)
    bounds = [0]
    while (start := bounds[-1]) < len(lengths):
        if padding is None:
            size = int(np.searchsorted(offsets, offsets[start] + tokens, "right")) - 1 - start
        else:
            longest = int(lengths[start])
            window = lengths[start : start + tokens // max(longest, 1)]
            fits = (np.cumsum(longest - window) <= padding) & ((window > 0) == (longest > 0))
            size = int(fits.sum())
        if sharing is not None:
            size = sharing.batch_size(start, tokens) or size
        bounds.append(start + max(size, 1))
    return np.array(bounds)
