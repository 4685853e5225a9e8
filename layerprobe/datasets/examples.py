"""A task's labelled sentences: finding, loading and subsampling them."""

import hashlib
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.core.hashing import digest
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.probing import SPLITS, parse_probing
from layerprobe.datasets.starter import GENERATORS
from layerprobe.datasets.textfile import lines_of, read_bytes

Origin = Literal["official", "unofficial", "synthetic"]


@dataclass(frozen=True)
class Examples:
    """A task's rows, in file order."""

    task: Task
    origin: Origin
    sentences: list[str]
    classes: list[str]
    """Sorted as strings, as SentEval numbers them."""
    labels: Ints
    splits: NDArray[np.str_]
    """'train', 'dev' or 'test' for each row."""
    source_rows: Ints
    """Each row's place among the file's examples, from 0; it differs after subsampling."""
    limit: int | None = None

    @cached_property
    def key(self) -> str:
        """Changes with anything in the data that could change a score or a saved prediction."""
        arrays = [array.tolist() for array in (self.labels, self.splits, self.source_rows)]
        return digest([self.sentences, self.classes, *arrays])

    def subsample(self, limit: int, seed: int) -> "Examples":
        """At most `limit` rows of each split, in proportion. Training keeps every class."""
        rng = np.random.RandomState(seed)
        kept = []
        for split in SPLITS.values():
            rows = rng.permutation(np.flatnonzero(self.splits == split))
            rows = rows[np.argsort(self.labels[rows], kind="stable")]
            size = min(limit, len(rows))
            # Even steps through rows sorted by class give each class its share, to within one.
            kept.append(rows[(2 * np.arange(size) + 1) * len(rows) // (2 * size)])
            if split == "train":
                firsts = rows[np.unique(self.labels[rows], return_index=True)[1]]
                kept.append(firsts[~np.isin(self.labels[firsts], self.labels[kept[-1]])])
        chosen = np.sort(np.concatenate(kept))
        if len(chosen) == len(self.sentences):
            return self
        return replace(
            self,
            sentences=[self.sentences[row] for row in chosen],
            labels=self.labels[chosen],
            splits=self.splits[chosen],
            source_rows=self.source_rows[chosen],
            limit=limit,
        )


def load_examples(task: Task, data: str | Path | None = None) -> Examples:
    """Read a task from the SentEval folder `data`, else from a download, or generate it."""
    origin: Origin = "synthetic"
    if task.format == "starter":
        rows = GENERATORS[task.generator]()
    else:
        path = _locate(task, data or os.environ.get("LAYERPROBE_DATA"))
        content = read_bytes(path)
        rows = parse_probing(lines_of(content, path), path)
        origin = "official" if git_blob_id(content) == task.git_blob else "unofficial"
    splits, labels, sentences = zip(*rows, strict=True)
    numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
    return Examples(
        task,
        origin,
        list(sentences),
        list(numbers),
        np.array([numbers[label] for label in labels]),
        np.array([SPLITS[split] for split in splits]),
        np.arange(len(rows)),
    )


def git_blob_id(content: bytes) -> str:
    """The id that git gives a file with this content."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def _locate(task: Task, data: str | Path | None) -> Path:
    if data:
        path = local_path(data) / task.file
        if not path.is_file():
            raise LayerprobeError(
                f"Task {task.name} needs {path}, which does not exist. Point --data at SentEval's "
                "data folder, the one that holds probing/, or leave it out to download the file."
            )
        return path

    def check(path: Path) -> None:
        if (found := git_blob_id(path.read_bytes())) != task.git_blob:
            raise LayerprobeError(f"{path} has git blob id {found}, expected {task.git_blob}")

    manual = f"Get it another way, save it as DIR/{task.file} and pass --data DIR."
    return fetch(task.sources, download_folder() / "senteval" / task.file, check, manual)
