"""Reading a run folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.results.csvfile import read_csv
from layerprobe.results.run import COLUMNS, RunFolder, read_info
from layerprobe.results.summary import summary

_NUMERIC = ("value", "ci_low", "ci_high", "limit", "seed", "penalty")
_VARIANT = ["encoder", "layers", "pooling"]


class Run:
    """A sweep's scores. `table` is results.csv and `info` is run.json. Print it for a summary."""

    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        info = read_info(self.path)
        if info is None:
            raise LayerprobeError(f"There is no run at {self.path}. `layerprobe sweep` makes one.")
        self.info, self.folder = info, RunFolder(self.path)
        rows: Iterable[Any]
        if info["finished_cells"] == info["cells"] and (self.path / "results.csv").is_file():
            rows = read_csv(self.path / "results.csv")
        else:  # it is still running, or was killed, so more may be finished than is listed
            cells = [cell for cell in self.folder.planned() if cell.task in info["tasks"]]
            finished = self.folder.finished(cells)
            rows, info["finished_cells"] = self.folder.rows(finished), len(finished)
        self.table = pd.DataFrame(rows, columns=list(COLUMNS))
        for column in _NUMERIC:
            self.table[column] = pd.to_numeric(self.table[column])
        self.table["comparable"] = self.table["comparable"].astype(str) == "True"

    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """A metric, by default each task's main one: variants down, and tasks across."""
        main = self._main_metrics
        rows = self.table[self.table["metric"] == (metric or self.table["task"].map(main))]
        if rows.empty:
            known = ", ".join(self.table["metric"].unique()) or "none yet"
            raise LayerprobeError(f"{self.path} has no '{metric}' scores. Its metrics: {known}.")
        order = pd.MultiIndex.from_frame(rows[_VARIANT].drop_duplicates())
        grid = rows.pivot(index=_VARIANT, columns="task", values="value")
        return grid.reindex(index=order, columns=rows["task"].unique())

    def predictions(self, **cell: str | int) -> pd.DataFrame:
        """One cell's dev and test predictions, for example `task="Tense", layers=6`.

        `row` counts the examples of the task's file from 0. `metric=` picks a control's.
        """
        rows = self.table
        if "metric" not in cell:
            rows = rows[rows["metric"] == rows["task"].map(self._main_metrics)]
        for column, value in cell.items():
            rows = rows[rows[column] == str(value)] if column in COLUMNS else rows[:0]
        files = rows["predictions"].unique()
        if len(files) != 1:
            raise LayerprobeError(
                f"{len(files)} cells match {cell}. Pick one by its encoder, layers, pooling and "
                "task, as results.csv spells them."
            )
        return self.read_predictions(files[0], rows["task"].iloc[0])

    def read_predictions(self, name: str, task: str) -> pd.DataFrame:
        """The file that results.csv calls `name`, with numbers as numbers."""
        if not (self.path / name).is_file():
            raise LayerprobeError(f"{self.path / name} is missing. Run the sweep again to mend it.")
        table = pd.DataFrame(read_csv(self.path / name))
        numbers = ["correct", "spearman", "bits"]
        numbers += [] if self.info["tasks"][task]["classes"] else ["label", "prediction"]
        for column in table.columns.intersection(numbers):
            table[column] = table[column].replace("", "nan").astype(float)
        whole = table.columns.intersection(["row", "sentence", "group", "fold"])
        return table.astype(dict.fromkeys(whole, int))

    def texts(self, task: str) -> dict[int, str]:
        """The scored texts by `row`, or for words by `sentence`. A pair's sides are two lines."""
        path = self.folder.texts_path(self.info["tasks"][task]["hash"])
        return {int(row["row"]): row["text"] for row in read_csv(path)} if path.is_file() else {}

    @property
    def _main_metrics(self) -> dict[str, str]:
        return {task: about["metric"] for task, about in self.info["tasks"].items()}

    def __str__(self) -> str:
        return (
            summary(self.scores(), self.table, self.info)
            if len(self.table)
            else "No cell is finished."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"
