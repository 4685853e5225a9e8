"""Scoring the structural probes, as Hewitt and Manning (2019) do."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.outcome import Outcome
from layerprobe.probes.features import Features
from layerprobe.probes.structural import StructuralProbe, Tree

_SCORED_LENGTHS = range(5, 51)


def tree_distances(heads: Ints) -> NDArray[np.float32]:
    """(words, words) path lengths. Heads count from 1, and the root's is 0."""
    above = np.eye(len(heads), dtype=np.float32)  # each word's ancestors, with itself
    ancestors = heads - 1
    while (inner := np.flatnonzero(ancestors >= 0)).size:
        above[inner, ancestors[inner]] = 1
        ancestors[inner] = heads[ancestors[inner]] - 1
    sizes = above.sum(1)
    return np.asarray(sizes[:, None] + sizes - 2 * above @ above.T)


def spanning_heads(distances: NDArray[Any], words: Ints) -> Ints:
    """Prim's minimum spanning tree over `words`, from the first. Other words get the head -1."""
    heads = np.full(len(distances), -1)
    if len(words):
        heads[words[0]], waiting = 0, words[1:]
        nearest, source = distances[words[0], waiting], np.full(len(waiting), words[0])
        while len(waiting):
            k = int(nearest.argmin())
            word, heads[waiting[k]] = waiting[k], source[k] + 1
            waiting, nearest, source = (np.delete(each, k) for each in (waiting, nearest, source))
            closer = distances[word, waiting] < nearest
            nearest[closer], source[closer] = distances[word, waiting[closer]], word
    return heads


def sentence_spearman(tree: Tree, values: NDArray[Any]) -> float:
    """One sentence's, if its length counts. Constant rows count as 0."""
    from scipy.stats import rankdata

    if (length := len(tree.rows)) not in _SCORED_LENGTHS:
        return np.nan
    x, y = rankdata([tree.gold, values], axis=-1) - (length + 1) / 2
    spread = np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return 100 * float(np.mean((x * y).sum(-1) / np.maximum(spread, 1e-9)))


def mean_by_length(lengths: Ints, scores: NDArray[np.float64]) -> float:
    """Sentences are averaged within each length, and then the lengths."""
    counted = np.unique(lengths[~np.isnan(scores)])
    return float(np.mean([scores[lengths == length].mean() for length in counted] or np.nan))


def _trees(examples: Examples, split: str) -> list[Tree]:
    assert examples.words is not None
    rows = examples.rows(split)
    sentences = np.split(rows, np.flatnonzero(np.diff(examples.words.sentence[rows])) + 1)
    gold = tree_distances if examples.task.scheme == "distance" else np.asarray
    return [Tree(each, gold(examples.labels[each])) for each in sentences]


def _read(
    examples: Examples, tree: Tree, values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each word's predicted head or depth, and whether it is right: 1, 0, or NaN if not counted.

    An edge counts at its dependent, and the root at the sentence's first word; no punctuation.
    """
    assert examples.words is not None
    gold, correct = examples.labels[tree.rows], np.full(len(tree.rows), np.nan)
    words = np.flatnonzero(~examples.words.punctuation[tree.rows])
    if values.ndim == 1:
        if len(words):
            correct[0] = gold[words[values[words].argmin()]] == 0
        return values, correct
    # Edges are undirected, so starting from the gold root only makes the heads readable.
    heads = spanning_heads(values, words[np.argsort(gold[words] != 0, kind="stable")])
    linked = words[np.isin(gold[words] - 1, words)]
    correct[linked] = (heads[linked] == gold[linked]) | (heads[gold[linked] - 1] == linked + 1)
    return heads, correct


def evaluate_trees(
    features: Features, examples: Examples, _: object, seed: int
) -> Iterator[Outcome]:
    """UUAS or root accuracy, and Spearman's rho. It is the same under every protocol."""
    trees = {split: _trees(examples, split) for split in ("train", "dev", "test")}
    for variant in range(len(features.vectors)):
        probe, metrics, predictions = StructuralProbe(features, variant, seed), {}, {}
        probe.fit(trees["train"], trees["dev"])
        extra: dict[str, dict[str, NDArray[Any]]] = {"correct": {}, "spearman": {}}
        for split, prefix in (("test", ""), ("dev", "dev")):
            pairs = list(zip(trees[split], probe.predict(trees[split]), strict=True))
            read = [_read(examples, *pair) for pair in pairs]
            guesses, correct = map(np.concatenate, zip(*read, strict=True))
            counted, rhos = (
                correct[~np.isnan(correct)],
                np.array([sentence_spearman(*p) for p in pairs]),
            )
            lengths = np.array([len(tree.rows) for tree in trees[split]])
            share = float(counted.mean()) if len(counted) else np.nan
            metrics[prefix + examples.task.metric] = 100 * share
            metrics[f"{prefix}spearman"] = mean_by_length(lengths, rhos)
            predictions[split] = examples.rows(split), guesses
            extra["correct"][split], extra["spearman"][split] = correct, rhos.repeat(lengths)
        yield Outcome(variant, metrics, predictions, extra=extra)
