"""Every task kind does what its record claims."""

from dataclasses import replace

import numpy as np
import pytest

from layerprobe.datasets.documents import Documents
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE, Examples
from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.user.declaration import user_task
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.evaluation.kinds import TASK_KINDS
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.metrics.measure import Measure, dev_measure
from tests.support.user_data import save_treebank

ROWS = 450
TREEBANK_TARGETS = {"words": "upos", "distance": "distance", "depth": "depth"}


def examples_for(name, folder):
    """Random data that suits a kind's record. Kinds of words and images need their own."""
    if name in TREEBANK_TARGETS:
        save_treebank(folder, {"train": 20, "dev": 10, "test": 10})
        return load_examples(resolve_tasks(f"{folder}@target={TREEBANK_TARGETS[name]}")[0])
    kind, rng, rows = TASK_KINDS[name], np.random.default_rng(0), np.arange(ROWS)
    task = replace(user_task(name, "records"), scheme=name)
    splits = np.repeat(["all"] * 3 if kind.tests_every_row else ["train", "dev", "test"], ROWS // 3)
    if name == "retrieval":
        images = rng.normal(size=(ROWS // CAPTIONS_PER_IMAGE, 4)).astype(np.float32)
        columns = rows // CAPTIONS_PER_IMAGE, splits, rows
        return Examples(
            replace(task, metric="i2t_r1"), "own", [""] * ROWS, [], *columns, images=images
        )
    if name == "search":
        ids, splits = list(map(str, rows)), np.repeat(["dev", "test"], ROWS // 2)
        documents = Documents(ids[:30], [""] * 30, ids, [{str(row % 30): 1} for row in rows])
        task = replace(task, metric="ndcg_at_10")
        return Examples(task, "own", ids, [], rows * 0 + 1, splits, rows, documents=documents)
    if kind.is_multilabel:
        labels, task = rng.random((ROWS, 3)) < 0.4, replace(task, metric="macro_f1")
        return Examples(task, "own", [""] * ROWS, ["a", "b", "c"], labels, splits, rows)
    has_classes = not kind.uses_vectors or (kind.uses_protocol_probe and not kind.regresses)
    if has_classes:
        return Examples(task, "own", [""] * ROWS, ["a", "b"], rows % 2, splits, rows)
    pairs = "symmetric" if name in ("cosine", "sts") else ""
    task = replace(task, metric="spearman_all" if name == "sts" else "spearman", pairs=pairs)
    texts = [""] * (2 * ROWS if pairs else ROWS)
    return Examples(task, "own", texts, [], rng.uniform(1, 5, ROWS), splits, rows)


# mteb keeps its labels to itself, and is slow to import. See tests/runner/test_mteb.py.
@pytest.mark.parametrize("name", [name for name in TASK_KINDS if name != "mteb"])
def test_a_kind_does_what_its_record_says(name, tmp_path, monkeypatch):
    monkeypatch.setattr("layerprobe.probes.ranker._SPACE", 8)
    kind, examples = TASK_KINDS[name], examples_for(name, tmp_path / "ud")
    count = examples.vector_count + examples.document_count
    vectors = np.random.default_rng(1).normal(size=(2, count, 6)).astype(np.float32)

    def scores(protocol="quick", seed=1):
        outcomes = evaluate(vectors, examples, PROTOCOLS[protocol], seed)
        return {outcome.variant: outcome.metrics for outcome in outcomes}

    found, main = scores(), examples.task.metric
    assert sorted(found) == ([0, 1] if kind.uses_vectors else [0])
    assert all(metrics and np.isfinite(list(metrics.values())).all() for metrics in found.values())
    assert bool(dev_measure(main, found[0])) == bool(kind.dev_split)
    assert Measure(main).name in found[0] or kind.needs_logits
    if "train" in examples.splits or kind.trains:
        assert 0 < kind.training_sets(examples, 3).rows < len(examples.labels)
    if kind.uses_vectors:
        assert found[0] != found[1]
    if not kind.trains:
        assert scores(seed=2) == found
    if kind.unused_splits:
        is_unused = np.repeat(np.isin(examples.splits, kind.unused_splits), examples.sides)
        vectors[:, is_unused] = 0
        assert is_unused.any() and scores() == found
    another = "logistic" if kind.is_multilabel else "senteval-fast"
    assert (scores(another) != found) == kind.uses_protocol_probe
