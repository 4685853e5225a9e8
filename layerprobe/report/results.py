"""A run, as users load it."""

from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError, check_choice, unknown_choice
from layerprobe.report.comparable_runs import GAP_COLUMNS, ComparableRuns
from layerprobe.report.findings import as_paragraphs
from layerprobe.report.lookup import labels_for
from layerprobe.report.page import notebook_html
from layerprobe.results.reading import Run
from layerprobe.results.summary import summary
from layerprobe.results.warnings import saved_warnings

_BEST_COLUMNS = (
    *("encoder", "task", "metric", "layers", "pooling", "dev", "test", "ci_low", "ci_high"),
    *("held_out", "stands_out", "tied", "warnings"),
)


class Results:
    """A sweep's scores. Print it for a summary.

    `table` is results.csv, `info` is run.json, and `warnings` lists what a reader of the scores
    must know, such as a leak or an under-trained probe.
    """

    def __init__(self, path: str | Path) -> None:
        self._hold(Run(path))

    def _hold(self, run: Run) -> None:
        self._run, self.path, self.table, self.info = run, run.path, run.table, run.info
        self.warnings = list(dict.fromkeys(each.text for each in saved_warnings(run.info)))

    @cached_property
    def _study(self) -> ComparableRuns:
        return ComparableRuns([self._run])

    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """A metric, by default each task's main one: variants down, and tasks across."""
        return self._run.scores(metric)

    def predictions(self, **cell: str | int) -> pd.DataFrame:
        """One cell's dev and test predictions, for example `task="Tense", layers=6`.

        Names may be spelt as for `sweep`. `row` counts the examples of the task's file from 0.
        `metric=` picks a control's.
        """
        rows = self.table
        if "metric" not in cell and "control" not in cell:
            rows = rows[rows["metric"] == rows["task"].map(self._run.main_metrics)]
        for column, value in cell.items():
            check_choice("keyword", column, self.table.columns)
            rows = rows[rows[column].astype(str).isin(labels_for(self._run, column, value))]
        files = rows["predictions"].unique()
        if len(files) != 1:
            raise LayerprobeError(
                f"{len(files)} cells match {cell}. Pick one by its encoder, layers, pooling and "
                "task, as results.csv spells them."
            )
        return self._run.read_predictions(files[0], rows["task"].iloc[0])

    def best(self) -> pd.DataFrame:
        """For each encoder and task, the variant chosen on dev, and its test score and interval.

        Unless `stands_out`, it is not clearly better than any other, is no better than chance, or
        may be under-trained. `tied` lists the (layers, pooling) that cannot be told from it.
        Without dev data, nothing is chosen.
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
                    zip(_BEST_COLUMNS[3:-1], (*values, choice.stands_out, tied), strict=True)
                )
            warnings = [
                warning.text
                for warning in self._study.warnings
                if warning.task in ("", task) and warning.encoder in ("", encoder)
            ]
            rows.append(row | found | {"warnings": warnings})
        return pd.DataFrame(rows, columns=list(_BEST_COLUMNS)).astype({"held_out": float})

    def compare(self, task: str) -> pd.DataFrame:
        """Every pair of a task's variants on test: `gap` is a minus b.

        The 95% intervals and `p` are corrected for the number of pairs.
        """
        labels = labels_for(self._run, "task", task)
        if len(labels) != 1:
            raise unknown_choice("task", task, self._study.tasks)
        return pd.DataFrame(self._study.paired_gaps(labels[0]), columns=list(GAP_COLUMNS))

    def __str__(self) -> str:
        if self.table.empty:
            return "No cell is finished."
        try:
            lines = as_paragraphs(self._study)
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


def results_of(run: Run) -> Results:
    """The results of a run that is already in memory."""
    results = Results.__new__(Results)
    results._hold(run)
    return results
