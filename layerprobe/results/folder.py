"""Writes the run folder: saves cells, finds them again, and lists them in results.csv."""

import json
import math
import os
import re
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, check_format_version
from layerprobe.core.files import (
    atomic_write,
    files_in,
    path_in_errors,
    read_json,
    slug,
    write_bytes,
    write_json,
)
from layerprobe.core.messages import logger
from layerprobe.results.cell import Cell, CellResult
from layerprobe.results.checksums import Checksums
from layerprobe.results.csvfile import csv_bytes, write_csv
from layerprobe.results.ownership import FIGURE_MARK, PAGE_MARK, check_replaceable
from layerprobe.results.rows import CellRecord, result_rows

FORMAT, FORMAT_VERSION = "layerprobe-run", 1
FIRST_COLUMNS = (
    *("encoder", "layers", "pooling", "task", "protocol", "metric", "value", "ci_low", "ci_high"),
    *("data", "limit", "comparable", "seed", "penalty", "note", "predictions"),
)
"""The columns that every release has written to results.csv. They keep their positions."""
COLUMNS = (*FIRST_COLUMNS, "control", "fold")
_LONGEST_TEXT = 20_000  # characters, which is enough to quote a text and to time it
_TEMPORARY_FILE = re.compile(
    r"(cells/|texts/|predictions/[^/]+/)?\.[0-9a-f]{8}-[^/]+\.(csv|json|npz|html|png)"
)


def read_info(path: Path) -> dict[str, Any] | None:
    """Return the content of a folder's run.json, or None if there is no such file.

    Raises if the file is damaged, is another program's, or has another format version.
    """
    if not (path / "run.json").exists():
        return None
    if _has_damaged_info(path):
        raise LayerprobeError(
            f"{path / 'run.json'} is damaged. Run the sweep again to mend it; its cells are kept."
        )
    info = read_json(path / "run.json") or {}
    if info.get("format") != FORMAT:
        raise LayerprobeError(
            f"{path / 'run.json'} is damaged, or was not written by layerprobe. "
            "Move it away, or use another folder."
        )
    check_format_version(path, info.get("format_version"), FORMAT_VERSION)
    return info


def _has_damaged_info(path: Path) -> bool:
    """Return whether run.json is unreadable, in a folder whose other files show it to be a run."""
    if not (path / "run.json").is_file() or read_json(path / "run.json") is not None:
        return False
    return (path / "plan.json").is_file() and (path / "results.csv").is_file()


def _flush_to_disk(path: Path) -> None:
    """Flush a file to disk before the record that relies on it. Not every file system can."""
    with suppress(OSError), path.open("r+b") as file:
        os.fsync(file.fileno())


class RunSummary(NamedTuple):
    """The content that one command wrote to run.json and results.csv."""

    info: dict[str, Any]
    table: bytes


def table_checksum(table: bytes) -> int:
    """Return the checksum of results.csv that run.json keeps as `results_checksum`."""
    return zlib.crc32(table)


class RunFolder:
    """The folder in which a sweep saves its cells.

    Finished cells accumulate over commands. results.csv and run.json describe only the latest one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier = {"format": FORMAT} if _has_damaged_info(path) else read_info(path) or {}
        """The content of run.json before this command. It is empty for a new folder."""
        self._checksums = Checksums(path)
        self._opened_at = time.time()
        self._reported_damaged: set[str] = set()
        self._texts: dict[str, Callable[[], Mapping[int, str]]] = {}

    def check_replaceable(self) -> None:
        """Raise if a sweep here would overwrite a file that layerprobe did not write."""
        if self.path.is_file():
            raise LayerprobeError(
                f"{self.path} is a file, and a run needs a folder. Choose another --out."
            )
        if "format_version" not in self.earlier and not self.cell_count():
            check_replaceable(self.path / "results.csv", ",".join(FIRST_COLUMNS))
            check_replaceable(self.path / "plan.json", '"cells": [\n  {\n   "key"')
        check_replaceable(self.path / "report.html", PAGE_MARK)
        # The releases that kept no warnings did not mark their figure either.
        is_marked = not self.earlier or "warnings" in self.earlier
        check_replaceable(self.path / "layers.png", FIGURE_MARK if is_marked else "Matplotlib")

    def cell_count(self) -> int:
        """Return how many cells have finished here, under any command."""
        return len(list(self.path.glob(f"cells/{'[0-9a-f]' * 16}*.json")))

    def result(self, cell: Cell) -> dict[str, Any] | None:
        """Return a cell's saved record, or None if it is unfinished or has a damaged file."""
        path = self.path / "cells" / f"{cell.key}.json"
        saved = read_json(path)
        if saved and self._checksums.verify(saved) and saved["key"] == cell.key:
            return saved
        if cell.key not in self._reported_damaged and path.is_file():
            self._reported_damaged.add(cell.key)
            logger.warning(
                f"{path} or a file that it names is damaged or gone, so the cell is unfinished."
            )
        return None

    def has_record(self, key: str) -> bool:
        """Return whether the cell with this key has a record, which may yet be damaged."""
        return (self.path / "cells" / f"{key}.json").is_file()

    @cached_property
    def earlier_task_names(self) -> list[str]:
        """The names of the tasks that have saved cells, read from one record of each."""
        names = []
        for task_folder in sorted(self.path.glob("predictions/*/")):
            files = task_folder.glob("*.csv")
            records = (read_json(self._arrays_path(f.name).with_suffix(".json")) for f in files)
            names.append(next((record.get("task") for record in records if record), None))
        return [name for name in names if isinstance(name, str)]

    def has_intact_predictions(self, predictions: str) -> bool:
        """Return whether the predictions file of this name is there, as it was written."""
        saved = read_json(self._arrays_path(predictions).with_suffix(".json"))
        return self._checksums.verify(saved or {}, only=predictions)

    def record(self, predictions: str) -> dict[str, Any] | None:
        """Return the record of the cell that has this predictions file, if all of it is intact."""
        saved = read_json(self._arrays_path(predictions).with_suffix(".json"))
        return saved if saved and self._checksums.verify(saved) else None

    def save(self, finished: CellResult) -> None:
        """Write the predictions, and then the record that makes the cell count as finished."""
        cell, table = finished.cell, finished.predictions
        variant = slug(
            f"{cell.role}-layers-{cell.layers}-{cell.pooling}" if cell.layers else cell.role
        )
        name = f"predictions/{slug(cell.task)}/{variant}-{cell.key}.csv"
        rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        with path_in_errors(self.path / name):
            write_csv(self.path / name, list(map(str, table)), rows)
        with path_in_errors(arrays := self._arrays_path(name)), atomic_write(arrays) as temporary:
            np.savez(temporary, allow_pickle=False, **finished.arrays)
        defined = {k: None if math.isnan(value) else value for k, value in finished.metrics.items()}
        record = {**vars(cell), **finished.details, "metrics": defined, "predictions": name}
        write_json(
            self.path / "cells" / f"{cell.key}.json",
            self._checksums.add_to(record, [name, f"cells/{arrays.name}"]),
        )

    def _arrays_path(self, predictions: str) -> Path:
        return self.path / "cells" / f"{Path(predictions).stem.rpartition('-')[2]}.npz"

    def arrays(self, predictions: str, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return the named arrays of the cell that has this predictions file.

        An array that is missing or unreadable is left out.
        """
        try:
            with self._arrays_path(predictions).open("rb") as file, np.load(file) as saved:
                return {name: saved[name] for name in names if name in saved}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return {}

    def array_names(self, predictions: str) -> list[str]:
        """Return the names of a cell's arrays, or none if their file is missing or unreadable."""
        try:
            with zipfile.ZipFile(self._arrays_path(predictions)) as saved:
                return [name.removesuffix(".npy") for name in saved.namelist()]
        except (OSError, zipfile.BadZipFile):
            return []

    def add_texts(self, data: str, texts: Callable[[], Mapping[int, str]]) -> None:
        """Have the next `write_summary` save a task's texts, which the report quotes.

        `data` is the hash of the task's data, and `texts` returns its texts by row.
        """
        self._texts[data] = texts

    def texts_path(self, data: str) -> Path:
        """Return the path of the saved texts of the data with this hash."""
        return self.path / "texts" / f"{data}.csv"

    def finished(self, cells: Sequence[Cell]) -> list[CellRecord]:
        """Return the records of those cells that are finished, with all their files intact."""
        return [{**saved, **vars(cell)} for cell in cells if (saved := self.result(cell))]

    def records(self, cells: Sequence[Cell]) -> list[CellRecord]:
        """Return the cells' intact records, even if their predictions or arrays are gone."""
        found: list[CellRecord] = []
        for cell in cells:
            saved = read_json(self.path / "cells" / f"{cell.key}.json") or {}
            if self._checksums.verify(saved, only="") and saved["key"] == cell.key:
                found.append({**saved, **vars(cell)})
        return found

    def table(self, finished: Sequence[CellRecord], columns: Sequence[str] = COLUMNS) -> bytes:
        """Return the content of results.csv for these cells."""

        def draws(cell: CellRecord) -> NDArray[Any] | None:
            saved = self.arrays(cell["predictions"], ["test"])
            if not saved:
                return None
            return saved["test"][2:]  # the resamples follow one example's worth and the score

        rows = result_rows(finished, draws)
        return csv_bytes(columns, ([row.get(name) for name in columns] for row in rows))

    def planned(self) -> list[Cell]:
        """Return the cells that the latest command asked for, from plan.json."""
        return [
            Cell(**cell) for cell in (read_json(self.path / "plan.json") or {}).get("cells", [])
        ]

    def describes(self, cells: Sequence[Cell], info: Mapping[str, object]) -> bool:
        """Return whether the last command finished just these cells, and wrote the same `info`."""
        written = json.loads(json.dumps({**info, "finished_cells": len(cells)}))
        differing = {key for key, value in written.items() if self.earlier.get(key) != value}
        return differing <= {"written"} and self.planned() == list(cells)

    def write_summary(self, cells: Sequence[Cell], info: Mapping[str, object]) -> RunSummary:
        """Write the plan, run.json, and results.csv with those of `cells` that are finished."""
        finished = self.finished(cells)
        table = self.table(finished)
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "cells": len(cells)}
        self._keep_edited_table()
        # Until results.csv is in place the run counts as unfinished, so readers go by the plan.
        write_json(self.path / "run.json", {**header, "finished_cells": 0, **info})
        write_json(self.path / "plan.json", {"cells": [vars(cell) for cell in cells]})
        write_bytes(self.path / "results.csv", table)
        _flush_to_disk(self.path / "results.csv")
        header |= {"finished_cells": len(finished), "results_checksum": table_checksum(table)}
        write_json(self.path / "run.json", {**header, **info})
        for data, texts in list(self._texts.items()):
            rows = ((row, text[:_LONGEST_TEXT]) for row, text in texts().items())
            with path_in_errors(path := self.texts_path(data)):
                write_csv(path, ("row", "text"), rows)
            _flush_to_disk(path)
            del self._texts[data]
        self._delete_temporary_files()
        return RunSummary(json.loads(json.dumps({**header, **info})), table)

    def _keep_edited_table(self) -> None:
        """Copy a results.csv that another program has saved, before it is replaced."""
        info = read_json(self.path / "run.json") or {}
        with suppress(FileNotFoundError):
            table = (self.path / "results.csv").read_bytes()
            checksum = table_checksum(table)
            is_edited = table and info.get("results_checksum", checksum) != checksum
            # If run.json has changed meanwhile, it was another sweep that wrote the table.
            if is_edited and info == read_json(self.path / "run.json"):
                write_bytes(copy := self.path / f"results-edited-{checksum:08x}.csv", table)
                logger.warning(
                    f"results.csv was changed after the last sweep. That version is now {copy}."
                )

    def _delete_temporary_files(self) -> None:
        """Delete the temporary files of commands that were killed before this one began."""
        for name, entry in files_in(self.path).items():
            if _TEMPORARY_FILE.fullmatch(name) and entry.modified < self._opened_at:
                (self.path / name).unlink(missing_ok=True)
