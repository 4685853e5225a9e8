"""Decides which batches of a text run as prefix trees, and how many sentences each takes."""

import numpy as np

from layerprobe.core.ragged import offsets_of
from layerprobe.encoders.base import Network, TreeLimits
from layerprobe.extraction.corpus_plan import CorpusPlan

_MOST_NODES_PER_TOKEN = 0.8  # a tree that saves less may not pay for its slower attention
_MOST_TOKENS = 1 << 22  # in one tree, which keeps an index of them


class PrefixSharing:
    """What the sentences of one plan share, for a network that can run prefix trees.

    It counts what each sentence shares with the one before it, without building a tree. The real
    tree also merges sentences that are not neighbours, so it has at most that many nodes.
    """

    def __init__(self, plan: CorpusPlan, limits: TreeLimits, window: int | None) -> None:
        self._limits, self._window, self._offsets = limits, window, plan.offsets
        self._lengths = plan.tokenized.tokens.lengths
        self._not_empty = int(np.count_nonzero(self._lengths))
        self._shared = plan.shared_prefixes
        if window is not None:  # later windows begin at a root again
            self._shared = np.minimum(self._shared, window)
        self._unshared_offsets = offsets_of(self._lengths - self._shared)

    @classmethod
    def of(cls, plan: CorpusPlan, network: Network) -> "PrefixSharing | None":
        """Return the sharing in `plan`, or None if `network` cannot run trees."""
        if network.tree_limits is None:
            return None
        return cls(plan, network.tree_limits, network.window)

    def is_tree(self, start: int, stop: int) -> bool:
        """Return whether sentences `start` to `stop` should run as a tree."""
        tokens = self._offsets[stop] - self._offsets[start]
        nodes = self._shared[start] + self._unshared_offsets[stop] - self._unshared_offsets[start]
        fits = self._longest_row(start) <= self._limits.row_tokens and nodes <= self._limits.nodes
        return bool(fits and 0 < nodes <= _MOST_NODES_PER_TOKEN * tokens)

    def batch_size(self, start: int, batch_tokens: int) -> int:
        """Return how many sentences from `start` on make one tree, or 0 if they share too little.

        The work follows the nodes, so a tree has up to `batch_tokens` of those. The first row's
        come on top, or a long shared prompt would leave no room for a second sentence.
        """
        nodes = min(batch_tokens + self._longest_row(start), self._limits.nodes)
        last_node = self._unshared_offsets[start] - self._shared[start] + nodes
        stop = min(
            int(np.searchsorted(self._unshared_offsets, last_node, "right")) - 1,
            int(np.searchsorted(self._offsets, self._offsets[start] + _MOST_TOKENS, "right")) - 1,
            self._not_empty,
        )
        return stop - start if stop > start and self.is_tree(start, stop) else 0

    def _longest_row(self, start: int) -> int:
        """Return the longest row of a batch that begins at `start`. A plan's lengths descend."""
        length = int(self._lengths[start])
        return min(length, self._window or length)
