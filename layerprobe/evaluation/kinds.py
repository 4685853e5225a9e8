"""Lists the task kinds by name. A task's `scheme` is one of these names."""

from dataclasses import replace
from functools import partial

import numpy as np

from layerprobe.core.errors import check_choice
from layerprobe.datasets.catalogue import Task
from layerprobe.evaluation import (
    classification,
    folds,
    online,
    regression,
    similarity,
    transfer,
    trees,
)
from layerprobe.evaluation.kind import TaskKind
from layerprobe.evaluation.mteb_tasks import evaluate_mteb
from layerprobe.evaluation.multilabel import (
    evaluate_commonest_labels,
    evaluate_multilabel,
    evaluate_multilabel_folds,
)
from layerprobe.evaluation.retrieval import evaluate_retrieval
from layerprobe.evaluation.search import evaluate_search
from layerprobe.evaluation.tagging import evaluate_words

_UNTRAINED = partial(TaskKind, trains=False, uses_protocol_probe=False)
_OWN_PROBE = partial(TaskKind, uses_protocol_probe=False)
_CLASSES = partial(TaskKind, score_target=transfer.classify_target)
_LABELS = partial(TaskKind, is_multilabel=True, score_target=transfer.label_target)
_REGRESSION = partial(
    TaskKind,
    regresses=True,
    penalty_grid="none",
    training=regression.regressor_training,
    score_target=transfer.regress_target,
)

TASK_KINDS: dict[str, TaskKind] = {
    "split": _CLASSES(classification.evaluate_split),
    "snli": _CLASSES(
        classification.evaluate_split,
        penalty_grid="weakest",
        training=lambda training, task: replace(training, max_epoch=15, epoch_size=1),
    ),
    "kfold": _CLASSES(
        classification.evaluate_kfold,
        penalty_grid="wide",
        dev_split="train",
        unused_splits=("dev",),
        training_sets=folds.kfold_sets,
    ),
    "nested": _CLASSES(
        classification.evaluate_nested,
        dev_split="all",
        test_split="all",
        training_sets=folds.nested_sets,
    ),
    "words": TaskKind(evaluate_words),
    "regression": _REGRESSION(regression.evaluate_regression),
    "regression-folds": _REGRESSION(
        regression.evaluate_regression_folds,
        dev_split="all",
        test_split="all",
        training_sets=folds.rotating_sets,
    ),
    "multilabel-split": _LABELS(evaluate_multilabel),
    "multilabel-folds": _LABELS(
        evaluate_multilabel_folds,
        dev_split="all",
        test_split="all",
        training_sets=folds.rotating_sets,
    ),
    "cosine": _UNTRAINED(similarity.evaluate_cosine, unused_splits=("train",)),
    "sts": _UNTRAINED(similarity.evaluate_sts, dev_split=""),
    "search": _UNTRAINED(evaluate_search, sample_rows=300),
    "retrieval": _OWN_PROBE(evaluate_retrieval, sample_rows=150),
    "distance": _OWN_PROBE(partial(trees.evaluate_trees, trees.tree_distances), sample_rows=20),
    "depth": _OWN_PROBE(partial(trees.evaluate_trees, np.asarray), sample_rows=20),
    "mteb": _UNTRAINED(evaluate_mteb, scored_by="mteb", may_fit_on_test=False),
    # Controls turn a task into one of these.
    "multilabel-majority": _UNTRAINED(
        evaluate_commonest_labels,
        is_multilabel=True,
        uses_vectors=False,
        dev_split="",
        score_target=transfer.commonest_labels_on_target,
    ),
    "majority": _UNTRAINED(
        classification.evaluate_majority,
        uses_vectors=False,
        dev_split="",
        score_target=transfer.majority_on_target,
    ),
    "online": TaskKind(
        online.evaluate_online, needs_logits=True, dev_split="", training_sets=online.online_sets
    ),
}


def task_kind(task: Task) -> TaskKind:
    """Return the record of a task's kind."""
    check_choice("task kind", task.scheme, TASK_KINDS)
    return TASK_KINDS[task.scheme]
