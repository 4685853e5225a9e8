"""Prefix trees against sets of tuples."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from layerprobe.core.prefix_tree import PrefixTree, shared_prefix_lengths

# 256 sorts before 1 as bytes. So few tokens give many duplicates, and rows within rows.
ROWS = st.lists(st.lists(st.sampled_from([0, 1, 256]), max_size=6).map(tuple), max_size=12)


def flat(rows):
    ids = np.array([token for row in rows for token in row], np.int32)
    return ids, np.array([len(row) for row in rows], np.int64)


@given(ROWS)
def test_shared_prefix_lengths_are_those_of_neighbours(rows):
    expected = [
        max(size for size in range(len(row) + 1) if row[:size] == before[:size])
        for before, row in zip([(), *rows], rows, strict=False)
    ]
    assert shared_prefix_lengths(*flat(rows)).tolist() == expected


@given(ROWS)
@example([(1, 0, 1), (), (1, 0), (1, 0, 1), (0,), (1, 1)])
def test_a_tree_has_each_prefix_once_and_each_token_at_its_prefix(rows):
    tree = PrefixTree.of(*flat(rows))
    paths = [tuple(tree.ids[[*tree.ancestors(node), node]]) for node in range(len(tree.ids))]
    prefixes = [row[: i + 1] for row in rows for i in range(len(row))]
    assert sorted(paths) == sorted(set(prefixes))
    assert [paths[node] for node in tree.token_nodes] == prefixes
    assert tree.positions.tolist() == [len(path) - 1 for path in paths]
    for node, path in enumerate(paths):
        below = [other for other, longer in enumerate(paths) if longer[: len(path)] == path]
        assert below == list(range(node, tree.ends[node]))
