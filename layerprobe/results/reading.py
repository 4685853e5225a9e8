"""Reading a run folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.results.csvfile import read_csv
from layerprobe.results.header import read_info
from layerprobe.results.run import COLUMNS, RunFolder

_NUMERIC = ("value", "ci_low", "ci_high", "limit", "seed", "penalty")
_VARIANT = ["encoder", "layers", "pooling"]


class Run:
    """`table` is results.csv and `info` is run.json."""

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
        main = self.main_metrics
        rows = self.table[self.table["metric"] == (metric or self.table["task"].map(main))]
        if rows.empty:
            known = ", ".join(self.table["metric"].unique()) or "none yet"
            raise LayerprobeError(f"{self.path} has no '{metric}' scores. Its metrics: {known}.")
        order = pd.MultiIndex.from_frame(rows[_VARIANT].drop_duplicates())
        grid = rows.pivot(index=_VARIANT, columns="task", values="value")
        return grid.reindex(index=order, columns=rows["task"].unique())

    def read_predictions(self, name: str, task: str) -> pd.DataFrame:
        """The file that results.csv calls `name`, with numbers as numbers."""
        if not self.folder.is_whole(name):
            raise LayerprobeError(
                f"{self.path / name} is missing or damaged. Run the sweep again to mend it."
            )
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
    def main_metrics(self) -> dict[str, str]:
        return {task: about["metric"] for task, about in self.info["tasks"].items()}
