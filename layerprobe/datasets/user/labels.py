"""Reading a table's labels as classes or as scores, with a warning where that is doubtful."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.records import Records
from layerprobe.datasets.user.values import RowLocation, class_name, look_like_scores, read_scores

MAX_CLASSES = 10_000
_IMBALANCE_RATIO = 10
_MANY_NUMBERS = 10
_ID_LIST = re.compile(r"[0-9]{1,9}(, ?[0-9]{1,9})*")
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0\ufe0e\ufe0f"


def number_classes(names: list[str], place: RowLocation, advice: str) -> tuple[list[str], Ints]:
    """Return the sorted classes and the (examples,) number of each example's class.

    Args:
        names: Each example's class.
        place: Gives an example's file and line, for the error if there are too few or many classes.
        advice: The last sentence of that error.
    """
    classes = sorted(set(names))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise LayerprobeError(
            f"{place(0)} and on: found {len(classes):,} class(es), but a task needs from 2 to "
            f"{MAX_CLASSES:,}. {advice}"
        )
    numbers = {name: number for number, name in enumerate(classes)}
    return classes, np.array([numbers[name] for name in names])


def read_labels(task: Task, records: Records) -> tuple[list[str], NDArray[Any]]:
    """Return the classes and (rows,) class numbers or, for scores, [] and (rows,) scores."""
    if "separator" in task.options:
        raise LayerprobeError(
            f"{task.name}: @separator= splits a cell into labels. Add @kind=multilabel, or for "
            "what separates columns use @delimiter=."
        )
    cells = records.answers
    kind = task.options.get("kind")
    if kind is None and "score" in records.columns:
        kind = "scores"
    if kind is None:
        if "decimal" not in task.options:
            _check_for_id_lists(task, cells, records.place)
        cells = _without_zero_decimals(task, cells)
        kind = "scores" if look_like_scores(cells, records.place) else "classes"
    check_choice("kind", kind, ("classes", "scores"))
    if kind == "scores":
        scores = np.array(read_scores(cells, task.options.get("decimal", "auto"), records.place))
        if not np.ptp(scores):
            raise LayerprobeError(f"Every score of {task.name} is {scores[0]:g}. Check the column.")
        return [], scores
    advice = "Check the label column; for numbers, add @kind=scores to the file's name."
    names = {cell: class_name(cell) for cell in set(cells)}
    classes, labels = number_classes([names[cell] for cell in cells], records.place, advice)
    _warn_of_imbalance(task, classes, labels)
    warn_of_lookalikes(task, classes)
    if "kind" not in task.options:
        _warn_of_another_kind(task, classes)
    return classes, labels


def with_positive_class(examples: Examples) -> Examples:
    """Return the examples with the positive class that `@positive=` names, if it is given."""
    task, classes = examples.task, examples.classes
    if "positive" not in task.options:
        return examples
    if examples.is_multilabel:
        raise LayerprobeError(f"{task.name} is multi-label, so has no @positive=. Leave it out.")
    if len(classes) != 2:
        raise LayerprobeError(
            f"@positive= names one of two classes, but {task.name} has {len(classes):,}. "
            "Leave it out."
        )
    given = task.options["positive"]
    name = given if given in classes else class_name(given)
    check_choice("positive class", name, classes)
    return examples if name == examples.positive else replace(examples, named_positive=name)


def _check_for_id_lists(task: Task, cells: list[str], place: RowLocation) -> None:
    """Refuse labels that are probably lists of class ids, and warn of those that may be.

    A cell such as '8,20' may be the labels 8 and 20, or the score 8.2 with a decimal comma.
    """
    distinct = list(dict.fromkeys(cells))
    if not all(map(_ID_LIST.fullmatch, distinct)):
        return
    lists = {cell: cell.replace(" ", "").split(",") for cell in distinct if "," in cell}
    tails = {tail for ids in lists.values() for tail in ids[1:]}  # what follows a comma
    # No id has a leading zero, and groups of three digits are thousands or decimals.
    if not lists or any(re.match("0.", tail) for tail in tails) or min(map(len, tails)) == 3:
        return
    heads = {cell.partition(",")[0] for cell in distinct}
    some_lack_comma = len(distinct) > len(lists)
    several_commas = max(map(len, lists.values())) > 2
    ascending = all(int(ids[0]) < int(ids[1]) for ids in lists.values())
    tails_are_ids = len(tails) > 1 and 2 * len(tails & heads) > len(tails)
    # A program that writes the zero of 8,20 would also write 2,30 and 2,00.
    has_trailing_zero = any(re.fullmatch(".+0", tail) for tail in tails)
    uneven_decimals = has_trailing_zero and (some_lack_comma or len(set(map(len, tails))) > 1)
    first = next(iter(lists))
    found = f"{place(cells.index(first))}: '{first}' may be several labels, or a number"
    if several_commas or uneven_decimals or (ascending and tails_are_ids and some_lack_comma):
        raise LayerprobeError(
            f"{found} with a decimal comma. For several labels, add @kind=multilabel to the "
            "file's name; for numbers, @kind=scores@decimal=comma. @kind=classes makes each "
            "combination a class of its own."
        )
    if tails_are_ids and some_lack_comma and "0" not in tails:
        warn(
            f"{found} with a decimal comma; {task.name} is read as scores. Confirm that with "
            "FILE@kind=scores, read several labels with FILE@kind=multilabel, or make each "
            "combination a class with FILE@kind=classes."
        )


def _without_zero_decimals(task: Task, cells: list[str]) -> list[str]:
    """Turn class numbers that were saved as floats, such as 1.000000, into whole numbers."""
    parts = {cell: re.fullmatch(r"([+-]?[0-9]+)([.,]0+)", cell) for cell in set(cells)}
    whole = {cell: int(match[1]) for cell, match in parts.items() if match}
    if len(whole) < len(parts) or all(class_name(cell) != cell for cell in whole):
        return cells
    numbers = set(whole.values())
    consecutive = min(numbers) <= 1 and max(numbers) - min(numbers) < len(numbers)
    if consecutive or len(numbers) < _MANY_NUMBERS:
        return [str(whole[cell]) for cell in cells]
    warn(
        f"The labels of {task.name} are whole numbers with decimals, such as {cells[0]}, and are "
        "read as scores. If they are classes, write FILE@kind=classes."
    )
    return cells


def _warn_of_imbalance(task: Task, classes: list[str], labels: Ints) -> None:
    """Warn if the largest class has `_IMBALANCE_RATIO` times the smallest's examples."""
    sizes = np.bincount(labels)
    if sizes.max() >= _IMBALANCE_RATIO * sizes.min():
        warn(
            f"{task.name} is imbalanced: '{classes[sizes.argmax()]}' has {sizes.max():,} "
            f"examples and '{classes[sizes.argmin()]}' {sizes.min():,}. Read macro_f1 beside acc."
        )


def _visible(name: str) -> str:
    """Return a name without its invisible characters, and with one plain space between words."""
    spaced = " ".join(name.split())
    shown = (x for x in spaced if x.isprintable() and x not in _BLANK_LETTERS)
    return unicodedata.normalize("NFC", "".join(shown).strip())


def _alike(classes: Collection[str], simplified: Callable[[str], str]) -> list[str]:
    """Return the classes that equal another one once both are simplified."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[simplified(name)].append(name)
    return [name for names in spellings.values() if len(names) > 1 for name in names]


def warn_of_lookalikes(task: Task, classes: Collection[str]) -> None:
    """Warn of classes that differ only in case, or only in invisible characters."""
    if alike := _alike(classes, str.casefold):
        warn(f"{task.name} has classes that differ only in case: {', '.join(alike[:6])}.")
    if alike := _alike(classes, _visible):
        warn(
            f"{task.name} has classes that differ only in invisible characters or spacing: "
            f"{', '.join(map(ascii, alike[:6]))}."
        )


def _warn_of_another_kind(task: Task, classes: Sequence[str]) -> None:
    """Warn of classes that look like scores, or like lists of labels."""
    if len(classes) >= _MANY_NUMBERS and all(name.lstrip("+-").isdecimal() for name in classes):
        warn(
            f"The labels of {task.name} are {len(classes):,} different whole numbers, and are read "
            "as classes. If they are scores, write FILE@kind=scores; if not, FILE@kind=classes."
        )
    known = set(classes)
    for name in classes:
        parts = re.split(r"\s*[,;]\s*", name)
        is_list = len(parts) > 1 and (known.intersection(parts) or re.fullmatch(r"\[.*\]", name))
        if is_list or "|" in name.strip("|"):
            warn(
                f"The label '{name[:40]}' of {task.name} looks like several labels, but is read "
                "as one class. FILE@kind=classes confirms it; FILE@kind=multilabel reads several."
            )
            return
