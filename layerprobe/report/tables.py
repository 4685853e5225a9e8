"""Builds the report's tables, in a form that can be set as HTML, LaTeX or Markdown."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.choice import VariantChoice
from layerprobe.analysis.comparison import Gap
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.registry import METRICS, known_metric
from layerprobe.metrics.thresholds import THRESHOLD_METRICS
from layerprobe.report.comparable_runs import (
    ComparableRuns,
    EncoderComparison,
    has_clear_best,
    in_depth_order,
)
from layerprobe.report.phrases import DASH, control_name, metric_name

_TASKS_ACROSS = 4
_CHOSEN = "the variant chosen on validation data"
_STATUS_TEXTS = {
    "chosen": "chosen on validation data",
    "tied": "not significantly different",
    "worse": "significantly worse",
    "better": "significantly better on test",
}


class TableNumber(NamedTuple):
    """A number in a table, with its interval if it has one. A `strong` one is set in bold."""

    value: float
    low: float = math.nan
    high: float = math.nan
    digits: int = 1
    strong: bool = False

    @property
    def text(self) -> str:
        """The rounded value, or a dash if it is undefined."""
        return DASH if math.isnan(self.value) else f"{self.value:z.{self.digits}f}"

    @property
    def interval(self) -> str:
        """The interval as '[low, high]', or nothing."""
        ends = ", ".join(f"{end:z.{self.digits}f}" for end in (self.low, self.high))
        return "" if math.isnan(self.low) else f"[{ends}]"


TableValue = str | TableNumber


class ReportTable(NamedTuple):
    """One table of the report, with its title and a caption, `about`."""

    key: str
    """The name of its section in the page, and of its files."""
    title: str
    about: str
    header: Sequence[str]
    """The columns' headings, which may have line breaks."""
    rows: Sequence[Sequence[TableValue]]

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds any number."""
        columns = zip(*self.rows, strict=True)
        return [any(isinstance(entry, TableNumber) for entry in column) for column in columns]


def tables(runs: ComparableRuns) -> dict[str, ReportTable]:
    """Return the page's tables by key, leaving out those that would be empty."""
    made = (
        make(runs)
        for make in (
            _best_table,
            _encoders_table,
            _thresholds_table,
            _multilabel_table,
            _controls_table,
            _probes_table,
            _seeds_table,
            _scores_table,
        )
    )
    return {table.key: table for table in made if table.rows}


def paper_tables(runs: ComparableRuns) -> Iterator[ReportTable]:
    """Yield tables of test scores that fit a page: variants down, and a few tasks across."""
    count = 0
    for label, name in runs.encoder_names.items():
        of_encoder = [cell for cell in runs.brief_cells if cell.encoder == label]
        cells = {(cell.layers, cell.pooling, cell.task): cell for cell in of_encoder}
        layers = in_depth_order([cell.layers for cell in of_encoder])
        poolings = list(dict.fromkeys(cell.pooling for cell in of_encoder))
        tasks = list(dict.fromkeys(cell.task for cell in of_encoder))
        for start in range(0, len(tasks), _TASKS_ACROSS):
            shown, rows = tasks[start : start + _TASKS_ACROSS], []
            for pooling, layer in product(poolings, layers):
                found = [cells.get((layer, pooling, task)) for task in shown]
                if any(found):
                    scores = [_test(runs, cell) if cell else "" for cell in found]
                    rows.append([layer, pooling, *scores])
            header = [
                f"{runs.task_names[task]}\n"
                f"{metric_name(runs.tasks[task]['metric'])} {runs.marks[task]}".strip()
                for task in shown
            ]
            count += 1
            about = f"With 95% intervals. Bold is {_CHOSEN}, where it stands out."
            about = runs.brief_about(about)
            title = f"Test scores of {name}"
            yield ReportTable(f"scores-{count}", title, about, ["Layers", "Pooling", *header], rows)


def _table(
    key: str, title: str, about: str, rows: Sequence[Mapping[str, TableValue]]
) -> ReportTable:
    """Build a table from rows that map headings to values, leaving out empty columns."""
    header = []
    if rows:
        header = [name for name in rows[0] if any(row[name] for row in rows)]
    return ReportTable(key, title, about, header, [[row[name] for name in header] for row in rows])


def _task_columns(runs: ComparableRuns, cell: ScoredCell) -> dict[str, TableValue]:
    encoder = runs.encoder_names[cell.encoder] if len(runs.encoder_names) > 1 else ""
    return {"Task": runs.task_name(cell.task), "Encoder": encoder}


def _variant_columns(runs: ComparableRuns, cell: ScoredCell) -> dict[str, TableValue]:
    return {**_task_columns(runs, cell), "Layers": cell.layers, "Pooling": cell.pooling}


def _test(runs: ComparableRuns, cell: ScoredCell) -> TableNumber:
    return TableNumber(*cell.test, strong=runs.statuses.get(cell) == "chosen")


def _metric(cell: ScoredCell, metric: str, digits: int = 1) -> TableValue:
    return TableNumber(*cell.scores[metric], digits) if metric in cell.scores else ""


def _gap(gap: Gap) -> TableNumber:
    return TableNumber(gap.value, gap.low, gap.high)


def _choice_outcome(choice: VariantChoice) -> str:
    """Return a few words on how the chosen variant compares with its encoder's others."""
    if len(choice.comparison.cells) == 1:
        return "the only one"
    if choice.best.transfer:
        return "chosen on the source"
    if not choice.on_dev:
        return "highest on test: no validation data"
    if not choice.testable:
        return "no test is possible"
    if choice.best.under_trained:
        return "may be under-trained"
    if not choice.above_chance:
        return "no better than chance"
    if choice.better:
        return "another is better on test"
    return "best" if choice.stands_out else "none stands out"


def _best_table(runs: ComparableRuns) -> ReportTable:
    rows = []
    for choice in runs.choices.values():
        has_ties = has_clear_best(choice) and choice.tied
        rows.append(
            {
                **_task_columns(runs, choice.best),
                "Metric": metric_name(choice.best.metric),
                "Variant": runs.variant_names(choice.best),
                "Test": TableNumber(*choice.best.test),
                "Chosen in each fold": TableNumber(*choice.in_folds.test)
                if choice.in_folds
                else "",
                "Verdict": _choice_outcome(choice),
                "Not significantly different": runs.variant_names(*choice.tied) if has_ties else "",
            }
        )
    about = (
        f"The test score of {_CHOSEN}, with its 95% interval. The verdict compares it with the "
        "same encoder's other variants."
    )
    if any(choice.in_folds for choice in runs.choices.values()):
        about += " Under cross-validation, quote the score of choosing in each fold."
    return _table("best", "Best variants", about, rows)


def _encoder_outcome(comparison: EncoderComparison, gap: Gap | None) -> str:
    """Return the words for an encoder that trails by `gap`, which is None for the leader."""
    if gap is None:
        return "wins" if comparison.has_winner else "highest score"
    if comparison.leader.under_trained:
        return "may be under-trained"
    if math.isnan(gap.low):
        return "no test is possible"
    return "significantly worse" if gap.significant else "not significantly different"


def _encoders_table(runs: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_task_columns(runs, cell),
            "Variant": runs.variant_names(cell),
            "Test": TableNumber(*cell.test, strong=gap is None and comparison.has_winner),
            "Behind the highest by": _gap(gap) if gap else "",
            "Verdict": _encoder_outcome(comparison, gap),
        }
        for task, comparison in runs.encoder_comparisons.items()
        for cell, gap in [(comparison.leader, None), *comparison.gaps.items()]
    ]
    about = (
        f"Each encoder at {_CHOSEN}, or without such data, at its highest test score. Each is "
        "compared with the task's highest. Gaps are paired, and their 95% intervals hold for all "
        "pairs of a task at once."
    )
    return _table("encoders", "Encoders", about, rows)


def _thresholds_table(runs: ComparableRuns) -> ReportTable:
    rows = []
    for (task, _), choice in runs.choices.items():
        scores = {
            metric.title[0].upper() + metric.title[1:]: _metric(choice.best, name)
            for name, metric in THRESHOLD_METRICS.items()
        }
        if any(scores.values()) and not runs.tasks[task].get("multilabel"):
            positive = runs.class_name(task, runs.tasks[task].get("positive") or "")
            rows.append(
                {**_variant_columns(runs, choice.best), "Positive class": positive, **scores}
            )
    about = (
        f"How well {_CHOSEN} ranks the positive class above the other on test data, with 95% "
        "intervals. Recall at 1% false positives needs 100 negative examples."
    )
    return _table("thresholds", "Two classes", about, rows)


def _multilabel_table(runs: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_variant_columns(runs, choice.best),
            "Macro F1": _metric(choice.best, "macro_f1"),
            "Micro F1": _metric(choice.best, "micro_f1"),
            "Average precision": _metric(choice.best, "average_precision"),
        }
        for (task, _), choice in runs.choices.items()
        if runs.tasks[task].get("multilabel")
    ]
    about = (
        f"Test scores of {_CHOSEN}, with 95% intervals. Macro F1 and average "
        "precision are means over the labels that have a test example. Micro F1 pools all labels."
    )
    return _table("multilabel", "Several labels", about, rows)


def _control_outcome(gap: Gap) -> str:
    """Return the words for a variant whose score minus a control's is `gap`."""
    if math.isnan(gap.low):
        return "no test is possible"
    if not gap.significant:
        return "not significantly different"
    return "significantly better" if gap.value > 0 else "significantly worse"


def _controls_table(runs: ComparableRuns) -> ReportTable:
    rows = []
    for key, gaps in runs.control_gaps.items():
        choice = runs.choices[key]
        for name, gap in gaps.items():
            rows.append(
                {
                    **_task_columns(runs, choice.best),
                    "Variant": runs.variant_names(choice.best),
                    "Test": TableNumber(choice.best.test.value),
                    "Control": control_name(name).removeprefix("the "),
                    "Control's score": TableNumber(choice.best.controls[name].value),
                    "Gap": _gap(gap),
                    "Verdict": _control_outcome(gap),
                }
            )
    about = (
        f"How {_CHOSEN}, or without such data the highest, compares with each control. The gap is "
        "its test score minus the control's, with a paired 95% interval."
    )
    return _table("controls", "Controls", about, rows)


def _probes_table(runs: ComparableRuns) -> ReportTable:
    """List the scores of the controls that have metrics of their own, for every variant."""
    rows = []
    for cell in runs.brief_cells:
        scores = {}
        for control in CONTROLS.values():
            if control.gap_metric:
                title = control.title.removeprefix("the ").capitalize()
                scores[title] = _metric(cell, control.measure(cell.metric).name)
                scores[METRICS[control.gap_metric].title.capitalize()] = _metric(
                    cell, control.gap_metric
                )
            for metric in control.own_metrics:
                scores[METRICS[metric].title.capitalize()] = _metric(cell, metric, 2)
        if any(scores.values()):
            rows.append({**_variant_columns(runs, cell), "Test": _test(runs, cell), **scores})
    about = (
        "Selectivity is the score minus that on random labels for each word type: a low one means "
        "that the probe could memorise the task. A shorter code, and so a higher compression, "
        "means that the labels are learned from fewer examples."
    )
    return _table("probes", "Selectivity and description length", runs.brief_about(about), rows)


def _seeds_table(runs: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_variant_columns(runs, cell),
            "Test": _test(runs, cell),
            "Mean over seeds": _metric(cell, Measure(cell.metric, over_seeds="mean").name),
            "Standard deviation": _metric(cell, Measure(cell.metric, over_seeds="sd").name, 2),
        }
        for cell in runs.brief_cells
        if Measure(cell.metric, over_seeds="mean").name in cell.scores
    ]
    about = (
        "The test score is the first seed's, and its 95% interval shows how it would vary with "
        "other test examples. The standard deviation shows how it varies with the probe's seed."
    )
    return _table("seeds", "Seeds", runs.brief_about(about), rows)


def _scores_table(runs: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_variant_columns(runs, cell),
            "Validation": "" if cell.dev is None else TableNumber(cell.dev),
            "Test": _test(runs, cell),
            "Against the chosen variant": _STATUS_TEXTS.get(runs.statuses.get(cell, ""), ""),
            "Note": cell.note,
        }
        for cells in runs.variants.values()
        for cell in cells
    ]
    about = "Each task's main metric, with its 95% interval. results.csv has the other metrics."
    notes = (known_metric(task["metric"]).dev_note for task in runs.tasks.values())
    about = " ".join([about, *dict.fromkeys(filter(None, notes))])
    return _table("scores", "All scores", about, rows)
