"""Cutting examples into folds."""

import warnings

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples


def make_folds(examples: Examples, rows: Ints, count: int, seed: int) -> list[tuple[Ints, Ints]]:
    """(kept, held out) for each fold. Classes are stratified, and a group stays in one fold."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    labels = examples.labels[rows] if examples.classes else np.zeros(len(rows), int)
    groups = None if examples.groups is None else examples.groups[rows]
    sizes = np.bincount(labels, minlength=len(examples.classes))
    if examples.classes and (sizes.min() < 2 or sizes.max() < count):
        raise LayerprobeError(
            f"Class '{examples.classes[sizes.argmin()]}' of {examples.task.name} has {sizes.min()} "
            f"training example(s), too few for {count} folds. Use more data, or a larger --limit."
        )
    folds = []
    if len(rows if groups is None else np.unique(groups)) >= count:
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of rare classes
            folds = list(kind(count, shuffle=True, random_state=seed).split(labels, labels, groups))
    if not folds or not all(len(held) for _, held in folds):
        raise LayerprobeError(
            f"{examples.task.name} has too few distinct texts or groups for {count} folds within "
            f"{count}. Use more data, fewer folds (--protocol quick has 3), or a split column."
        )
    return [(rows[kept], rows[held]) for kept, held in folds]
