"""Defines the public `Results` class, through which users read a run's scores and findings."""

from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd

from layerprobe.core.errors import LayerprobeError, check_choice, unknown_choice
from layerprobe.core.value_types import NAME, PATH, TEXT
from layerprobe.keywords import public
from layerprobe.report.comparable_runs import GAP_COLUMNS, ComparableRuns
from layerprobe.report.findings import as_paragraphs
from layerprobe.report.layers_png import draw_layers_png
from layerprobe.report.lookup import labels_for
from layerprobe.report.page import notebook_html, write_page
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.reading import Run
from layerprobe.results.warnings import saved_warnings

_TASKS_PER_TABLE = 6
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
    def _analysis(self) -> ComparableRuns:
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
        for (task, encoder), cells in self._analysis.variants.items():
            choice = self._analysis.choices.get((task, encoder))
            row = {"encoder": encoder, "task": task, "metric": cells[0].metric}
            found: dict[str, object] = {"stands_out": False, "tied": []}
            if choice and choice.on_dev:
                best = choice.best
                found = {
                    "layers": best.layers,
                    "pooling": best.pooling,
                    "dev": best.dev,
                    "test": best.test.value,
                    "ci_low": best.test.low,
                    "ci_high": best.test.high,
                    "held_out": choice.held_out,
                    "stands_out": choice.stands_out,
                    "tied": [(cell.layers, cell.pooling) for cell in choice.tied],
                }
            warnings = [
                warning.text
                for warning in self._analysis.warnings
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
            raise unknown_choice("task", task, self._analysis.tasks)
        return pd.DataFrame(self._analysis.paired_gaps(labels[0]), columns=list(GAP_COLUMNS))

    def __str__(self) -> str:
        if self.table.empty:
            return "No cell is finished."
        try:
            lines = as_paragraphs(self._analysis)
        except LayerprobeError as error:  # the scores are worth showing without the predictions
            lines = [f"No findings. {error}"]
        return "\n\n".join([_format_scores(self._run), "\n".join(lines)]).rstrip()

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    def _repr_html_(self) -> str:
        try:
            return notebook_html(self._analysis)
        except LayerprobeError:
            return f"<pre>{escape(str(self))}</pre>"


def results_of(run: Run) -> Results:
    """Return the results of a run that is already in memory."""
    results = Results.__new__(Results)
    results._read(run)
    return results


def write_report(results: Results) -> None:
    """Write report.html and layers.png in the run's folder, as a sweep does at its end."""
    if not results.table.empty:
        draw_layers_png(results._run, results.path / "layers.png")
    write_page([results._analysis], [], results.path / "report.html")


def _format_scores(run: Run) -> str:
    """Return each encoder's main scores as text, a few tasks at a time to keep the lines short."""
    scores, marks = run.scores(), task_marks(run.table)
    headers: list[tuple[str, ...]] = [(task, run.main_metrics[task]) for task in scores.columns]
    if any(marks.values()):
        headers = [(task, metric, marks[task]) for task, metric in headers]
    scores = scores.set_axis(pd.MultiIndex.from_tuples(headers), axis=1)
    blocks = []
    for encoder, of_encoder in scores.groupby(level=0, sort=False):
        blocks.append(f"{encoder}: test scores (x100), protocol {run.info['protocol']['name']}")
        for start in range(0, len(headers), _TASKS_PER_TABLE):
            table = of_encoder.droplevel(0).iloc[:, start : start + _TASKS_PER_TABLE].reset_index()
            blocks.append(table.to_string(index=False, float_format="%.2f", na_rep="-"))
    return "\n\n".join([*blocks, "\n".join(footnotes(run.table, run.info))]).rstrip()
