"""A run, as users load it."""

from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError, unknown
from layerprobe.report.findings import as_lines
from layerprobe.report.page import notebook_html
from layerprobe.report.study import GAP_COLUMNS, Study
from layerprobe.results.reading import Run
from layerprobe.results.summary import summary

_BEST_COLUMNS = (
    *("encoder", "task", "metric", "layers", "pooling", "dev", "test", "ci_low", "ci_high"),
    *("held_out", "stands_out", "tied"),
)


class Results:
    """A sweep's scores. `table` is results.csv and `info` is run.json. Print it for a summary."""

    def __init__(self, path: str | Path) -> None:
        self._run = Run(path)
        self.path, self.table, self.info = self._run.path, self._run.table, self._run.info

    @cached_property
    def _study(self) -> Study:
        return Study([self._run])

    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """A metric, by default each task's main one: variants down, and tasks across."""
        return self._run.scores(metric)

    def predictions(self, **cell: str | int) -> pd.DataFrame:
        """One cell's dev and test predictions, for example `task="Tense", layers=6`.

        `row` counts the examples of the task's file from 0. `metric=` picks a control's.
        """
        rows = self.table
        if "metric" not in cell:
            rows = rows[rows["metric"] == rows["task"].map(self._run.main_metrics)]
        for column, value in cell.items():
            rows = rows[rows[column] == str(value)] if column in rows else rows[:0]
        files = rows["predictions"].unique()
        if len(files) != 1:
            raise LayerprobeError(
                f"{len(files)} cells match {cell}. Pick one by its encoder, layers, pooling and "
                "task, as results.csv spells them."
            )
        return self._run.read_predictions(files[0], rows["task"].iloc[0])

    def best(self) -> pd.DataFrame:
        """For each encoder and task, the variant chosen on dev, and its test score and interval.

        Unless `stands_out`, it is not clearly better than any other. `tied` lists the
        (layers, pooling) that cannot be told from it. Without dev data, nothing is chosen.
        """
        rows = []
        for (task, encoder), cells in self._study.groups.items():
            choice = self._study.choices.get((task, encoder))
            row = {"encoder": encoder, "task": task, "metric": cells[0].metric}
            found: dict[str, object] = {"stands_out": False, "tied": []}
            if choice and choice.on_dev:
                best = choice.best
                tied = [(cell.layers, cell.pooling) for cell in choice.tied]
                values = best.layers, best.pooling, best.dev, *best.test, choice.held_out
                found = dict(
                    zip(_BEST_COLUMNS[3:], (*values, choice.stands_out, tied), strict=True)
                )
            rows.append(row | found)
        return pd.DataFrame(rows, columns=list(_BEST_COLUMNS)).astype({"held_out": float})

    def compare(self, task: str) -> pd.DataFrame:
        """Every pair of a task's variants on test: `gap` is a minus b.

        The 95% intervals and `p` are corrected for the number of pairs.
        """
        if task not in self._study.tasks:
            raise unknown("task", task, self._study.tasks)
        return pd.DataFrame(self._study.paired_gaps(task), columns=list(GAP_COLUMNS))

    def __str__(self) -> str:
        if self.table.empty:
            return "No cell is finished."
        try:
            lines = as_lines(self._study)
        except LayerprobeError as error:  # the scores are worth showing without the predictions
            lines = [f"No findings. {error}"]
        return "\n\n".join(
            [summary(self.scores(), self.table, self.info), "\n".join(lines)]
        ).rstrip()

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    def _repr_html_(self) -> str:
        try:
            return notebook_html(self._study)
        except LayerprobeError:
            return f"<pre>{escape(str(self))}</pre>"
