"""The report's tables, in a form that HTML, LaTeX and Markdown can all set."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.choice import Choice
from layerprobe.analysis.comparison import Gap
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.registry import known_metric
from layerprobe.report.comparable_runs import (
    ComparableRuns,
    EncoderComparison,
    in_depth_order,
    is_named,
)
from layerprobe.report.phrases import DASH, control_name, metric_name

_TASKS_ACROSS = 4
_VERDICTS = {
    "chosen": "chosen on dev",
    "tied": "cannot be told from it",
    "worse": "clearly worse",
    "better": "clearly better on test",
}


class Number(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan
    digits: int = 1
    strong: bool = False

    @property
    def text(self) -> str:
        return DASH if math.isnan(self.value) else f"{self.value:z.{self.digits}f}"

    @property
    def interval(self) -> str:
        ends = ", ".join(f"{end:z.{self.digits}f}" for end in (self.low, self.high))
        return "" if math.isnan(self.low) else f"[{ends}]"


TableValue = str | Number


class ReportTable(NamedTuple):
    key: str
    """Names its section and its files."""
    title: str
    about: str
    header: Sequence[str]
    """A line break in one of these sets the rest beneath."""
    rows: Sequence[Sequence[TableValue]]

    @property
    def numeric(self) -> list[bool]:
        columns = zip(*self.rows, strict=True)
        return [any(isinstance(entry, Number) for entry in column) for column in columns]


def tables(study: ComparableRuns) -> dict[str, ReportTable]:
    """Those that this study has something to put in, by key."""
    made = (make(study) for make in (_best, _encoders, _controls, _probes, _seeds, _scores))
    return {table.key: table for table in made if table.rows}


def paper_tables(study: ComparableRuns) -> Iterator[ReportTable]:
    """Variants down and a few tasks across, to fit a page."""
    count = 0
    for label, name in study.encoders.items():
        cells = {(c.layers, c.pooling, c.task): c for c in study.cells if c.encoder == label}
        layers, poolings, tasks = (list(dict.fromkeys(each)) for each in zip(*cells, strict=True))
        for start in range(0, len(tasks), _TASKS_ACROSS):
            shown, rows = tasks[start : start + _TASKS_ACROSS], []
            for pooling, layer in ((p, each) for p in poolings for each in in_depth_order(layers)):
                found = [cells.get((layer, pooling, task)) for task in shown]
                if any(found):
                    rows.append([layer, pooling, *(_test(study, c) if c else "" for c in found)])
            header = [
                f"{task}\n{metric_name(study.tasks[task]['metric'])} {study.marks[task]}".strip()
                for task in shown
            ]
            count += 1
            about = "With 95% intervals. Bold is the variant chosen on dev, where it stands out."
            title = f"Test scores of {name}"
            yield ReportTable(f"scores-{count}", title, about, ["Layers", "Pooling", *header], rows)


def _table(
    key: str, title: str, about: str, rows: Sequence[Mapping[str, TableValue]]
) -> ReportTable:
    """Columns with nothing in them are left out."""
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    return ReportTable(key, title, about, header, [[row[name] for name in header] for row in rows])


def _where(study: ComparableRuns, cell: ScoredCell) -> dict[str, TableValue]:
    encoder = study.encoders[cell.encoder] if len(study.encoders) > 1 else ""
    return {"Task": study.task_name(cell.task), "Encoder": encoder}


def _variant(study: ComparableRuns, cell: ScoredCell) -> dict[str, TableValue]:
    return {**_where(study, cell), "Layers": cell.layers, "Pooling": cell.pooling}


def _test(study: ComparableRuns, cell: ScoredCell) -> Number:
    return Number(*cell.test, strong=study.verdicts.get(cell) == "chosen")


def _metric(cell: ScoredCell, metric: str, digits: int = 1) -> TableValue:
    return Number(*cell.estimates[metric], digits) if metric in cell.estimates else ""


def _gap(gap: Gap) -> Number:
    return Number(gap.value, gap.low, gap.high)


def _chosen(study: ComparableRuns, choice: Choice) -> str:
    if is_named(choice) or not choice.comparison.cells[1:]:
        return study.name(choice.best)
    if choice.best.under_trained:
        return "none: may be under-trained"
    return "none stands out" if choice.on_dev else "no dev data"


def _best(study: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_where(study, each.best),
            "Metric": metric_name(each.best.metric),
            "Chosen on dev": _chosen(study, each),
            "Test": Number(*each.best.test) if each.on_dev or not each.comparison.cells[1:] else "",
            "Chosen in each fold": "" if each.held_out is None else Number(each.held_out),
            "Cannot be told from it": study.name(*each.tied)
            if is_named(each) and each.tied
            else "",
        }
        for each in study.choices.values()
    ]
    about = (
        "Chosen on dev and scored on test, with 95% intervals. Where none stands out, the score "
        "is still that of the variant that dev prefers."
    )
    return _table("best", "Best variants", about, rows)


def _contest_verdict(contest: EncoderComparison, gap: Gap | None) -> str:
    if gap is None:
        return "wins" if contest.won else "top"
    if contest.leader.under_trained:
        return "may be under-trained"
    return "clearly behind" if gap.clear else "not clearly behind"


def _encoders(study: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_where(study, cell),
            "Variant": _chosen(study, study.choices[task, cell.encoder]),
            "Test": Number(*cell.test, strong=gap is None and contest.won),
            "Behind by": _gap(gap) if gap else "",
            "Verdict": _contest_verdict(contest, gap),
        }
        for task, contest in study.contests.items()
        for cell, gap in [(contest.leader, None), *contest.gaps.items()]
    ]
    about = (
        "Each encoder at the variant that dev prefers, or without dev data, at its top test "
        "score. Gaps are paired, and their 95% intervals hold for all pairs of a task at once."
    )
    return _table("encoders", "Encoders", about, rows)


def _controls(study: ComparableRuns) -> ReportTable:
    rows = []
    for key, gaps in study.control_gaps.items():
        choice = study.choices[key]
        for name, gap in gaps.items():
            verdict = "clearly better" if gap.low > 0 else "clearly worse"
            rows.append(
                {
                    **_where(study, choice.best),
                    "Variant": _chosen(study, choice),
                    "Test": Number(choice.best.test.value),
                    "Control": control_name(name).removeprefix("the "),
                    "Its score": Number(choice.best.controls[name].value),
                    "Gap": _gap(gap),
                    "Verdict": verdict if gap.clear else "cannot be told from it",
                }
            )
    about = (
        "The variant that dev prefers, or without dev data the top one, against each control. "
        "Gaps are paired on test, with 95% intervals."
    )
    return _table("controls", "Controls", about, rows)


def _probes(study: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_variant(study, cell),
            "Test": _test(study, cell),
            "Control task": _metric(cell, "control_acc"),
            "Selectivity": _metric(cell, "selectivity"),
            "Code length (kbit)": _metric(cell, "codelength", 2),
            "Compression": _metric(cell, "compression", 2),
        }
        for cell in study.cells
        if {"selectivity", "codelength"} & cell.estimates.keys()
    ]
    about = (
        "Selectivity is accuracy minus that on random labels for each word type: a low one means "
        "that the probe could memorise the task. A shorter code, and so a higher compression, "
        "means that the labels are learned from fewer examples."
    )
    return _table("probes", "Selectivity and description length", about, rows)


def _seeds(study: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_variant(study, cell),
            "Test": _test(study, cell),
            "Mean over seeds": _metric(cell, Measure(cell.metric, over_seeds="mean").name),
            "Standard deviation": _metric(cell, Measure(cell.metric, over_seeds="sd").name, 2),
        }
        for cell in study.cells
        if Measure(cell.metric, over_seeds="mean").name in cell.estimates
    ]
    about = "The interval covers the choice of test examples; the deviation, the probe's seed."
    return _table("seeds", "Seeds", about, rows)


def _scores(study: ComparableRuns) -> ReportTable:
    rows = [
        {
            **_variant(study, cell),
            "Dev": "" if cell.dev is None else Number(cell.dev),
            "Test": _test(study, cell),
            "Against the chosen variant": _VERDICTS.get(study.verdicts.get(cell, ""), ""),
            "Note": cell.note,
        }
        for cells in study.groups.values()
        for cell in cells
    ]
    about = "Each task's main metric, with its 95% interval. results.csv has the other metrics."
    notes = (known_metric(task["metric"]).dev_note for task in study.tasks.values())
    about = " ".join([about, *dict.fromkeys(filter(None, notes))])
    return _table("scores", "All scores", about, rows)
