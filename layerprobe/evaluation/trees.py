"""Scoring the structural probes, as Hewitt and Manning (2019) do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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


def mean_spearman(trees: Sequence[Tree], found: Sequence[NDArray[Any]]) -> float:
    """Averaged within each sentence length, then over lengths 5 to 50. Constant rows count as 0."""
    from scipy.stats import rankdata

    by_length = defaultdict(list)
    for tree, values in zip(trees, found, strict=True):
        if (length := len(tree.rows)) in _SCORED_LENGTHS:
            x, y = rankdata([tree.gold, values], axis=-1) - (length + 1) / 2
            spread = np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
            by_length[length].append(np.mean((x * y).sum(-1) / np.maximum(spread, 1e-9)))
    return 100 * float(np.mean([np.mean(each) for each in by_length.values()] or np.nan))


def _trees(examples: Examples, split: str) -> list[Tree]:
    assert examples.words is not None
    rows = examples.rows(split)
    sentences = np.split(rows, np.flatnonzero(np.diff(examples.words.sentence[rows])) + 1)
    gold = tree_distances if examples.task.scheme == "distance" else np.asarray
    return [Tree(each, gold(examples.labels[each])) for each in sentences]


def _score(
    examples: Examples, trees: Sequence[Tree], found: Sequence[NDArray[Any]]
) -> tuple[float, list[NDArray[Any]]]:
    """UUAS and the predicted heads, or root accuracy and the depths. Punctuation is left out."""
    assert examples.words is not None
    hits, total, predictions = 0, 0, []
    for tree, values in zip(trees, found, strict=True):
        gold, words = (
            examples.labels[tree.rows],
            np.flatnonzero(~examples.words.punctuation[tree.rows]),
        )
        if values.ndim == 1:
            predictions.append(values)
            hits += bool(len(words) and gold[words[values[words].argmin()]] == 0)
            total += bool(len(words))
            continue
        # Edges are undirected, so starting from the gold root only makes the heads readable.
        heads = spanning_heads(values, words[np.argsort(gold[words] != 0, kind="stable")])
        predictions.append(heads)
        linked = words[np.isin(gold[words] - 1, words)]
        hits += int(
            ((heads[linked] == gold[linked]) | (heads[gold[linked] - 1] == linked + 1)).sum()
        )
        total += len(linked)
    return 100 * hits / total if total else np.nan, predictions


def evaluate_trees(
    features: Features, examples: Examples, _: object, seed: int
) -> Iterator[Outcome]:
    """It is the same under every protocol."""
    trees = {split: _trees(examples, split) for split in ("train", "dev", "test")}
    for variant in range(len(features.vectors)):
        probe, metrics, predictions = StructuralProbe(features, variant, seed), {}, {}
        probe.fit(trees["train"], trees["dev"])
        for split, prefix in (("test", ""), ("dev", "dev")):
            found = probe.predict(trees[split])
            metrics[prefix + examples.task.metric], guesses = _score(examples, trees[split], found)
            metrics[f"{prefix}spearman"] = mean_spearman(trees[split], found)
            predictions[split] = examples.rows(split), np.concatenate(guesses)
        yield Outcome(variant, metrics, predictions)
