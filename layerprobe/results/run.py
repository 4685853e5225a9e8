"""The run folder: saving cells, finding them again, and listing them."""

import json
import math
import os
import re
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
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
from layerprobe.results.header import FORMAT, FORMAT_VERSION, is_cut_short, read_info
from layerprobe.results.ownership import FIGURE_MARK, PAGE_MARK, check_replaceable
from layerprobe.results.rows import Saved, result_rows

FIRST_COLUMNS = (
    *("encoder", "layers", "pooling", "task", "protocol", "metric", "value", "ci_low", "ci_high"),
    *("data", "limit", "comparable", "seed", "penalty", "note", "predictions"),
)
"""The columns that every release has written to results.csv. They keep their positions."""
COLUMNS = (*FIRST_COLUMNS, "control", "fold")
_LONGEST_TEXT = 20_000  # characters, which is enough to quote a text and to time it
_LITTER = re.compile(
    r"(cells/|texts/|predictions/[^/]+/)?\.[0-9a-f]{8}-[^/]+\.(csv|json|npz|html|png)"
)


def _settle(path: Path) -> None:
    """Have a file reach the disk before what vouches for it. Not every file system can."""
    with suppress(OSError), path.open("r+b") as file:
        os.fsync(file.fileno())


class RunSummary(NamedTuple):
    """What one command wrote to run.json and results.csv."""

    info: dict[str, Any]
    table: bytes


def table_checksum(table: bytes) -> int:
    """What run.json keeps of results.csv, as `results_checksum`."""
    return zlib.crc32(table)


class RunFolder:
    """Finished cells accumulate here; results.csv and run.json describe the latest command."""

    def __init__(self, path: Path) -> None:
        self.path, self._seals, self._opened = path, Checksums(path), time.time()
        self.earlier = {"format": FORMAT} if is_cut_short(path) else read_info(path) or {}
        self._damaged: set[str] = set()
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
        """How many cells have ever finished here."""
        return len(list(self.path.glob(f"cells/{'[0-9a-f]' * 16}*.json")))

    def result(self, cell: Cell) -> dict[str, Any] | None:
        """What was saved for a cell, if it is finished and none of its files is damaged."""
        path = self.path / "cells" / f"{cell.key}.json"
        saved = read_json(path)
        if saved and self._seals.are_whole(saved) and saved["key"] == cell.key:
            return saved
        if cell.key not in self._damaged and path.is_file():
            self._damaged.add(cell.key)
            logger.warning(
                f"{path} or a file that it names is damaged or gone, so the cell is unfinished."
            )
        return None

    def is_whole(self, predictions: str) -> bool:
        """Whether a predictions file is there, as it was written."""
        saved = read_json(self._arrays_path(predictions).with_suffix(".json"))
        return self._seals.are_whole(saved or {}, only=predictions)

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
            self._seals.sealed(record, [name, f"cells/{arrays.name}"]),
        )

    def _arrays_path(self, predictions: str) -> Path:
        return self.path / "cells" / f"{Path(predictions).stem.rpartition('-')[2]}.npz"

    def arrays(self, predictions: str, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Those of `names` that were saved beside a predictions file, and can still be read."""
        try:
            with self._arrays_path(predictions).open("rb") as file, np.load(file) as saved:
                return {name: saved[name] for name in names if name in saved}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return {}

    def add_texts(self, data: str, texts: Callable[[], Mapping[int, str]]) -> None:
        """Have the summary keep the texts of the data with this hash, for the report's examples."""
        self._texts[data] = texts

    def texts_path(self, data: str) -> Path:
        return self.path / "texts" / f"{data}.csv"

    def finished(self, cells: Sequence[Cell]) -> list[Saved]:
        """The records of those that are."""
        return [{**saved, **vars(cell)} for cell in cells if (saved := self.result(cell))]

    def records(self, cells: Sequence[Cell]) -> list[Saved]:
        """Like `finished`, but a cell's scores count even if its other files are gone."""
        found: list[Saved] = []
        for cell in cells:
            saved = read_json(self.path / "cells" / f"{cell.key}.json") or {}
            if self._seals.are_whole(saved, only="") and saved["key"] == cell.key:
                found.append({**saved, **vars(cell)})
        return found

    def table(self, finished: Sequence[Saved], columns: Sequence[str] = COLUMNS) -> bytes:
        """The content of results.csv for these cells."""

        def draws(cell: Saved) -> NDArray[Any] | None:
            saved = self.arrays(cell["predictions"], ["test"])
            return saved["test"][2:] if saved else None  # after the step and the score itself

        rows = result_rows(finished, draws)
        return csv_bytes(columns, ([row.get(name) for name in columns] for row in rows))

    def planned(self) -> list[Cell]:
        """The cells that the latest command asked for."""
        return [
            Cell(**cell) for cell in (read_json(self.path / "plan.json") or {}).get("cells", [])
        ]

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
        _settle(self.path / "results.csv")
        header |= {"finished_cells": len(finished), "results_checksum": table_checksum(table)}
        write_json(self.path / "run.json", {**header, **info})
        for data, texts in list(self._texts.items()):
            rows = ((row, text[:_LONGEST_TEXT]) for row, text in texts().items())
            with path_in_errors(path := self.texts_path(data)):
                write_csv(path, ("row", "text"), rows)
            _settle(path)
            del self._texts[data]
        self._clear_litter()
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

    def _clear_litter(self) -> None:
        """Delete the temporary files of commands that were killed before this one began."""
        for name, entry in files_in(self.path).items():
            if _LITTER.fullmatch(name) and entry.modified < self._opened:
                (self.path / name).unlink(missing_ok=True)
