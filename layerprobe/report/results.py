"""The public `Results` class, through which users read a run's scores and findings."""

from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError, check_choice, unknown_choice
from layerprobe.core.value_types import NAME, PATH, TEXT
from layerprobe.keywords import public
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
    """A sweep's scores, from `sweep` or `load_results`. Print it for a summary.

    Attributes:
        table: results.csv as a DataFrame, with a row for each metric of each cell.
        info: run.json as a dict: options, hashes, versions and hardware.
        warnings: What a reader of the scores must know, such as a leak or an under-trained probe.
        path: The run's folder.
    """

    @public(path=PATH)
    def __init__(self, path: str | Path) -> None:
        self._read(Run(path))

    def _read(self, run: Run) -> None:
        self._run = run
        self.path = run.path
        self.table = run.table
        self.info = run.info
        self.warnings = list(dict.fromkeys(warning.text for warning in saved_warnings(run.info)))

    @cached_property
    def _study(self) -> ComparableRuns:
        return ComparableRuns([self._run])

    @public(metric=TEXT)
    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """Return one metric's scores as a table.

        Args:
            metric: A name in the `metric` column of `table`. By default, each task's main metric.

        Returns:
            A DataFrame with a row for each variant and a column for each task.

        Example:
            >>> results.scores("devacc")
        """
        return self._run.scores(metric)

    @public(task=NAME, encoder=NAME, layers=NAME, pooling=TEXT, metric=TEXT)
    def predictions(
        self,
        *,
        task: str | None = None,
        encoder: str | None = None,
        layers: str | int | None = None,
        pooling: str | None = None,
        metric: str | None = None,
        **cell: str | int,
    ) -> pd.DataFrame:
        """Return one cell's predictions on its dev and test examples.

        Give as many of the arguments as it takes to pick one cell. Names may be spelt as they
        were for `sweep`.

        Args:
            task: The cell's task.
            encoder: Its encoder.
            layers: Its layer, or combination of layers.
            pooling: Its pooling.
            metric: A control's metric, to get that control's predictions.
            **cell: Values of any other columns of `table`.

        Returns:
            A DataFrame with a row for each example. Its `row` counts the examples of the task's
            file from 0.

        Example:
            >>> results.predictions(task="Tense", layers=6)
        """
        named = {
            "task": task,
            "encoder": encoder,
            "layers": layers,
            "pooling": pooling,
            "metric": metric,
        }
        cell = {column: value for column, value in named.items() if value is not None} | cell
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
        """Return the variant that dev data chooses for each encoder and task.

        Returns:
            A DataFrame with the variant's `layers` and `pooling`, its `dev` and `test` scores, and
            the test score's 95% interval. `stands_out` is false if it is not significantly better
            than any other variant, is no better than chance, or may be under-trained. `tied` lists
            the (layers, pooling) that are not significantly different from it. Without dev data,
            nothing is chosen.

        Example:
            >>> results.best()[["task", "layers", "test"]]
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

    @public(task=NAME)
    def compare(self, task: str) -> pd.DataFrame:
        """Compare every pair of a task's variants on its test examples.

        Args:
            task: The task's name.

        Returns:
            A DataFrame with a row for each pair, whose `gap` is the score of a minus that of b. The
            95% intervals and `p` are corrected for the number of pairs.

        Example:
            >>> results.compare("Tense").query("p < 0.05")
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
    """Return the results of a run that is already in memory."""
    results = Results.__new__(Results)
    results._read(run)
    return results
