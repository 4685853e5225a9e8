"""Evaluates the structural probes of tree distance and depth, as Hewitt and Manning (2019) do."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome
from layerprobe.metrics.measure import Measure
from layerprobe.probes.structural import StructuralProbe, Tree

_SCORED_LENGTHS = range(5, 51)

TargetOfHeads = Callable[[Ints], NDArray[Any]]
"""Maps a sentence's (words,) labels to its (words, words) distances, or its (words,) depths."""


def tree_distances(heads: Ints) -> NDArray[np.float32]:
    """Return (words, words) path lengths. The (words,) heads count from 1, and the root's is 0."""
    above = np.eye(len(heads), dtype=np.float32)  # each word's ancestors, with itself
    ancestors = heads - 1
    while (inner := np.flatnonzero(ancestors >= 0)).size:
        above[inner, ancestors[inner]] = 1
        ancestors[inner] = heads[ancestors[inner]] - 1
    sizes = above.sum(1)
    return np.asarray(sizes[:, None] + sizes - 2 * above @ above.T)


def spanning_heads(distances: NDArray[Any], words: Ints) -> Ints:
    """Return (words,) heads in Prim's minimum spanning tree over (words, words) `distances`.

    The tree covers `words`, and its root is the first of them. Other words get the head -1.
    """
    heads = np.full(len(distances), -1)
    if len(words):
        heads[words[0]], waiting = 0, words[1:]
        nearest, source = distances[words[0], waiting], np.full(len(waiting), words[0])
        while len(waiting):
            k = int(nearest.argmin())
            word, heads[waiting[k]] = waiting[k], source[k] + 1
            waiting, nearest, source = (np.delete(array, k) for array in (waiting, nearest, source))
            closer = distances[word, waiting] < nearest
            nearest[closer], source[closer] = distances[word, waiting[closer]], word
    return heads


def sentence_spearman(tree: Tree, values: NDArray[Any]) -> float:
    """Return a sentence's Spearman x100, or NaN if its length is not scored. Constants give 0."""
    from scipy.stats import rankdata

    if (length := len(tree.rows)) not in _SCORED_LENGTHS:
        return np.nan
    x, y = rankdata([tree.gold, values], axis=-1) - (length + 1) / 2
    spread = np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return 100 * float(np.mean((x * y).sum(-1) / np.maximum(spread, 1e-9)))


def _trees(examples: Examples, split: str, target: TargetOfHeads) -> list[Tree]:
    assert examples.words is not None
    rows = examples.rows(split)
    sentences = np.split(rows, np.flatnonzero(np.diff(examples.words.sentence[rows])) + 1)
    return [Tree(words, target(examples.labels[words])) for words in sentences]


def _decode(
    examples: Examples, tree: Tree, values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each word's predicted head or depth, and 1 if right, 0 if wrong, NaN if not counted.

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


def evaluate_trees(target: TargetOfHeads, request: EvaluationRequest) -> Iterator[Outcome]:
    """Train a structural probe on each variant, under any protocol, and score its trees."""
    examples, features = request.examples, request.features
    trees = {split: _trees(examples, split, target) for split in ("train", "dev", "test")}
    metrics = examples.task.metric, "tree_spearman"
    measures = [Measure(name) for name in metrics] + [Measure(name, "dev") for name in metrics]
    for variant in range(len(features.vectors)):
        probe = StructuralProbe(features, variant, request.seed)
        probe.fit(trees["train"], trees["dev"])
        predictions, correct, spearman = {}, {}, {}
        for split in ("test", "dev"):
            pairs = list(zip(trees[split], probe.predict(trees[split]), strict=True))
            decoded = [_decode(examples, tree, values) for tree, values in pairs]
            guesses, correct[split] = map(np.concatenate, zip(*decoded, strict=True))
            predictions[split] = examples.rows(split), guesses
            by_sentence = [sentence_spearman(tree, values) for tree, values in pairs]
            spearman[split] = np.repeat(by_sentence, [len(tree.rows) for tree in trees[split]])
        outcome = Outcome(variant, predictions, extra={"correct": correct, "spearman": spearman})
        yield outcome.measured(examples, measures)
