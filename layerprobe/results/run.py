"""Writing a run folder. A cell is one variant of one encoder on one task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import read_json, slug, write_json
from layerprobe.results.csvfile import write_csv

FORMAT, FORMAT_VERSION = "layerprobe-run", 1
COLUMNS = (
    *("encoder", "layers", "pooling", "task", "protocol", "metric", "value", "ci_low", "ci_high"),
    *("data", "limit", "comparable", "seed", "penalty", "note", "predictions"),
)
PREDICTION_COLUMNS = ("row", "split", "label", "prediction", "sentence", "word")
"""The last two are for tasks on words only."""


@dataclass(frozen=True)
class Cell:
    """A cell's key, and the labels that it has in this run."""

    key: str
    """Covers the store, the data, the variant, the protocol and the seed."""
    encoder: str
    layers: str
    pooling: str
    task: str
    protocol: str
    data: str
    """'official', 'unofficial', 'synthetic' or 'own'."""
    limit: int | None
    seed: int
    comparable: bool
    """With published scores: the official data, whole, under a published protocol."""


class Finished(NamedTuple):
    """All that is saved of a cell. It is small, and can be pickled."""

    cell: Cell
    metrics: Mapping[str, float]
    details: Mapping[str, object]
    predictions: Sequence[Sequence[object]]


def read_info(path: Path) -> dict[str, Any] | None:
    """The run.json in a folder, or None if it has none."""
    if not (path / "run.json").exists():
        return None
    info = read_json(path / "run.json") or {}
    if info.get("format") != FORMAT:
        raise LayerprobeError(
            f"{path / 'run.json'} is damaged, or was not written by layerprobe. "
            "Move it away, or use another folder."
        )
    if info.get("format_version") != FORMAT_VERSION:
        raise LayerprobeError(
            f"{path} has format version {info.get('format_version')}, but this layerprobe reads "
            f"version {FORMAT_VERSION}. Upgrade layerprobe."
        )
    return info


class RunFolder:
    """Finished cells accumulate here; results.csv and run.json describe the latest command."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier = read_info(path) or {}
        foreign = not self.earlier and (path / "results.csv").exists() and not self.cell_count()
        if path.is_file() or foreign:
            raise LayerprobeError(
                f"{path} is not a layerprobe run, and writing one there would overwrite a file. "
                "Choose another --out."
            )

    def cell_count(self) -> int:
        """How many cells have ever finished here."""
        return len(list(self.path.glob("cells/[!.]*.json")))

    def result(self, cell: Cell) -> dict[str, Any] | None:
        """What was saved for a cell, if it is finished and its predictions are still there."""
        saved = read_json(self.path / "cells" / f"{cell.key}.json")
        return saved if saved and (self.path / saved["predictions"]).is_file() else None

    def save(self, finished: Finished) -> None:
        """Write the predictions, and then the record that makes the cell count as finished."""
        cell, metrics, details, predictions = finished
        variant = slug(f"layers-{cell.layers}-{cell.pooling}")
        name = f"predictions/{slug(cell.task)}/{variant}-{cell.key}.csv"
        write_csv(self.path / name, PREDICTION_COLUMNS[: len(predictions[0])], predictions)
        defined = {key: None if math.isnan(value) else value for key, value in metrics.items()}
        record = {**vars(cell), **details, "metrics": defined, "predictions": name}
        write_json(self.path / "cells" / f"{cell.key}.json", record)

    def write_summary(self, cells: Sequence[Cell], info: Mapping[str, object]) -> None:
        """Write run.json, and results.csv with those of `cells` that are finished."""
        results = [(cell, saved) for cell in cells if (saved := self.result(cell))]
        progress = {"cells": len(cells), "finished_cells": len(results)}
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        write_json(self.path / "run.json", {**header, **progress, **info})
        rows = (
            {**saved, **vars(cell), "metric": metric, "value": value}
            for cell, saved in results
            for metric, value in saved["metrics"].items()
        )
        write_csv(self.path / "results.csv", COLUMNS, (map(row.get, COLUMNS) for row in rows))
