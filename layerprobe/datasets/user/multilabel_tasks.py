"""Reads a table in which a text may have any number of labels."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.delimited import DELIMITERS
from layerprobe.datasets.user.label_lists import listed_labels, separated_labels
from layerprobe.datasets.user.labels import MAX_CLASSES, warn_of_lookalikes
from layerprobe.datasets.user.records import Records, read_records
from layerprobe.datasets.user.splitting import split_named
from layerprobe.datasets.user.table_tasks import split_examples
from layerprobe.datasets.user.unlabelled import drop_unlabelled

_NO_LABEL = "[]"
_INDICATORS = {"0": False, "1": True, "False": False, "True": True}
_FEW_EXAMPLES = 10


def read_multilabel_task(task: Task, seed: int) -> Examples:
    """Read a table and split it. Its `labels` are (examples, labels) booleans."""
    records = read_multilabel_records(task)
    names, labels = _label_matrix(task, records, labels_by_row(task, records))
    examples = split_examples(task, records, names, labels, seed)
    _check_rare_labels(examples)
    scheme = "multilabel-folds" if examples.splits[0] == "all" else "multilabel-split"
    return replace(examples, task=replace(examples.task, scheme=scheme, metric="macro_f1"))


def read_multilabel_records(task: Task) -> Records:
    """Read the labelled rows of a table whose label cells may each hold several labels."""
    records = read_records(task, label_lists=True)
    _settle_empty_cells(task, records)
    return records


def _settle_empty_cells(task: Task, records: Records) -> None:
    """Keep, drop or refuse the rows with an empty cell, which may have no label or be unlabelled.

    An empty list always means no label, unless no test row has any.
    """
    policy = task.options.get("unlabelled", "stop")
    check_choice("unlabelled value", policy, ("stop", "keep", "skip", "skip-empty"))
    cells = records.answers
    in_test = [split_named(name) == "test" for name in records.columns["split"]]
    tested = {cell for cell, is_test in zip(cells, in_test, strict=True) if is_test}
    hides_test = tested <= {"", _NO_LABEL}
    for index, is_test in enumerate(in_test):
        if is_test and hides_test:
            cells[index] = ""
        elif not cells[index] and policy == "keep":
            cells[index] = _NO_LABEL
        elif not cells[index] and policy == "stop":
            raise LayerprobeError(
                f"{records.place(index)} has an empty label cell. If that means that no label "
                "applies, add @unlabelled=keep to the file's name. If such rows were never "
                "labelled, leave them out with @unlabelled=skip."
            )
    if policy == "keep":
        task = replace(task, options={**task.options, "unlabelled": "stop"})
    drop_unlabelled(task, records)


def labels_by_row(task: Task, records: Records) -> list[list[str]]:
    """Return each row's labels as they are written, with any repeats."""
    separator = task.options.get("separator", "comma")
    check_choice("separator", separator, DELIMITERS)
    cells, found, separated = records.answers, {}, []
    for cell in dict.fromkeys(cells):
        try:
            names = listed_labels(cell)
        except ValueError as error:
            place = records.place(cells.index(cell))
            raise LayerprobeError(f"{place}: {error}. Mend that row.") from error
        if names is None:
            names = separated_labels(cell, DELIMITERS[separator])
            separated.append(cell)
        found[cell] = names
    if "separator" not in task.options:
        for name, mark in DELIMITERS.items():
            if name != separator and (cell := next((c for c in separated if mark in c), "")):
                raise LayerprobeError(
                    f"{records.place(cells.index(cell))}: the labels {cell[:40]!r} hold a {name}. "
                    f"If that separates them, add @separator={name} to the file's name; if it is "
                    f"part of a label, @separator={separator}."
                )
    return _indicators_as_names(task, [found[cell] for cell in cells])


def _indicators_as_names(task: Task, by_row: list[list[str]]) -> list[list[str]]:
    """If all rows are zeros and ones of one length, return the positions of the ones."""
    distinct, lengths = {name for names in by_row for name in names}, set(map(len, by_row))
    if not (distinct <= _INDICATORS.keys() and len(lengths) == 1 and min(lengths) > 1):
        return by_row
    warn(
        f"Every row of {task.name} has {min(lengths)} zeros and ones, so each position is read "
        "as a label, and named by its number from 0."
    )
    return [[str(i) for i, name in enumerate(row) if _INDICATORS[name]] for row in by_row]


def _label_matrix(
    task: Task, records: Records, by_row: list[list[str]]
) -> tuple[list[str], NDArray[np.bool_]]:
    """Return the sorted labels, and (rows, labels) whether each row has each."""
    distinct = {name for names in by_row for name in names}
    if not 2 <= len(distinct) <= MAX_CLASSES:
        raise LayerprobeError(
            f"{records.place(0)} and on: found {len(distinct):,} label(s), but a task needs from 2 "
            f"to {MAX_CLASSES:,}. Check the label column."
        )
    numbers = {name: number for number, name in enumerate(sorted(distinct))}
    labels = np.zeros((len(by_row), len(numbers)), bool)
    for row, names in enumerate(by_row):
        labels[row, [numbers[name] for name in names]] = True
    warn_of_lookalikes(task, list(numbers))
    for name in numbers:
        plain = unicodedata.normalize("NFKC", name).rstrip(".")
        if plain != name and plain in numbers:
            warn(f"{task.name} has both '{plain}' and '{name}', which are read as two labels.")
    if labels.sum(1).max() == 1:
        warn(f"No row of {task.name} has several labels. Check the label column and @separator=.")
    fractions = [name for name in numbers if re.fullmatch(r"[0-9]+\.[0-9]+", name)]
    if fractions and any(name.isdecimal() for name in numbers):
        first = records.place(int(labels[:, numbers[fractions[0]]].argmax()))
        warn(f"{first}: the label '{fractions[0]}' may be two that a spreadsheet made a number of.")
    return list(numbers), labels


def _check_rare_labels(examples: Examples) -> None:
    """Raise if a split has no label at all. Warn of labels that are too rare to learn or score."""
    task = examples.task.name
    for split in np.unique(examples.splits):
        if not examples.labels[examples.splits == split].any():
            raise LayerprobeError(
                f"No {split} row of {task} has a label. Add some, or cross-validate with "
                "FILE@folds=5."
            )
    trained = examples.labels[np.isin(examples.splits, ["train", "all"])].sum(0)
    tested = examples.scored_labels("test").sum(0)
    problems = {
        "no training example. They are never predicted": trained == 0,
        "no test example. They are left out of macro_f1 and average_precision": tested == 0,
        f"under {_FEW_EXAMPLES} test examples. Each counts as much as any other in macro_f1 and "
        "average_precision, whose intervals are then less reliable. Read micro_f1 beside them": (
            (tested > 0) & (tested < _FEW_EXAMPLES)
        ),
    }
    for problem, affected in problems.items():
        if affected.any():
            first = examples.classes[affected.argmax()][:40]
            warn(f"{affected.sum():,} label(s) of {task}, such as '{first}', have {problem}.")
