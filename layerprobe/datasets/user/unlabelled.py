"""Dropping or refusing rows without a label: empty cells, and placeholders such as -1."""

import re

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.records import Records
from layerprobe.datasets.user.splitting import split_named
from layerprobe.datasets.user.values import class_name

_PLACEHOLDERS = ("-", "-1", "nan")


def drop_unlabelled(task: Task, records: Records) -> None:
    """Remove the rows that cannot be scored, or refuse them, as `@unlabelled=` says."""
    policy = task.options.get("unlabelled", "stop")
    check_choice("unlabelled value", policy, ("stop", "skip", "skip-empty"))
    _set_aside_unlabelled_test(task, records)
    _drop_empty(records, policy)
    for label in _placeholders(records):
        found = f"{records.answers.count(label):,} row(s) of {task.name} have the label '{label}'"
        first = records.place(records.answers.index(label))
        if policy == "skip":
            warn(f"{found}, and are left out as unlabelled. First: {first}.")
            records.keep([answer != label for answer in records.answers])
        elif policy == "stop":
            warn(
                f"{found}, which often means that there is none. First: {first}. Leave them out "
                "with FILE@unlabelled=skip."
            )
    if not records.source_rows:
        raise LayerprobeError(f"{task.name} has a header but no labelled row. Add some.")


def _set_aside_unlabelled_test(task: Task, records: Records) -> None:
    """Drop the test rows if none has a real label, as when a benchmark hides them."""
    test_names = {name for name in set(records.columns["split"]) if split_named(name) == "test"}
    if not test_names:
        return
    in_test = [name in test_names for name in records.columns["split"]]
    rows = set(zip(records.answers, in_test, strict=True))
    tested = {label for label, is_test in rows if is_test}
    others = {label for label, is_test in rows if not is_test} - {""}
    hidden = all(class_name(label).lower() in ("", *_PLACEHOLDERS) for label in tested)
    if hidden and others and tested.isdisjoint(others):
        warn(
            f"No test row of {task.name} has a label, so its {sum(in_test):,} test rows are set "
            f"aside. First: {records.place(in_test.index(True))}."
        )
        records.keep([not is_test for is_test in in_test])


def _drop_empty(records: Records, policy: str) -> None:
    """Drop the rows that lack a text or a label, or raise if `policy` is 'stop'."""
    complete = list(map(all, zip(records.answers, *records.sides, strict=True)))
    if all(complete):
        return
    first = complete.index(False)
    count = complete.count(False)
    answer = "label" if "label" in records.columns else "score"
    found = f"{records.place(first)} has no {'text' if records.answers[first] else answer}"
    if count > 1:
        found += f" ({count - 1:,} more rows have gaps)"
    if policy == "stop":
        raise LayerprobeError(
            f"{found}. Fill it in, or leave such rows out with FILE@unlabelled=skip."
        )
    warn(f"{found}; leaving such rows out.")
    records.keep(complete)


def _placeholders(records: Records) -> list[str]:
    """Return the labels that probably stand for a missing one, as the table spells them."""
    names = {label: class_name(label).lower() for label in set(records.answers)}
    real = set(names.values()).difference(_PLACEHOLDERS)
    if len(real) < 2:
        return []
    missing = {"nan"}
    if "+" not in real:
        missing.add("-")
    if "label" in records.columns and not _scale_has_minus_one(real):
        missing.add("-1")
    return sorted(label for label, name in names.items() if name in missing)


def _scale_has_minus_one(others: set[str]) -> bool:
    """Return whether -1 fits among the other labels: in -1/0/1, or with negatives or fractions."""
    if others in ({"0", "1"}, {"0", "+1"}):
        return True
    return any(re.match(r"-[0-9.,]|[0-9]*[.,][0-9]", name) for name in others)
