import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.stats import spearmanr

from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.evaluation.trees import (
    sentence_spearman,
    spanning_heads,
    tree_distances,
)
from layerprobe.metrics.classification import entity_spans
from layerprobe.metrics.trees import mean_by_length
from layerprobe.probes.features import Features
from layerprobe.probes.structural import StructuralProbe, Tree
from tests.support.user_data import save_treebank


@given(st.integers(1, 12), st.integers(0, 99))
def test_distances_and_spanning_trees_match_scipy(size, seed):
    rng = np.random.default_rng(seed)
    heads, graph = (
        np.array([0, *(rng.integers(i) + 1 for i in range(1, size))]),
        np.zeros((size, size)),
    )
    graph[np.arange(1, size), heads[1:] - 1] = 1
    np.testing.assert_array_equal(tree_distances(heads), shortest_path(graph, directed=False))
    weights = np.triu(rng.random((size, size)), 1)
    found = spanning_heads(weights + weights.T, np.arange(size))
    edges = {
        frozenset(pair) for pair in zip(*minimum_spanning_tree(weights).nonzero(), strict=True)
    }
    assert {frozenset([word, head - 1]) for word, head in enumerate(found) if head} == edges


def test_spearman_is_averaged_by_word_then_by_length():
    rng = np.random.default_rng(0)
    trees = [Tree(np.arange(n), tree_distances(np.arange(n))) for n in (4, 5, 5, 7)]
    found = [rng.random(tree.gold.shape) for tree in trees]
    each = [
        np.mean([spearmanr(*pair)[0] for pair in zip(t.gold, f, strict=True)])
        for t, f in zip(trees, found, strict=True)
    ]
    scores = np.array(list(map(sentence_spearman, trees, found)))
    assert mean_by_length(np.array([len(tree.rows) for tree in trees]), scores) == pytest.approx(
        100 * (np.mean(each[1:3]) + each[3]) / 2
    )


def test_the_batched_loss_is_the_papers():
    vectors = torch.randn(1, 9, 6, generator=torch.Generator().manual_seed(0))
    probe = StructuralProbe(Features(vectors), 0, 1)
    trees = [
        Tree(rows, tree_distances(np.arange(len(rows)))) for rows in np.split(np.arange(9), [3])
    ]
    mapped, expected = (vectors[0] @ probe._map).detach().numpy(), 0
    for rows, gold in trees:
        expected += (
            np.abs(((mapped[rows, None] - mapped[rows]) ** 2).sum(2) - gold).sum() / len(rows) ** 2
        )
    assert probe._loss(trees).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("target", "metric"), [("distance", "uuas"), ("depth", "root_acc")])
def test_a_planted_tree_is_found_and_noise_has_none(target, metric, device, tmp_path):
    """Each word's vector marks the edges above it, so squared distances are path lengths."""
    folder = save_treebank(tmp_path / "ud", {"train": 200, "dev": 20, "test": 40})
    heads, examples = (
        load_examples(resolve_tasks(f"{folder}@target={t}")[0]) for t in ("distance", target)
    )
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 0.02, (2, len(heads.labels), 24)).astype(np.float32)
    for row, place in enumerate(heads.words.first):
        start = row - place
        while heads.labels[start + place]:
            vectors[0, row, place] += 1
            place = heads.labels[start + place] - 1
    planted, noise = evaluate(vectors, examples, PROTOCOLS["quick"], 1, torch.device(device))
    assert planted.metrics[metric] > 99 and planted.metrics["spearman"] > 90
    assert noise.metrics[metric] < 50 and abs(noise.metrics["spearman"]) < 50


def test_entities_are_whole_spans_within_a_sentence():
    tags = ["B-A", "I-A", "B-A", "I-B", "O", "I-A", "I-A", "S-A", "B-B", "E-B"]
    expected = {
        (0, 1, "A"),
        (2, 2, "A"),
        (3, 3, "B"),
        (5, 5, "A"),
        (6, 6, "A"),
        (7, 7, "A"),
        (8, 9, "B"),
    }
    assert entity_spans(tags, np.array([0] * 6 + [1] * 4)) == expected


def test_the_baseline_knows_only_the_training_words(tmp_path):
    files = {
        "train": "a X\na X\na Y\nb Y\nc Y\n",
        "dev": "a X\n",
        "test": "a X\na Y\nb Y\nnew Y\nnew X\n",
    }
    (tmp_path / "tags").mkdir()
    for split, text in files.items():
        (tmp_path / f"tags/{split}.txt").write_text(text)
    examples = load_examples(resolve_tasks("tags")[0])
    vectors = np.eye(2, dtype=np.float32)[examples.labels][None]
    (outcome,) = evaluate(vectors, examples, PROTOCOLS["quick"], 1)
    assert (outcome.metrics["baseline_acc"], outcome.metrics["acc"]) == (60, 100)
