"""A run, as users load it."""

from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.results.csvfile import read_csv
from layerprobe.results.run import COLUMNS, read_info

_NUMERIC = ("value", "ci_low", "ci_high", "limit", "seed", "penalty")
_VARIANT = ["encoder", "layers", "pooling"]
_MEANINGS = {
    "synthetic": "generated sentences, not a benchmark",
    "unofficial": "not SentEval's own file, so not comparable with published scores",
}


class Results:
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

    def scores(self, metric: str = "acc") -> pd.DataFrame:
        """One metric, with encoder, layers and pooling down, and tasks across."""
        rows = self.table[self.table["metric"] == metric]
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
        return pd.DataFrame(read_csv(self.path / files[0])).astype({"row": int})

    def __str__(self) -> str:
        progress = f"{self.info['finished_cells']} of {self.info['cells']} cells are finished."
        if self.table.empty:
            return progress
        scores, marks = self.scores(), task_marks(self.table)
        scores.columns = pd.MultiIndex.from_tuples([(task, marks[task]) for task in scores.columns])
        blocks = [
            f"{encoder}: {caption(self.table)}\n"
            + grid.droplevel(0)
            .reset_index()
            .to_string(index=False, float_format="%.2f", na_rep="-")
            for encoder, grid in scores.groupby(level=0, sort=False)
        ]
        notes = footnotes(self.table)
        if self.info["finished_cells"] < self.info["cells"]:
            notes.append(progress)
        return "\n\n".join([*blocks, "\n".join(notes)]).rstrip()

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"


def caption(table: pd.DataFrame) -> str:
    """What the numbers are."""
    return f"test accuracy (%), protocol {table['protocol'].iloc[0]}"


def task_marks(table: pd.DataFrame) -> dict[str, str]:
    """What has to be said beside each task's name, such as '(synthetic)'."""
    marks = {}
    for task, data, limit in table[["task", "data", "limit"]].drop_duplicates().to_numpy():
        words = [data] * (data != "official") + ["subsample"] * bool(pd.notna(limit))
        marks[task] = f"({', '.join(words)})" if words else ""
    return marks


def footnotes(table: pd.DataFrame) -> list[str]:
    """What the marks in this table mean."""
    notes = [f"{mark}: {text}." for mark, text in _MEANINGS.items() if mark in set(table["data"])]
    if table["limit"].notna().any():
        notes.append(f"subsample: --limit {table['limit'].max():.0f}.")
    return notes
