"""Reads the tables of `--test-on`, and labels their rows as the task that a probe learned does.

That task is the *source*, and such a table a *target*. A target is only scored, so it is never
split, and may be of any size.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import collecting_warnings, logger, warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.chats_and_spans import with_chats_and_spans
from layerprobe.datasets.user.leaks import RelatedRows, found_among
from layerprobe.datasets.user.multilabel_tasks import labels_by_row, read_multilabel_records
from layerprobe.datasets.user.records import Records, read_records
from layerprobe.datasets.user.selection import Tasks, resolve_tasks
from layerprobe.datasets.user.unlabelled import drop_unlabelled
from layerprobe.datasets.user.values import class_name, look_like_scores, read_scores

_NOT_ABOUT_CONTENT = ("group", "folds", "positive")
"""Options that change neither the rows of a table nor their texts and labels."""
_LISTED_CLASSES = 6


@dataclass(frozen=True)
class TargetTable:
    """The rows of a target that get scored, with their labels still as text."""

    task: Task
    records: Records
    groups: Ints
    """(rows,) equal for rows that an interval must resample together."""
    is_test_split: bool
    """If not, these are all its labelled rows."""
    warnings: tuple[str, ...]
    label_lists: list[list[str]] | None
    """Each row's labels, if it was read for a multi-label source."""

    def examples_for(self, source: Examples, limit: int | None, seed: int) -> Examples:
        """Return the rows as test examples of the task `SOURCE -> TARGET`, in the source's classes.

        Raises if the source's probe cannot be scored on them.
        """
        whole_texts = source.without_spans()
        self._check_inputs(whole_texts)
        labels: NDArray[Any]
        if self.label_lists is not None:
            labels = self._label_matrix(source, self.label_lists)
        else:
            labels = self._classes(source) if source.classes else self._scores(source)
        name = f"{source.task.name} -> {self.task.name}"
        task = replace(whole_texts.task, groups=[], citation="", table=None)
        examples = Examples(
            replace(task, name=name, size=len(labels)),
            "own" if source.origin == "official" else source.origin,
            [text for row in zip(*self.records.sides, strict=True) for text in row],
            source.classes,
            labels,
            np.full(len(labels), "test"),
            np.array(self.records.source_rows),
            groups=self.groups if self.groups.max() + 1 < len(labels) else None,
            named_positive=source.named_positive,
        )
        if source.spans is not None or source.conversations is not None:
            examples = with_chats_and_spans(examples, self.task, self.records)
        if source.spans is None:
            examples = examples.without_spans()
        if limit:
            examples = examples.subsample(limit, seed)
        for text in self._leak_warnings(source, examples) + self._class_warnings(source, examples):
            warn(text)
        return replace(examples, limit=examples.limit or source.limit)

    def _check_inputs(self, source: Examples) -> None:
        """Raise unless both have single texts, both pairs, or both conversations."""
        ours = _inputs_name(len(self.records.sides), bool(self.records.conversations))
        theirs = _inputs_name(source.sides, source.conversations is not None)
        if ours != theirs:
            raise LayerprobeError(
                f"{self.task.name} has {ours}, but {source.task.name} has {theirs}. Name its "
                "columns with FILE@text=COLUMN and @text2=COLUMN or @text2=none, or with "
                "@messages=COLUMN."
            )

    @property
    def _stated_kind(self) -> str:
        """'classes' or 'scores' if an option or a column's name says which, or else ''."""
        return self.task.options.get("kind", "scores" if "score" in self.records.columns else "")

    def _classes(self, source: Examples) -> Ints:
        """Return the (rows,) numbers of the source's classes that the labels name."""
        cells, name = self.records.answers, self.task.name
        numbers = {_without_zeros(label): i for i, label in enumerate(source.classes)}
        numbers |= {label: i for i, label in enumerate(source.classes)}

        def number_of(cell: str) -> int | None:
            return numbers.get(class_name(cell), numbers.get(_without_zeros(cell)))

        found = {cell: number_of(cell) for cell in dict.fromkeys(cells)}
        unknown = [cell for cell, number in found.items() if number is None]
        may_be_scores = bool(unknown) and not self._stated_kind
        if self._stated_kind == "scores" or (
            may_be_scores and look_like_scores(cells, self.records.place)
        ):
            raise LayerprobeError(
                f"{name} has scores, but {source.task.name} has classes. If its labels are those "
                "classes, add @kind=classes to its name."
            )
        if unknown:
            raise self._unknown_classes(source, unknown, cells.index(unknown[0]))
        positive = self.task.options.get("positive")
        if positive is not None and number_of(positive) != numbers[source.positive]:
            raise LayerprobeError(
                f"{name} names the positive class '{positive}', but that of {source.task.name} "
                f"is '{source.positive}'. Give @positive= to the task in --tasks."
            )
        return np.array([found[cell] for cell in cells])

    def _label_matrix(self, source: Examples, by_row: list[list[str]]) -> NDArray[np.bool_]:
        """Return (rows, labels) whether each row has each of the source's labels."""
        numbers = {label: i for i, label in enumerate(source.classes)}
        names = dict.fromkeys(name for row in by_row for name in row)
        if unknown := [name for name in names if name not in numbers]:
            first = next(i for i, row in enumerate(by_row) if unknown[0] in row)
            raise self._unknown_classes(source, unknown, first)
        if not names:
            raise LayerprobeError(f"No row of {self.task.name} has a label. Check its columns.")
        labels = np.zeros((len(by_row), len(numbers)), bool)
        for has, row in zip(labels, by_row, strict=True):
            has[[numbers[name] for name in row]] = True
        return labels

    def _unknown_classes(self, source: Examples, unknown: list[str], row: int) -> LayerprobeError:
        """Return the error for labels that the source lacks. `row` has the first of them."""
        more = f", and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        return LayerprobeError(
            f"{self.records.place(row)}: {source.task.name} lacks the class "
            f"'{unknown[0][:40]}'{more}, so its probe cannot predict that. It has "
            f"{_quoted(source.classes)}. Rename the labels of {self.task.name} to match, or "
            "remove those rows."
        )

    def _scores(self, source: Examples) -> NDArray[Any]:
        cells, place = self.records.answers, self.records.place
        kind = self._stated_kind or ("scores" if look_like_scores(cells, place) else "classes")
        if kind != "scores":
            raise LayerprobeError(
                f"{self.task.name} has classes, but {source.task.name} has scores. If its labels "
                "are such numbers, add @kind=scores to its name."
            )
        return np.array(read_scores(cells, self.task.options.get("decimal", "auto"), place))

    def _leak_warnings(self, source: Examples, examples: Examples) -> list[str]:
        """Warn of rows with a text that trained the probe, or that chose its penalty and layer."""
        is_seen = np.repeat(source.splits != "test", source.sides)
        seen = [text for text, wanted in zip(source.sentences, is_seen, strict=True) if wanted]
        leaked = found_among(examples.sentences, seen).reshape(-1, examples.sides).any(1)
        if not leaked.any():
            return []
        first = self.records.source_rows.index(examples.source_rows[leaked.argmax()])
        return [
            f"{leaked.sum():,} of {leaked.size:,} example(s) of {self.task.name} share a text with "
            f"the training or dev rows of {source.task.name}. This leak may distort scores. "
            f"First: {self.records.place(first)}."
        ]

    def _class_warnings(self, source: Examples, examples: Examples) -> list[str]:
        if not source.classes:
            return []
        counts = examples.class_counts(examples.labels)
        absent = [name for name, count in zip(source.classes, counts, strict=True) if not count]
        if not absent:
            return []
        effect = "The probe may still predict those, and macro F1 then counts each as 0."
        if examples.is_multilabel:
            effect = "They are left out of macro_f1 and average_precision."
        elif np.count_nonzero(counts) == 1:
            effect = "With one class, accuracy is that class's recall, and AUROC is undefined."
        return [
            f"{self.task.name} has no example of {len(absent):,} class(es) of {source.task.name}: "
            f"{_quoted(absent)}. {effect}"
        ]


def resolve_targets(test_on: Tasks, sources: Sequence[Task]) -> list[Task]:
    """Return the tables that `--test-on` names or holds. No data is read."""
    try:
        found = resolve_tasks(test_on)
    except LayerprobeError as error:
        raise LayerprobeError(str(error).replace("--tasks", "--test-on")) from None
    targets = [_named_apart(task, sources) for task in found]
    for target in targets:
        if target.format != "records":
            raise LayerprobeError(
                f"--test-on takes tables of texts or pairs, and {target.name} is not one. Give a "
                "file such as a CSV, with a column of texts and a column of labels."
            )
        if target.options.get("kind") == "retrieval":
            raise LayerprobeError(
                f"{target.name} is a search, on which no probe can be tested. Give it to --tasks."
            )
        if any(s.name == target.name and not is_same_table(s, target) for s in sources):
            raise LayerprobeError(
                f"Two different tables are called {target.name}. Rename one: FILE@name=NAME."
            )
    return targets


def _named_apart(target: Task, sources: Sequence[Task]) -> Task:
    """Call a table in memory that has no name 'target', or as it is called among the sources."""
    if target.table is None or "name" in getattr(target.table, "attrs", {}):
        return target
    names = (source.name for source in sources if is_same_table(source, target))
    return replace(target, name=next(names, target.name.replace("table", "target")))


def is_same_table(a: Task, b: Task) -> bool:
    """Return whether two tasks read the same texts and labels from the same table."""

    def content(task: Task) -> tuple[object, ...]:
        options = {k: v for k, v in task.options.items() if k not in _NOT_ABOUT_CONTENT}
        return task.format, task.root, task.files, id(task.table), options

    return content(a) == content(b)


def read_target(task: Task, *, is_multilabel: bool) -> TargetTable:
    """Read a target's test split if it names one, or else all its labelled rows.

    `is_multilabel` says whether the source is. The label cells are then read as its are.
    """
    kind = task.options.get("kind", "multilabel" if is_multilabel else "classes")
    check_choice("kind", kind, ("classes", "scores", "multilabel"))
    if (kind == "multilabel") != is_multilabel:
        raise LayerprobeError(
            f"{task.name} has @kind={kind}, but the source is {'' if is_multilabel else 'not '}"
            "multi-label. Give both the same kind."
        )
    with collecting_warnings() as warnings:
        if is_multilabel:
            task = replace(task, options={**task.options, "kind": kind})
            records = read_multilabel_records(task)
        else:
            records = read_records(task)
            drop_unlabelled(task, records)
        in_test = [split == "test" for split in records.splits()]
        if any(in_test):
            records.keep(in_test)
        groups = RelatedRows(task, records).groups
        label_lists = labels_by_row(task, records) if is_multilabel else None
    which = "the rows of its test split" if any(in_test) else "all its labelled rows"
    columns = ", ".join(f"{role} from '{name}'" for role, name in records.names.items())
    logger.info(f"{task.name}: testing on {which}, {len(groups):,}; {columns}.")
    return TargetTable(task, records, groups, any(in_test), tuple(warnings), label_lists)


def _inputs_name(sides: int, is_chat: bool) -> str:
    if is_chat:
        return "conversations"
    return "pairs" if sides == 2 else "single texts"


def _without_zeros(label: str) -> str:
    """Return '1' for '1.000000', and any label that is not such a whole number as it is."""
    whole = re.fullmatch(r"([+-]?[0-9]+)\.0+", label)
    return whole[1] if whole else label


def _quoted(classes: Sequence[str]) -> str:
    shown = ", ".join(f"'{name[:40]}'" for name in classes[:_LISTED_CLASSES])
    hidden = len(classes) - _LISTED_CLASSES
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown
