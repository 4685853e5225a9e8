"""Reading SentEval's downstream text formats. Quotes are ordinary characters in all of them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.textfile import decode_lines, read_bytes
from layerprobe.datasets.catalogue import Task


class FileRow(NamedTuple):
    """One example as a file gives it: its split, its class or score, and one or two sentences."""

    split: str
    label: str | float
    sentences: Sequence[str]


@dataclass(frozen=True)
class ColumnLayout:
    """The columns that hold the text and the label in the `table` format, counted from 0."""

    text: Sequence[int]
    label: int
    header: bool = False
    separator: str = "\t"
    """A regular expression."""
    splits: int = 0
    """The most separators to split a line at, or 0 for all."""


def _read_lines(task: Task, root: Path, role: str) -> tuple[Path, list[str]]:
    """Return the path and the lines of the task's file with this role."""
    path = root / task.files[role]
    lines = decode_lines(read_bytes(path), path, latin_1=task.encoding == "latin-1")
    if not any(lines):
        raise LayerprobeError(f"{path} is empty. Delete it, and run `layerprobe download`.")
    return path, lines


def _parse_label(task: Task, text: str, path: Path, number: int) -> str | float:
    """Parse the label on line `number`: a class of the task, or else a score from 0 to 5."""
    text = text.strip()
    if task.classes and text in task.classes:
        return text
    try:
        if not task.classes and math.isfinite(score := float(text)) and 0 <= score <= 5:
            return score
    except ValueError:
        pass
    expected = f"one of {', '.join(task.classes)}" if task.classes else "a score from 0 to 5"
    raise LayerprobeError(
        f"{path}, line {number}: the label is '{text[:30]}', expected {expected}. Mend that line."
    )


def _split_fields(line: str, layout: ColumnLayout, path: Path, number: int) -> list[str]:
    """Split line `number` into fields, or raise if it has too few."""
    fields = re.split(layout.separator, line, maxsplit=layout.splits)
    if len(fields) < (needed := max(layout.label, *layout.text) + 1):
        raise LayerprobeError(
            f"{path}, line {number}: found {len(fields)} field(s), expected {needed}. "
            "Mend or remove that line."
        )
    return fields


def _read_parallel_files(
    task: Task, root: Path, group: str, kinds: Sequence[str]
) -> list[tuple[Path, list[str]]]:
    """Read the files with the roles `group.kind`, which must have equally many lines."""
    files = [_read_lines(task, root, f"{group}.{kind}") for kind in kinds]
    if len({len(lines) for _, lines in files}) > 1:
        counts = ", ".join(f"{path} has {len(lines)}" for path, lines in files)
        raise LayerprobeError(f"These files must have as many lines: {counts}. Restore them whole.")
    return files


def _file_groups(task: Task) -> list[str]:
    """Return the splits or subsets of a task whose roles have two parts, as in `train.s1`."""
    return list(dict.fromkeys(role.rpartition(".")[0] for role in task.files))


def _read_classes(task: Task, root: Path) -> Iterator[FileRow]:
    """Read one file per class. Blank lines are examples, as in the published counts."""
    for label in task.files:
        yield from (FileRow("all", label, [line]) for line in _read_lines(task, root, label)[1])


def _read_table(task: Task, root: Path) -> Iterator[FileRow]:
    """Read one file per split, with an example on each line that is not blank."""
    layout = ColumnLayout(**task.layout)
    for split in task.files:
        path, lines = _read_lines(task, root, split)
        numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        header_lines = int(layout.header)
        for number, line in numbered[header_lines:]:
            fields = _split_fields(line, layout, path, number)
            label = _parse_label(task, fields[layout.label], path, number)
            yield FileRow(split, label, [fields[column] for column in layout.text])


def _read_snli(task: Task, root: Path) -> Iterator[FileRow]:
    """Read three parallel files per split: premises, hypotheses and labels."""
    for split in _file_groups(task):
        (_, first), (_, second), (path, labels) = _read_parallel_files(
            task, root, split, ["s1", "s2", "labels"]
        )
        for number, (label, *pair) in enumerate(zip(labels, first, second, strict=True), 1):
            yield FileRow(split, _parse_label(task, label, path, number), pair)


def _read_sts(task: Task, root: Path) -> Iterator[FileRow]:
    """Read a file of pairs and one of gold scores per subset. Unscored pairs are dropped."""
    for subset in _file_groups(task):
        (path, pairs), (gold_path, golds) = _read_parallel_files(
            task, root, subset, ["input", "gs"]
        )
        for number, (line, gold) in enumerate(zip(pairs, golds, strict=True), 1):
            if gold.strip():
                sides = _split_fields(line, ColumnLayout([0, 1], 0), path, number)[:2]
                yield FileRow(subset, _parse_label(task, gold, gold_path, number), sides)


READERS: dict[str, Callable[[Task, Path], Iterator[FileRow]]] = {
    "classes": _read_classes,
    "table": _read_table,
    "snli": _read_snli,
    "sts": _read_sts,
}
