"""A table of sentences or pairs as a task: its kind, its splits, and what may be wrong with it."""

import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.own.records import Records, read_records
from layerprobe.datasets.own.splitting import linked, numbered, sizes_of, with_dev_and_test
from layerprobe.datasets.own.values import Place, class_name, look_like_scores, read_scores

MAX_CLASSES = 10_000
SMALL = 2000
"""With fewer examples, and no split of its own, a task is cross-validated."""
_LEAST_PER_CLASS, _IMBALANCE = 3, 10


def number_classes(names: list[str], place: Place, advice: str) -> tuple[list[str], Ints]:
    """The sorted classes, and each example's number."""
    classes = sorted(set(names))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise LayerprobeError(
            f"{place(0)} and on: found {len(classes):,} class(es), but a task needs from 2 to "
            f"{MAX_CLASSES:,}. {advice}"
        )
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers[name] for name in names])


def read_table_task(task: Task, seed: int) -> Examples:
    """Prints what it understood."""
    records = read_records(task)
    classes, labels = _answers(task, records)
    sides = [records.columns[role] for role in ("text", "text2") if role in records.columns]
    keys = numbered(
        " ".join(unicodedata.normalize("NFC", text).casefold().split())
        for side in sides
        for text in side
    ).reshape(len(sides), -1)
    texts = numbered((keys.min(0) * keys.size + keys.max(0)).tolist())
    groups = texts
    if "group" in records.columns:  # a row without a group is in one of its own
        own = [name or index for index, name in enumerate(records.columns["group"])]
        groups = linked(texts, numbered(own))
        if blank := [each for each in own if isinstance(each, int)]:
            notice(
                f"Warning: {len(blank):,} row(s) have no group, and may land on any side. First: "
                f"{records.place(blank[0])}. A merged cell gives its group to its first row only."
            )
    splits = np.array(records.splits())
    given = len(set(splits.tolist())) > 1
    if classes and not given:
        _check_sizes(classes, labels, texts, records.place)
    scheme: Any = "split" if classes else "regression"
    if not given and len(labels) < SMALL:
        splits, how = np.full(len(labels), "all"), "cross-validated, as it is small"
        scheme = "nested" if classes else "regression-folds"
    else:
        strata = labels if classes else np.searchsorted(np.sort(labels), labels) * 10 // len(labels)
        splits, how = with_dev_and_test(splits, strata, groups, seed)
        how += f": {sizes_of(splits)}"
        _check_splits(task, classes, labels, splits, records.place)
        _warn_of_leaks(task, splits, keys, texts, groups, records)
    kind = (
        f"{len(classes):,} classes"
        if classes
        else f"scores from {labels.min():g} to {labels.max():g}"
    )
    columns = ", ".join(f"{role} from '{name}'" for role, name in records.names.items())
    noun = "pairs" if sides[1:] else "texts"
    notice(f"{task.name}: {len(labels):,} {noun}, {kind}; {columns}; {how}.")
    _warn_of_classes(task, classes, labels)
    pairs: Any = (task.pairs or ("directed" if classes else "symmetric")) if sides[1:] else ""
    metric = "acc" if classes else "pearson"
    return Examples(
        replace(task, scheme=scheme, metric=metric, pairs=pairs, size=len(labels), macro_f1=True),
        "own",
        [text for row in zip(*sides, strict=True) for text in row],
        classes,
        labels,
        splits,
        np.array(records.source_rows),
        groups=groups if groups.max() + 1 < len(groups) else None,
    )


def _answers(task: Task, records: Records) -> tuple[list[str], NDArray[Any]]:
    cells = records.columns.get("label") or records.columns["score"]
    kind = task.options.get("kind") or (
        "scores"
        if "score" in records.columns or look_like_scores(cells, records.place)
        else "classes"
    )
    check_choice("kind", kind, ("classes", "scores"))
    if kind == "classes":
        advice = "Check the label column; for numbers, add @kind=scores to the file's name."
        return number_classes(list(map(class_name, cells)), records.place, advice)
    scores = np.array(read_scores(cells, task.options.get("decimal", "auto"), records.place))
    if not np.ptp(scores):
        raise LayerprobeError(f"Every score of {task.name} is {scores[0]:g}. Check the column.")
    return [], scores


def _check_sizes(classes: list[str], labels: Ints, texts: Ints, place: Place) -> None:
    distinct = np.bincount(np.unique(labels * len(labels) + texts) // len(labels))
    small = distinct < _LEAST_PER_CLASS
    if small.any():
        first = int(np.argmax(small[labels]))
        raise LayerprobeError(
            f"{place(first)}: class '{classes[labels[first]][:40]}' has {distinct[labels[first]]} "
            f"distinct text(s), too few to split; {small.sum():,} class(es) have under "
            f"{_LEAST_PER_CLASS}. Correct the label, add examples or remove the class. If the "
            "labels are numbers to predict, add @kind=scores to the file's name."
        )


def _check_splits(
    task: Task, classes: list[str], labels: NDArray[Any], splits: NDArray[np.str_], place: Place
) -> None:
    if len(set(splits.tolist())) < 3:
        raise LayerprobeError(
            f"{task.name} has too few rows or groups to split ({sizes_of(splits)}). Add more, or "
            "ignore the groups with FILE@group=none."
        )
    untrained = ~np.isin(labels, labels[splits == "train"])
    if classes and untrained.any():
        first = int(np.argmax(untrained))
        raise LayerprobeError(
            f"{place(first)}: class '{classes[labels[first]][:40]}' has no training example, so no "
            "probe could learn it. Correct the label, or add examples to train."
        )


def _warn_of_leaks(
    task: Task, splits: NDArray[np.str_], keys: Ints, texts: Ints, groups: Ints, records: Records
) -> None:
    repeated, related = (
        (splits == "test") & np.isin(keys, keys[splits == "train"]) for keys in (texts, groups)
    )
    halves = (splits == "test") & np.isin(keys, keys[:, splits == "train"]).any(0)
    kinds = {
        "their text": repeated,
        "their group": related & ~repeated,
        "one text": halves & ~repeated,
    }
    for what, leaked in kinds.items():
        if leaked.any():
            notice(
                f"Warning: {leaked.sum():,} test example(s) of {task.name} share {what} with "
                f"train, which may flatter scores. First: {records.place(int(leaked.argmax()))}."
            )


def _warn_of_classes(task: Task, classes: list[str], labels: NDArray[Any]) -> None:
    if not classes:
        return
    sizes = np.bincount(labels)
    if sizes.max() >= _IMBALANCE * sizes.min():
        notice(
            f"Warning: {task.name} is imbalanced: '{classes[sizes.argmax()]}' has {sizes.max():,} "
            f"examples and '{classes[sizes.argmin()]}' {sizes.min():,}. Read macro_f1 beside acc."
        )
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        notice(
            f"Warning: {task.name} has classes that differ only in case: {', '.join(alike[:6])}."
        )
