"""Finds or fetches a task's files, and reads them into examples."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from layerprobe.core.downloads import download_folder
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.messages import collecting_warnings, warn
from layerprobe.core.textfile import decode_lines, read_bytes
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.coco import read_coco
from layerprobe.datasets.downstream import READERS, FileRow
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE, DataOrigin, Examples
from layerprobe.datasets.fetch import download_task, is_official
from layerprobe.datasets.mteb_tasks.reading import read_mteb_task
from layerprobe.datasets.probing import SPLITS, parse_probing
from layerprobe.datasets.starter_cache import starter_rows
from layerprobe.datasets.user.beir import read_beir_task
from layerprobe.datasets.user.label_lists import LabelListError
from layerprobe.datasets.user.labels import with_positive_class
from layerprobe.datasets.user.multilabel_tasks import read_multilabel_task
from layerprobe.datasets.user.search_tables import read_search_table
from layerprobe.datasets.user.similarity_tasks import read_similarity_task
from layerprobe.datasets.user.table_tasks import read_table_task
from layerprobe.datasets.user.word_tasks import read_word_task

TABLE_READERS: dict[str, Callable[[Task, int], Examples]] = {
    "classes": read_table_task,
    "scores": read_table_task,
    "multilabel": read_multilabel_task,
    "retrieval": read_search_table,
    "similarity": read_similarity_task,
}
"""The reader for each `FILE@kind=`. It gets the task and the seed, and sets the task's `scheme`."""

_QUOTED = re.compile(r'"(?=.*"")([^"]|"")*"').fullmatch


def _users_folder(data: str | Path | None) -> Path | None:
    chosen = data or os.environ.get("LAYERPROBE_DATA")
    return local_path(chosen) if chosen else None


def data_folder(data: str | Path | None) -> Path:
    """Return `--data`, or else LAYERPROBE_DATA, or else the folder where downloads go."""
    return _users_folder(data) or download_folder() / "senteval"


def origin_of(task: Task, root: Path) -> DataOrigin | None:
    """Return what kind of data the task has in the folder `root`, or None if a file is absent."""
    if task.format == "starter":
        return "synthetic"
    if not all((root / name).is_file() for name in task.files.values()):
        return None
    if task.root:
        return "own"
    return "official" if is_official(task, root) else "unofficial"


def load_examples(task: Task, data: str | Path | None = None, seed: int = 1111) -> Examples:
    """Read a task. The user's own folder is never written to; without one, files are downloaded."""
    with collecting_warnings() as warnings:
        if task.format in _FORMAT_READERS:
            examples = _FORMAT_READERS[task.format](task, seed)
        else:
            examples = _read_senteval_format(task, data)
    return replace(with_positive_class(examples), warnings=tuple(warnings))


def _read_table(task: Task, seed: int) -> Examples:
    if "kind" not in task.options:  # the labels will tell classes from scores
        with suppress(LabelListError):
            return read_table_task(task, seed)
        return read_multilabel_task(task, seed)
    check_choice("kind", task.options["kind"], TABLE_READERS)
    return TABLE_READERS[task.options["kind"]](task, seed)


_FORMAT_READERS: dict[str, Callable[[Task, int], Examples]] = {
    "records": _read_table,
    "conll": read_word_task,
    "beir": read_beir_task,
    "mteb": lambda task, seed: read_mteb_task(task),  # which has a seed of its own
}
"""The reader of each format that is not SentEval's. It gets the task and the seed."""


def _read_senteval_format(task: Task, data: str | Path | None) -> Examples:
    root = task.root or data_folder(data)
    if task.root is None and _users_folder(data) is None:
        download_task(task, root)
    origin = origin_of(task, root)
    if origin is None:
        absent = next(root / name for name in task.files.values() if not (root / name).is_file())
        if task.root:
            raise LayerprobeError(f"Task {task.name} needs {absent}. Mend the path in its [files].")
        raise LayerprobeError(
            f"Task {task.name} needs {absent}, which does not exist. Point --data at SentEval's "
            "data folder, the one that holds probing/ and downstream/, or run "
            f"`layerprobe download {task.name} --data {root}`."
        )
    images = None
    if task.format == "coco":
        parts = {split: read_coco(root / name) for split, name in task.files.items()}
        captions = [(split, text) for split, (texts, _) in parts.items() for text in texts]
        rows = [
            FileRow(split, i // CAPTIONS_PER_IMAGE, [text])
            for i, (split, text) in enumerate(captions)
        ]
        images = np.concatenate([features for _, features in parts.values()])
    else:
        rows = _text_rows(task, root)
    classes = list(task.classes)
    if task.format in ("starter", "probing"):
        classes = sorted({str(row.label) for row in rows})
    numbers: dict[str | float, int] = {name: number for number, name in enumerate(classes)}
    examples = Examples(
        task,
        origin,
        [" ".join(sentence.split()) for row in rows for sentence in row.sentences],
        classes,
        np.array([numbers[row.label] if classes else row.label for row in rows]),
        np.array([row.split for row in rows]),
        np.arange(len(rows)),
        images,
    )
    _check_complete(examples, root)
    if origin in ("unofficial", "own") and (
        quoted := next(filter(_QUOTED, examples.sentences), None)
    ):
        warn(
            f"{task.name}: {quoted:.60} looks quoted by a spreadsheet, but quotes are ordinary "
            "characters in SentEval's files. If so, save the file again without quoting."
        )
    return examples


def _text_rows(task: Task, root: Path) -> list[FileRow]:
    if task.format in READERS:
        return list(READERS[task.format](task, root))
    if task.format == "starter":
        found = starter_rows(task.generator)
    else:
        path = root / task.files["all"]
        found = parse_probing(decode_lines(read_bytes(path), path), path)
    return [FileRow(SPLITS[split], label, text.split("\t")) for split, label, text in found]


def _check_complete(examples: Examples, root: Path) -> None:
    task = examples.task
    for role, name in task.files.items():
        if (
            task.format in ("table", "sts")
            and not (examples.splits == (role.rpartition(".")[0] or role)).any()
        ):
            raise LayerprobeError(f"{root / name} has no labelled example. Restore the whole file.")
    trained = set(examples.labels[np.isin(examples.splits, ["train", "all"])].tolist())
    for number, name in enumerate(examples.classes):
        if number not in trained:
            raise LayerprobeError(
                f"Class '{name}' of {task.name} is missing from the training data under {root}, "
                "so no probe could learn it. Restore the whole training file."
            )
