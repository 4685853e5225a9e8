"""Reading a run folder."""

from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.results.csvfile import read_csv
from layerprobe.results.run import COLUMNS, read_info
from layerprobe.results.summary import summary

_NUMERIC = ("value", "ci_low", "ci_high", "limit", "seed", "penalty")
_VARIANT = ["encoder", "layers", "pooling"]


class Run:
    """A sweep's scores. `table` is results.csv and `info` is run.json. Print it for a summary."""

    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        info = read_info(self.path)
        if info is None or not (self.path / "results.csv").is_file():
            raise LayerprobeError(f"There is no run at {self.path}. `layerprobe sweep` makes one.")
        self.info = info
        self.table = pd.DataFrame(read_csv(self.path / "results.csv"), columns=list(COLUMNS))
        for column in _NUMERIC:
            self.table[column] = pd.to_numeric(self.table[column])
        self.table["comparable"] = self.table["comparable"] == "True"

    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """A metric, by default each task's main one: variants down, and tasks across."""
        main = {task: about["metric"] for task, about in self.info["tasks"].items()}
        rows = self.table[self.table["metric"] == (metric or self.table["task"].map(main))]
        if rows.empty:
            known = ", ".join(self.table["metric"].unique()) or "none yet"
            raise LayerprobeError(f"{self.path} has no '{metric}' scores. Its metrics: {known}.")
        order = pd.MultiIndex.from_frame(rows[_VARIANT].drop_duplicates())
        grid = rows.pivot(index=_VARIANT, columns="task", values="value")
        return grid.reindex(index=order, columns=rows["task"].unique())

    def predictions(self, **cell: str | int) -> pd.DataFrame:
        """One cell's dev and test predictions, for example `task="Tense", layers=6`.

        `row` counts the examples of the task's file from 0.
        """
        rows = self.table
        for column, value in cell.items():
            rows = rows[rows[column] == str(value)] if column in COLUMNS else rows[:0]
        files = rows["predictions"].unique()
        if len(files) != 1:
            raise LayerprobeError(
                f"{len(files)} cells match {cell}. Pick one by its encoder, layers, pooling and "
                "task, as results.csv spells them."
            )
        is_class = self.info["tasks"][rows["task"].iloc[0]]["metric"] == "acc"
        table = pd.DataFrame(read_csv(self.path / files[0]))
        types = dict.fromkeys(table.columns.intersection(["row", "sentence"]), int)
        return table.astype(
            types | dict.fromkeys(["label", "prediction"], str if is_class else float)
        )

    def __str__(self) -> str:
        return (
            summary(self.scores(), self.table, self.info)
            if len(self.table)
            else "No cell is finished."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"
