"""The order in which one direction of a recurrent network steps through a batch.

A step computes a *level* of nodes, each from a word and a parent node in the level before. With a
fixed initial state, sentences that begin alike share nodes, and nothing is padded.
"""

from dataclasses import dataclass

import numpy as np

from layerprobe.core.ragged import Ints, gather_index, offsets_of


@dataclass(frozen=True)
class StepOrder:
    """The nodes that a recurrent network computes for one batch, listed level after level."""

    sizes: list[int]
    """The number of nodes in each level."""
    words: Ints
    """(nodes,) the id of the word that each node reads."""
    parents: Ints
    """(nodes,) indices within the level before; 0 in the first level, for the initial state."""
    token_nodes: Ints
    """(tokens,) the node that holds each token's output."""


def _reading_order(lengths: Ints, backward: bool) -> Ints:
    """Return token indices, (tokens,), with each sentence's in the order that they are read."""
    offsets = offsets_of(lengths)
    order = np.arange(offsets[-1])
    return np.repeat(offsets[:-1] + offsets[1:] - 1, lengths) - order if backward else order


def shared_prefixes(ids: Ints, lengths: Ints, opening: int, backward: bool) -> StepOrder:
    """Return the steps of a trie of the sentences, whose root is the boundary word `opening`.

    `ids` is (tokens,) and `lengths` is (sentences,). With `backward`, each sentence is read from
    its end. The closing boundary gets no step: its output is dropped and its state is never used.
    """
    order, starts = _reading_order(lengths, backward), offsets_of(lengths)[:-1]
    base = int(ids.max(initial=0)) + 1
    sizes, words, parents = [1], [np.array([opening])], [np.array([0])]
    token_nodes = np.empty(len(ids), np.int64)
    active = np.arange(len(lengths))  # the sentences that have words left
    node = np.zeros(len(lengths), np.int64)  # each one's node, within the latest level
    total = 1  # nodes so far
    for depth in range(int(lengths.max(initial=0))):
        continues = lengths[active] > depth
        active = active[continues]
        tokens = order[starts[active] + depth]
        edges, node = np.unique(node[continues] * base + ids[tokens], return_inverse=True)
        token_nodes[tokens] = total + node
        total += len(edges)
        sizes.append(len(edges))
        words.append(edges % base)
        parents.append(edges // base)
    return StepOrder(sizes, np.concatenate(words), np.concatenate(parents), token_nodes)


def one_stream(ids: Ints, lengths: Ints, opening: int, closing: int, backward: bool) -> StepOrder:
    """Return the steps of one chain through every sentence, so that state carries over.

    Each sentence lies between the boundary words `opening` and `closing`. `ids` is (tokens,) and
    `lengths` is (sentences,).
    """
    offsets = offsets_of(lengths + 2)
    token_nodes = np.empty(len(ids), np.int64)
    token_nodes[_reading_order(lengths, backward)] = gather_index(offsets[:-1] + 1, lengths)
    words = np.full(offsets[-1], closing)
    words[offsets[:-1]] = opening
    words[token_nodes] = ids
    return StepOrder([1] * len(words), words, np.zeros_like(words), token_nodes)
