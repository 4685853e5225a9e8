"""Cuts examples into folds for cross-validation, and estimates how much training those take."""

import warnings

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import TrainingSets


def outer_fold_count(examples: Examples, kfold: int) -> int:
    """Return how many folds rows are tested in: the user's, or the protocol's if groups allow."""
    return examples.folds or min(kfold, _group_count(examples, np.arange(len(examples.labels))))


def inner_fold_count(examples: Examples, kfold: int, rows: Ints) -> int:
    """Return how many folds of the training `rows` choose a penalty: no more than the outer."""
    return max(2, min(kfold, examples.folds or kfold, _group_count(examples, rows)))


def rotating_fold_count(examples: Examples, kfold: int) -> int:
    """Return how many folds there are if each is tested with the next as dev: at least three."""
    return max(outer_fold_count(examples, kfold), 3)


def _group_count(examples: Examples, rows: Ints) -> int:
    return len(rows if examples.groups is None else np.unique(examples.groups[rows]))


def kfold_sets(examples: Examples, kfold: int) -> TrainingSets:
    """Return the work of k-fold validation on the training split, and of one refit."""
    train = int((examples.splits == "train").sum())
    return TrainingSets(kfold + 0.33, train * (kfold - 1) // kfold)


def nested_sets(examples: Examples, kfold: int) -> TrainingSets:
    """Return the work of k-fold validation and a refit in each outer fold, and of a last refit."""
    outer = outer_fold_count(examples, kfold)
    inner = min(kfold, outer)
    rows = len(examples.labels) * (outer - 1) * (inner - 1) // (outer * inner)
    return TrainingSets(outer * (inner + 0.33) + 0.33, rows)


def rotating_sets(examples: Examples, kfold: int) -> TrainingSets:
    """Return the work of testing each fold with the next as dev, and of a refit on all rows."""
    folds = rotating_fold_count(examples, kfold)
    return TrainingSets(folds + 0.33, len(examples.labels) * (folds - 2) // folds)


def make_folds(examples: Examples, rows: Ints, count: int, seed: int) -> list[tuple[Ints, Ints]]:
    """Return each fold's (kept, held-out) rows. Classes are stratified, and groups stay whole."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

    labels = examples.labels[rows] if examples.classes else np.zeros(len(rows), int)
    groups = None if examples.groups is None else examples.groups[rows]
    sizes = np.bincount(labels, minlength=len(examples.classes))
    # Holding out a whole group may take a rare class with it.
    if examples.classes and (sizes.max() < count or (groups is None and sizes.min() < 2)):
        raise LayerprobeError(
            f"Class '{examples.classes[sizes.argmin()]}' of {examples.task.name} has {sizes.min()} "
            f"training example(s), too few for {count} folds. Use more data, or a larger --limit."
        )
    folds = []
    if _group_count(examples, rows) >= count > 1:
        splitter_class = StratifiedKFold if groups is None else StratifiedGroupKFold
        splitter = splitter_class(count, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare classes
            folds = list(splitter.split(labels, labels, groups))
        if groups is not None and not all(len(held) for _, held in folds):
            folds = list(GroupKFold(count).split(labels, labels, groups))
    if not folds or (examples.classes and not all(np.ptp(labels[kept]) for kept, _ in folds)):
        raise LayerprobeError(
            f"{examples.task.name} has too few distinct texts or groups to train in each of "
            f"{count} folds. Use more data, or a split column."
        )
    return [(rows[kept], rows[held]) for kept, held in folds]
