"""Merges rows of token ids into a tree (a trie), which holds each shared prefix once."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints, gather_index, offsets_of


def shared_prefix_lengths(ids: Ints, lengths: Ints) -> NDArray[np.int64]:
    """Return (rows,): how many tokens each row begins with that the row before it does too.

    `ids` is (tokens,), the rows end to end. The work follows the shared tokens, not all of them.
    """
    starts, shared = offsets_of(lengths), np.zeros(len(lengths), np.int64)
    rows, depth = np.arange(1, len(lengths)), 0
    while len(rows):
        rows = rows[(depth < lengths[rows]) & (depth < lengths[rows - 1])]
        rows = rows[ids[starts[rows] + depth] == ids[starts[rows - 1] + depth]]
        depth += 1
        shared[rows] = depth
    return shared


@dataclass(frozen=True)
class PrefixTree:
    """Rows of tokens as paths in a tree, which may have several roots.

    The nodes are in depth-first order: node i's descendants are nodes i + 1 to `ends[i]` - 1.
    """

    ids: Ints
    """(nodes,) each node's token id."""
    positions: Ints
    """(nodes,) each node's depth, which is its position in every row that has it."""
    ends: Ints
    """(nodes,) the node after each one's last descendant."""
    token_nodes: Ints
    """(tokens,) the node of each token of the rows, end to end."""
    lengths: Ints
    """(rows,) the tokens in each row."""

    @classmethod
    def of(cls, ids: Ints, lengths: Ints) -> "PrefixTree":
        """Build the smallest tree of the rows that lie end to end in `ids`, (tokens,)."""
        rows = [ids[start:stop].tobytes() for start, stop in pairwise(offsets_of(lengths).tolist())]
        order = sorted(range(len(rows)), key=rows.__getitem__)
        return cls.in_order(ids, lengths, np.array(order, np.int64))

    @classmethod
    def in_order(cls, ids: Ints, lengths: Ints, order: Ints) -> "PrefixTree":
        """Build a tree by adding the rows in `order`. Each shares nodes with the one before it."""
        starts, sizes = offsets_of(lengths)[order], lengths[order]
        shared = shared_prefix_lengths(ids[gather_index(starts, sizes)], sizes)
        added = sizes - shared
        counts = np.cumsum(added)
        ends, token_nodes = np.empty(added.sum(), np.int64), np.empty(len(ids), np.int64)
        path = np.empty(lengths.max(initial=0), np.int64)
        for start, size, kept, count in np.stack([starts, sizes, shared, counts], 1).tolist():
            path[kept:size] = np.arange(count - (size - kept), count)
            token_nodes[start : start + size] = path[:size]
            ends[path[:size]] = count
        node_ids = ids[gather_index(starts + shared, added)]
        return cls(node_ids, gather_index(shared, added), ends, token_nodes, lengths)

    def ancestors(self, node: int) -> Ints:
        """Return the nodes above `node`, from its root down."""
        return np.flatnonzero(self.ends[:node] > node)
