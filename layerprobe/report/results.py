"""Defines the public `Results` class, through which users read a run's scores and findings.

The modules that draw are imported on use, since Matplotlib is slow to import.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from html import escape
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from layerprobe.analysis.classes import confusions, per_class_scores
from layerprobe.analysis.heads import scores_with_best_heads
from layerprobe.core.errors import LayerprobeError, check_choice, unknown_choice
from layerprobe.core.lists import CommaList
from layerprobe.core.value_types import NAME, NAMES, PATH, TEXT, ValueType, is_collection, is_path
from layerprobe.keywords import public
from layerprobe.recommend.recommendation import Recommendation
from layerprobe.report.comparable_runs import GAP_COLUMNS, ComparableRuns
from layerprobe.report.figure_width import WIDTH
from layerprobe.report.files import report_runs
from layerprobe.report.findings import as_paragraphs
from layerprobe.report.phrases import metric_name
from layerprobe.report.side_by_side import side_by_side_tables
from layerprobe.report.tables import paper_tables, tables
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.lookup import labels_for, shown_names
from layerprobe.results.names import DisplayNames, class_names
from layerprobe.results.protocols import protocol_phrase, task_protocols
from layerprobe.results.reading import Run
from layerprobe.results.warnings import saved_warnings
from layerprobe.trained.cells import probe_of_run
from layerprobe.trained.probe import TrainedProbe

if TYPE_CHECKING:
    import torch
    from matplotlib.figure import Figure

_TASKS_PER_TABLE = 6
_BEST_COLUMNS = (
    *("encoder", "task", "metric", "layers", "pooling", "dev", "test", "ci_low", "ci_high"),
    *("held_out", "stands_out", "tied", "warnings"),
)
_POINTS = ValueType(
    "a number of points, such as 1",
    lambda value: isinstance(value, Real) and not isinstance(value, bool),
    float,
)


def _is_run(value: object) -> bool:
    return isinstance(value, Results) or is_path(value)


_RUNS = ValueType(
    "a run's results or folder, or a list of those",
    lambda value: _is_run(value) or (is_collection(value) and all(map(_is_run, value))),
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
        were for `sweep`, as in `table`, or as the report shows them.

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
        return self._task_and_predictions(named | cell)[1]

    def _task_and_predictions(self, named: Mapping[str, object]) -> tuple[str, pd.DataFrame]:
        """Return the task and the predictions of the cell that has these values in `table`."""
        cell = {column: value for column, value in named.items() if value is not None}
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
                "task, as results.csv or the report spells them."
            )
        task = rows["task"].iloc[0]
        table = self._run.read_predictions(files[0], task)
        if table.empty:
            raise LayerprobeError(f"mteb gives no per-example results for this score of {task}.")
        return task, table

    @public(task=NAME, encoder=NAME, layers=NAME, pooling=NAME)
    def per_class(
        self,
        *,
        task: str | None = None,
        encoder: str | None = None,
        layers: str | int | None = None,
        pooling: str | None = None,
    ) -> pd.DataFrame:
        """Return one cell's test scores for each class.

        The arguments pick the cell, as for `predictions`.

        Returns:
            A DataFrame of `label`, `examples`, and `precision`, `recall` and `f1`, x100. A
            multi-label task also has each label's `average_precision`. If the labels are codes
            whose meaning is known, a last column, `label_name`, has it.

        Example:
            >>> results.per_class(task="TREC", layers=6)
        """
        named = {"task": task, "encoder": encoder, "layers": layers, "pooling": pooling}
        task, predictions = self._task_and_predictions(named)
        return self._with_class_names(per_class_scores(predictions), task, ["label"])

    @public(task=NAME, encoder=NAME, layers=NAME, pooling=NAME)
    def confusions(
        self,
        *,
        task: str | None = None,
        encoder: str | None = None,
        layers: str | int | None = None,
        pooling: str | None = None,
    ) -> pd.DataFrame:
        """Return one cell's mistakes on the test examples, the commonest first.

        The arguments pick the cell, as for `predictions`.

        Returns:
            A DataFrame of `label`, `prediction`, `examples`, and their `share` of the label, x100.
            For codes whose meaning is known, `label_name` and `prediction_name` follow.

        Example:
            >>> results.confusions(task="TREC", layers=6)
        """
        named = {"task": task, "encoder": encoder, "layers": layers, "pooling": pooling}
        task, predictions = self._task_and_predictions(named)
        return self._with_class_names(confusions(predictions), task, ["label", "prediction"])

    def _with_class_names(self, table: pd.DataFrame, task: str, columns: list[str]) -> pd.DataFrame:
        """Add a column of names for each of these columns of labels, if the task has names."""
        if names := class_names(task, self.info["tasks"][task]):
            for column in columns:
                table[f"{column}_name"] = [names.get(label, label) for label in table[column]]
        return table

    @public(task=NAME, encoder=NAME, layers=NAME, pooling=NAME)
    def probe(
        self,
        task: str | None = None,
        *,
        encoder: str | None = None,
        layers: str | int | None = None,
        pooling: str | None = None,
    ) -> TrainedProbe:
        """Return the probe that was scored, or for a cross-validated task one refitted on all rows.

        Of the variants that match the arguments, that with the highest dev score is taken. Neither
        the data nor the store is needed.

        Args:
            task: The probe's task. It can be left out if the run has probes for only one.
            encoder: Its encoder.
            layers: Its layer, or combination of layers.
            pooling: Its pooling.

        Returns:
            The probe, which predicts on new text and can be saved. Print it to see what it is.

        Example:
            >>> results.probe().predict(["A fine film.", "Far too long."])
        """
        self._require_scores()
        named = {"task": task, "encoder": encoder, "layers": layers, "pooling": pooling}
        cells = self._analysis.cells
        for column, name in named.items():
            if name is not None:
                labels = labels_for(self._run, column, name)
                known = dict.fromkeys(getattr(cell, column) for cell in cells)
                cells = [cell for cell in cells if getattr(cell, column) in labels]
                if not cells:
                    choices = shown_names(self._run, column, known)
                    raise unknown_choice(column, str(name), choices, f"These are in {self.path}.")
        return probe_of_run(self._run, cells)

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
        gaps = self._analysis.paired_gaps(self._label("task", task))
        return pd.DataFrame(gaps, columns=list(GAP_COLUMNS))

    @public(task=NAME, encoder=NAME, width=WIDTH)
    def plot(
        self,
        *,
        task: str | None = None,
        encoder: str | None = None,
        width: str | float | None = None,
    ) -> "Figure":
        """Draw test scores against layers, with their 95% intervals and a chart for each task.

        One encoder gets a curve for each pooling and control. Several get a curve each, of their
        numbered layers at their first pooling.

        Args:
            task: The one task to draw. By default, all.
            encoder: The one encoder to draw. By default, all.
            width: "column" or "page" of a two-column paper, inches, or a length such as "8cm". By
                default it suits a screen. The caption stays in the figure, with any marks of
                unofficial or subsampled data; `report(export=...)` writes it beside the figure.

        Returns:
            A Matplotlib figure, which a notebook shows. pyplot does not know of it, so it needs no
            closing, and no setting of Matplotlib's is changed.

        Example:
            >>> results.plot(task="Tense").savefig("tense.pdf")
        """
        from layerprobe.report.plot import plot_curves

        self._require_scores()
        return plot_curves(
            self._analysis,
            None if task is None else self._label("task", task),
            None if encoder is None else self._label("encoder", encoder),
            self._analysis.caption_notes("report.html"),
            width,
        )

    @public(table=TEXT)
    def to_latex(self, table: str = "scores") -> str:
        """Return one of the report's tables as LaTeX, which needs booktabs, graphicx and T1 fonts.

        Args:
            table: "scores" for every variant's test score, or "best" for those that dev chooses.
                If the run has them, also "encoders", "controls", "seeds", "thresholds" for two
                classes, "multilabel" for several labels, "probes" for selectivity and
                description length, or "layers" for the encoders side by side, layer by layer.

        Returns:
            One `table` environment, or several if one would not fit a page.

        Example:
            >>> Path("best.tex").write_text(results.to_latex("best"), encoding="utf-8")
        """
        from layerprobe.report.latex import latex_table

        self._require_scores()
        by_name = {name: [made] for name, made in tables(self._analysis).items()}
        by_name["scores"] = list(paper_tables(self._analysis))
        if side_by_side := list(side_by_side_tables(self._analysis)):
            by_name["layers"] = side_by_side
        if table not in by_name:
            raise unknown_choice("table", table, by_name, "These are the tables of this run.")
        notes = self._analysis.caption_notes("report.html")
        return "".join(latex_table(made, notes) for made in by_name[table])

    @public(out=PATH, export=PATH, compare_with=_RUNS, width=WIDTH)
    def report(
        self,
        out: str | Path,
        *,
        export: str | Path | None = None,
        compare_with: "Results | str | Path | Iterable[Results | str | Path]" = (),
        width: str | float | None = None,
    ) -> str:
        """Write the report as one HTML page, for this run alone or beside others.

        Args:
            out: The page's file name, which ends in .html.
            export: A folder that also gets LaTeX and Markdown tables, PDF and SVG figures, and all
                paired gaps.
            compare_with: Other runs to show, as results or folders. Those that cannot be compared
                are shown apart, with a warning that says why.
            width: The width of exported figures: "column" of a two-column paper, which is the
                default, "page", inches, or a length such as "8cm".

        Returns:
            The findings as text.

        Example:
            >>> print(results.report("both.html", export="paper", compare_with="runs/elmo"))
        """
        if isinstance(compare_with, Results | str | PathLike):
            compare_with = [compare_with]
        others = [other._run if isinstance(other, Results) else other for other in compare_with]
        return report_runs([self._run, *others], out, export, width)

    @public(tolerance=_POINTS, tasks=NAMES, cost=TEXT)
    def recommend(
        self,
        *,
        tolerance: float = 1.0,
        tasks: CommaList | None = None,
        device: "str | torch.device" = "auto",
        cost: str = "time",
    ) -> Recommendation:
        """Find the cheapest variant that is as good as the best on dev, and a cheaper runner-up.

        The run's encoders are opened again and timed, which takes some seconds each.

        Args:
            tolerance: The loss on dev, in points, that still counts as being as good.
            tasks: Those of the run's tasks that count. By default, all.
            device: Where to time the encoders: "auto", "cpu" or "cuda".
            cost: What to save first: "time" per text, or "bytes" per vector. The other breaks
                ties.

        Returns:
            The recommendation, which can be printed. Its `choice` and `runner_up` are each None, or
            have `encoder`, `layers`, `pooling` and `export_arguments`. Its `table` has every
            variant's time, bytes, scores, gap to the best and verdict.

        Example:
            >>> choice = results.recommend(tolerance=2).choice
            >>> layerprobe.export(**choice.export_arguments, out="shipped")
        """
        # This imports transformers, which is slow, and which reading scores does not need.
        from layerprobe.recommend.recommending import recommend_variant

        return recommend_variant(self._run, tolerance, tasks, str(device), cost)

    def _label(self, column: str, name: str) -> str:
        """Return the one label in a column of `table` that a name stands for, or raise."""
        labels = labels_for(self._run, column, name)
        if len(labels) != 1:
            choices = shown_names(self._run, column, self.table[column].unique())
            raise unknown_choice(column, str(name), choices)
        return labels[0]

    def _require_scores(self) -> None:
        if self.table.empty:
            raise LayerprobeError(f"No cell of {self.path} is finished. Run the sweep again.")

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
        from layerprobe.report.page import notebook_html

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
    from layerprobe.report.layers_png import draw_layers_png
    from layerprobe.report.page import write_page

    if not results.table.empty:
        draw_layers_png(results._analysis, results.path / "layers.png")
    write_page([results._analysis], [], results.path / "report.html")


def _format_scores(run: Run) -> str:
    """Return each encoder's main scores as text, a few tasks at a time to keep the lines short."""
    scores, heads_note = scores_with_best_heads(run)
    marks, names = task_marks(run.table), DisplayNames([run.info])
    has_targets = any("transfer" in about for about in run.info["tasks"].values())
    headers = []
    for task in scores.columns:
        lines = [names.tasks[task]]
        if transfer := run.info["tasks"][task].get("transfer"):
            # Its name takes two lines, or the table would be twice as wide.
            lines = [names.tasks[transfer["source"]], f"-> {names.tasks[transfer['target']]}"]
        elif has_targets:
            lines.append("")
        lines.append(metric_name(run.main_metrics[task]))
        if any(marks.values()):
            lines.append(marks[task])
        headers.append(tuple(lines))
    scores = scores.set_axis(pd.MultiIndex.from_tuples(headers), axis=1)
    blocks, protocol = [], protocol_phrase(run.info["tasks"], task_protocols(run.info))
    for encoder, of_encoder in scores.groupby(level=0, sort=False):
        blocks.append(f"{names.encoders[str(encoder)]}: test scores (x100), {protocol}")
        for start in range(0, len(headers), _TASKS_PER_TABLE):
            table = of_encoder.droplevel(0).iloc[:, start : start + _TASKS_PER_TABLE].reset_index()
            blocks.append(table.to_string(index=False, float_format="%.2f", na_rep="-"))
    return "\n\n".join([*blocks, "\n".join(heads_note + footnotes(run.table, run.info))]).rstrip()
