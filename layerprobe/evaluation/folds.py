"""Cutting examples into folds for cross-validation."""

import warnings

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples


def outer_fold_count(examples: Examples, kfold: int) -> int:
    """The folds in which rows are tested: the user's number, or the protocol's if groups allow."""
    return examples.folds or min(kfold, _group_count(examples, np.arange(len(examples.labels))))


def inner_fold_count(examples: Examples, kfold: int, rows: Ints) -> int:
    """The folds of the training `rows` that choose a penalty. No more than the outer ones."""
    return max(2, min(kfold, examples.folds or kfold, _group_count(examples, rows)))


def _group_count(examples: Examples, rows: Ints) -> int:
    return len(rows if examples.groups is None else np.unique(examples.groups[rows]))


def training_sets(examples: Examples, kfold: int) -> tuple[float, int]:
    """About how many sets of rows a cell trains probes on, and how many rows each has.

    A refit with the chosen penalty counts for a third of a set.
    """
    count, train = len(examples.labels), int((examples.splits == "train").sum())
    outer = outer_fold_count(examples, kfold)
    inner, scored = min(kfold, outer), max(outer, 3)
    return {
        "kfold": (kfold + 0.33, train * (kfold - 1) // kfold),
        "nested": (outer * (inner + 0.33), count * (outer - 1) * (inner - 1) // (outer * inner)),
        "regression-folds": (scored, count * (scored - 2) // scored),
        "online": (1.5, train),
    }.get(examples.task.scheme, (1, train))


def make_folds(examples: Examples, rows: Ints, count: int, seed: int) -> list[tuple[Ints, Ints]]:
    """(kept, held out) for each fold. Classes are stratified, and a group stays in one fold."""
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
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare classes
            folds = list(kind(count, shuffle=True, random_state=seed).split(labels, labels, groups))
        if groups is not None and not all(len(held) for _, held in folds):
            folds = list(GroupKFold(count).split(labels, labels, groups))
    if not folds or (examples.classes and not all(np.ptp(labels[kept]) for kept, _ in folds)):
        raise LayerprobeError(
            f"{examples.task.name} has too few distinct texts or groups to train in each of "
            f"{count} folds. Use more data, or a split column."
        )
    return [(rows[kept], rows[held]) for kept, held in folds]
