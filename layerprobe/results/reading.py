"""Reads a run folder's scores and predictions, and rebuilds results.csv if it is damaged."""

import re
from contextlib import suppress
from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, read_json
from layerprobe.core.messages import logger
from layerprobe.metrics.predictions import LABEL_SCORE_PREFIX, MARGIN_PREFIX, SCORE_PREFIX
from layerprobe.results.cell import Cell
from layerprobe.results.csvfile import parse_csv, read_csv
from layerprobe.results.folder import (
    COLUMNS,
    FIRST_COLUMNS,
    RunFolder,
    RunSummary,
    read_info,
    table_checksum,
)
from layerprobe.results.rows import control_and_fold

_NUMERIC = ("value", "ci_low", "ci_high", "limit", "seed", "penalty", "fold")
_LAST_ROW_END = re.compile(rb"\.csv(,[^,\r\n]*,[0-9]*)?\r\n\Z")  # predictions, control, fold
_VARIANT = ["encoder", "layers", "pooling"]


class Run:
    """The scores that one command left in a run folder.

    `table` is results.csv and `info` is run.json. A sweep passes its own `summary`, since another
    sweep may have written to the folder in the meantime.
    """

    def __init__(self, path: str | Path, summary: RunSummary | None = None) -> None:
        self.path = local_path(path)
        self.folder = RunFolder(self.path)
        self.info, table = summary or _read_summary(self.folder)
        rows = parse_csv(table)
        if rows and "control" not in rows[0]:
            _add_control_and_fold(rows, self.main_metrics)
        self.table = pd.DataFrame(rows, columns=list(COLUMNS))
        for column in _NUMERIC:
            self.table[column] = pd.to_numeric(self.table[column])
        self.table["comparable"] = self.table["comparable"].astype(str) == "True"

    def is_latest(self) -> bool:
        """Return whether the folder's run.json is still the one that this command wrote."""
        return read_json(self.path / "run.json") == self.info

    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """Return a (variants, tasks) table of one metric, by default each task's main one."""
        main = self.main_metrics
        rows = self.table[self.table["metric"] == (metric or self.table["task"].map(main))]
        if rows.empty:
            known = ", ".join(self.table["metric"].unique()) or "none yet"
            raise LayerprobeError(f"{self.path} has no '{metric}' scores. Its metrics: {known}.")
        order = pd.MultiIndex.from_frame(rows[_VARIANT].drop_duplicates())
        scores = rows.pivot(index=_VARIANT, columns="task", values="value")
        return scores.reindex(index=order, columns=rows["task"].unique())

    def read_predictions(self, name: str, task: str) -> pd.DataFrame:
        """Read the predictions file that results.csv calls `name`, and parse its numbers."""
        if not self.folder.has_intact_predictions(name):
            raise LayerprobeError(
                f"{self.path / name} is missing or damaged. Run the sweep again to mend it."
            )
        table = pd.DataFrame(read_csv(self.path / name))
        numbers = ["correct", "spearman", "bits", "probability", "standardised", "baseline_margin"]
        numbers.append("value")  # of an example of an mteb task
        prefixes = SCORE_PREFIX, LABEL_SCORE_PREFIX, MARGIN_PREFIX
        numbers += [name for name in table.columns if name.startswith(prefixes)]
        if not self.info["tasks"][task]["classes"]:
            numbers += ["label", "prediction"]
        for column in table.columns.intersection(numbers):
            table[column] = table[column].replace("", "nan").astype(float)
        integers = table.columns.intersection(["row", "sentence", "group", "fold"])
        return table.astype(dict.fromkeys(integers, int))

    def texts(self, task: str) -> dict[int, str]:
        """Return a task's scored texts by `row`, or by `sentence` if its examples are words.

        The two sides of a pair are two lines of one text.
        """
        path = self.folder.texts_path(self.info["tasks"][task]["hash"])
        return {int(row["row"]): row["text"] for row in read_csv(path)} if path.is_file() else {}

    @property
    def main_metrics(self) -> dict[str, str]:
        """The name of each task's main metric."""
        return {task: about["metric"] for task, about in self.info["tasks"].items()}


def _add_control_and_fold(rows: list[dict[str, str]], main_metrics: dict[str, str]) -> None:
    """Fill in the two columns that the first release's results.csv lacks."""
    for task, main in main_metrics.items():
        of_task = [row for row in rows if row["task"] == task]
        fields = control_and_fold(main, {row["metric"] for row in of_task})
        for row in of_task:
            found = fields.get(row["metric"], {})
            row |= {name: str(found.get(name, "")) for name in ("control", "fold")}


def _read_summary(folder: RunFolder) -> RunSummary:
    """Read run.json and results.csv. If that table is not intact, rebuild it from the cells."""
    info, path = read_info(folder.path), folder.path / "results.csv"
    if info is None:
        raise LayerprobeError(f"There is no run at {folder.path}. `layerprobe sweep` makes one.")
    table = path.read_bytes() if path.is_file() else b""
    is_finished = info["finished_cells"] == info["cells"]
    if is_finished and info.get("results_checksum") == table_checksum(table):
        return RunSummary(info, table)
    cells = [cell for cell in folder.planned() if cell.task in info["tasks"]]
    if not is_finished:  # it is running, or was killed, so more may be finished than is listed
        finished = folder.finished(cells)
        return RunSummary({**info, "finished_cells": len(finished)}, folder.table(finished))
    records = folder.records(cells)
    if len(records) == info["cells"]:
        rebuilt = folder.table(records)
        if table and table not in (rebuilt, folder.table(records, FIRST_COLUMNS)):
            logger.warning(
                f"{path} differs from the run's saved cells, so the scores come from those."
            )
        return RunSummary(info, rebuilt)
    if "results_checksum" not in info and _lists_every_cell(table, cells):
        return RunSummary(info, table)
    raise LayerprobeError(
        f"{path} is missing, cut short or saved again by another program, and the cells that it "
        "was made from are not all there. Run the sweep again to mend it."
    )


def _lists_every_cell(table: bytes, cells: list[Cell]) -> bool:
    """Return whether a results.csv without a checksum looks complete, given the planned cells."""
    has_header = table.startswith(",".join(FIRST_COLUMNS).encode())
    if not has_header or not _LAST_ROW_END.search(table):
        return False
    with suppress(UnicodeError, AttributeError):  # the second is for a row with extra cells
        listed = {(r["encoder"], r["layers"], r["pooling"], r["task"]) for r in parse_csv(table)}
        return listed >= {(c.encoder, c.layers, c.pooling, c.task) for c in cells if not c.role}
    return False
