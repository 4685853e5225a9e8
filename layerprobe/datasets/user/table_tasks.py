"""Reads a table of sentences or pairs as a task, and decides how its examples are split."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger, warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples, rarest_labels
from layerprobe.datasets.user.chats_and_spans import with_chats_and_spans
from layerprobe.datasets.user.columns import TEXT_ROLES
from layerprobe.datasets.user.labels import read_labels
from layerprobe.datasets.user.leaks import RelatedRows
from layerprobe.datasets.user.records import Records, read_records
from layerprobe.datasets.user.splitting import complete_splits, sizes_of, warn_of_small_test
from layerprobe.datasets.user.unlabelled import drop_unlabelled
from layerprobe.datasets.user.values import RowLocation

SMALL = 2000
"""With fewer examples, and no split of its own, a task is cross-validated."""
_LEAST_HELD_OUT_GROUPS = 10
"""So is one whose dev or test split would have fewer groups."""
_LEAST_PER_CLASS = _LEAST_GROUPS = 3


def read_table_task(task: Task, seed: int) -> Examples:
    """Read a table and split it, and log what was understood."""
    records = read_records(task)
    drop_unlabelled(task, records)
    classes, labels = read_labels(task, records)
    return split_examples(task, records, classes, labels, seed)


def split_examples(
    task: Task, records: Records, classes: list[str], labels: NDArray[Any], seed: int
) -> Examples:
    """Split a table's rows. `labels` is (rows,), or (rows, classes) in a multi-label task."""
    # Only classes that exclude each other must all be in every training set.
    exclusive = classes if labels.ndim == 1 else []
    relations, folds = RelatedRows(task, records), _folds(task, exclusive)
    splits, how = _split(task, records, exclusive, labels, relations, seed)
    is_pairs, groups = len(records.sides) > 1, relations.groups
    if classes:
        kind = f"{len(classes):,} {'classes' if exclusive else 'labels'}"
    else:
        kind = f"scores from {labels.min():g} to {labels.max():g}"
    columns = ", ".join(f"{role} from '{name}'" for role, name in records.names.items())
    noun = "pairs" if is_pairs else "texts"
    if records.conversations:
        noun = "conversations"
    elif not records.has_text:
        noun, columns = "rows", columns.partition(", ")[2]
    logger.info(f"{task.name}: {len(labels):,} {noun}, {kind}; {columns}; {how}.")
    relations.warn_of_leaks(splits)
    if splits[0] == "all":
        scheme = "nested" if classes else "regression-folds"
        _check_groups(task, exclusive, labels, groups, folds)
    else:
        scheme = "split" if classes else "regression"
        _check_splits(task, exclusive, labels, splits, records.place)
        advice = "FILE@folds=5 tests every row, by cross-validation."
        warn_of_small_test(task.name, groups[splits == "test"], "example(s)", "group", advice)
    pairs: Any = (task.pairs or ("directed" if classes else "symmetric")) if is_pairs else ""
    metric = "acc" if classes else "pearson"
    examples = Examples(
        replace(task, scheme=scheme, metric=metric, pairs=pairs, size=len(labels), macro_f1=True),
        "own",
        [text for row in zip(*records.sides, strict=True) for text in row],
        classes,
        labels,
        splits,
        np.array(records.source_rows),
        groups=groups if groups.max() + 1 < len(groups) else None,
        folds=folds,
        unused_columns=tuple(records.unused),
        text_columns=tuple(records.names[role] for role in TEXT_ROLES if role in records.names),
        is_trimmed=bool(records.trimmed),
    )
    return with_chats_and_spans(examples, task, records)


def _folds(task: Task, classes: list[str]) -> int | None:
    """Return the number in `@folds=`, if there is one."""
    value = task.options.get("folds", "none")
    if value == "none":
        return None
    least = 2 if classes else 3  # for scores, one of the other folds is dev data
    if not value.isdecimal() or int(value) < least:
        raise LayerprobeError(
            f"{task.name}: folds is '{value}'. Give a whole number from {least}, or none for a "
            "single split."
        )
    return int(value)


def _split(
    task: Task,
    records: Records,
    classes: list[str],
    labels: NDArray[Any],
    relations: RelatedRows,
    seed: int,
) -> tuple[NDArray[np.str_], str]:
    """Return each row's split, or 'all' for cross-validation, and how that was decided."""
    given, folds = np.array(records.splits()), task.options.get("folds")
    has_splits, asks_for_folds = len(set(given.tolist())) > 1, folds not in (None, "none")
    unsplit = np.full(len(labels), "all")
    if classes and (asks_for_folds or not has_splits):
        _check_sizes(classes, labels, relations.texts, records)
    if asks_for_folds:
        ignored = ", ignoring its own splits" if has_splits else ""
        return unsplit, f"cross-validated in {folds} folds{ignored}"
    may_use_folds = folds is None and not has_splits
    if may_use_folds and len(labels) < SMALL:
        return unsplit, "cross-validated, as it is small"
    if labels.ndim == 2:
        strata = rarest_labels(labels)
    else:
        strata = labels if classes else np.searchsorted(np.sort(labels), labels) * 10 // len(labels)
    splits, how = complete_splits(given, strata, relations.groups, seed)
    held_out = min(len(np.unique(relations.groups[splits == name])) for name in ("dev", "test"))
    if may_use_folds and held_out < _LEAST_HELD_OUT_GROUPS:
        count = relations.groups.max() + 1
        return unsplit, f"cross-validated, as {count:,} groups are too few for a single split"
    return splits, f"{how}: {sizes_of(splits)}"


def _check_sizes(classes: list[str], labels: Ints, texts: Ints, records: Records) -> None:
    distinct = _count_by_class(labels, texts)
    small = distinct < _LEAST_PER_CLASS
    if small.any():
        first = int(np.argmax(small[labels]))
        place, noun = records.place, "text" if records.has_text else "vector"
        raise LayerprobeError(
            f"{place(first)}: class '{classes[labels[first]][:40]}' has {distinct[labels[first]]} "
            f"distinct {noun}(s), too few to split; {small.sum():,} class(es) have under "
            f"{_LEAST_PER_CLASS}. Correct the label, add examples or remove the class. If the "
            "labels are numbers to predict, add @kind=scores to the file's name."
        )


def _count_by_class(labels: Ints, numbers: Ints) -> Ints:
    """Return (classes,): how many different `numbers`, such as groups, each class has."""
    return np.bincount(np.unique(labels * len(labels) + numbers) // len(labels))


def _check_groups(
    task: Task, classes: list[str], labels: NDArray[Any], groups: Ints, folds: int | None
) -> None:
    """Raise unless cross-validation is possible over these groups."""
    count, needed = int(groups.max()) + 1, max(_LEAST_GROUPS, folds or 0)
    if count < needed:
        fewer = ", use fewer @folds" if count >= _LEAST_GROUPS else ""
        raise LayerprobeError(
            f"{task.name} has {count} group(s) or distinct text(s), but cross-validation needs "
            f"{needed}, so no test is possible. Add more{fewer}, or ignore the groups with "
            "FILE@group=none."
        )
    if not classes:
        return
    in_one = [classes[i] for i in np.flatnonzero(_count_by_class(labels, groups) == 1)]
    if in_one:
        found = (
            f"{len(in_one):,} class(es) of {task.name}, such as '{in_one[0][:40]}', lie in one "
            "group each, and so cannot be both trained on and tested"
        )
        if len(classes) - len(in_one) < 2:
            raise LayerprobeError(
                f"{found}: no test is possible. Add examples from other groups, or ignore the "
                "groups with FILE@group=none."
            )
        warn(f"{found}. All their rows count as wrong.")


def _check_splits(
    task: Task,
    classes: list[str],
    labels: NDArray[Any],
    splits: NDArray[np.str_],
    place: RowLocation,
) -> None:
    if len(set(splits.tolist())) < 3:
        raise LayerprobeError(
            f"{task.name} has too few rows or groups to split ({sizes_of(splits)}). Add more, or "
            "ignore the groups with FILE@group=none."
        )
    if classes and (untrained := ~np.isin(labels, labels[splits == "train"])).any():
        first = int(np.argmax(untrained))
        raise LayerprobeError(
            f"{place(first)}: class '{classes[labels[first]][:40]}' has no training example, so no "
            "probe could learn it. Correct the label, or add examples to train."
        )
