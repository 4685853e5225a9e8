"""Controls that change the task and keep the encoder. Each gives None where it has no meaning."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.splitting import stratified_split
from layerprobe.evaluation.classification import test_metrics
from layerprobe.evaluation.outcome import Outcome


def _majority(examples: Examples, seed: int) -> Examples | None:
    task = replace(examples.task, scheme="majority")
    return replace(examples, task=task) if examples.classes else None


def _shuffled(examples: Examples, seed: int) -> Examples | None:
    """Labels change places within each split, so whatever a probe scores it owes to chance."""
    if not (examples.classes or examples.task.scheme.startswith("regression")):
        return None
    labels, rng = examples.labels.copy(), np.random.RandomState(seed)
    for split in np.unique(examples.splits):
        rows = examples.splits == split
        labels[rows] = rng.permutation(labels[rows])
    return replace(examples, labels=labels)


def _control_task(examples: Examples, seed: int) -> Examples | None:
    """Hewitt and Liang 2019: each word type gets one tag, drawn as the training tags are spread."""
    if examples.words is None or not examples.classes:
        return None
    types, of_word = np.unique(examples.words.forms, return_inverse=True)
    tags = np.random.RandomState(seed).choice(examples.labels[examples.rows("train")], len(types))
    return replace(examples, labels=tags[of_word])


def _online(examples: Examples, seed: int) -> Examples | None:
    """A task without dev data gives a tenth of its training data, by which the probes stop."""
    if not examples.classes:
        return None
    splits = np.where(examples.splits == "all", "train", examples.splits)
    if "dev" not in splits:
        rows = np.flatnonzero(splits == "train")
        groups = rows if examples.groups is None else examples.groups[rows]
        splits[rows] = stratified_split(
            examples.labels[rows], groups, {"train": 0.9, "dev": 0.1}, seed
        )
    return replace(examples, splits=splits, task=replace(examples.task, scheme="online"))


CHANGED_TASKS: dict[str, Callable[[Examples, int], Examples | None]] = {
    "majority": _majority,
    "shuffled": _shuffled,
    "selectivity": _control_task,
    "mdl": _online,
}


def evaluate_majority(examples: Examples) -> Outcome:
    """Always the commonest training class; under cross-validation, the commonest of all."""
    known, test = (
        np.flatnonzero(np.isin(examples.splits, [split, "all"])) for split in ("train", "test")
    )
    found = np.full(len(test), np.bincount(examples.labels[known]).argmax())
    return Outcome(0, test_metrics(examples, test, found), {"test": (test, found)})
