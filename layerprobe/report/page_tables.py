"""Builds the tables that only the page has: of classes, confusions and differences by layer."""

import math
from collections.abc import Sequence

import pandas as pd

from layerprobe.analysis.classes import confusions, per_class_scores
from layerprobe.analysis.layer_gaps import LayerGap
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.differences import layers_text
from layerprobe.report.tables import ReportTable, TableNumber, TableValue

_MOST_CLASSES, _MOST_CONFUSIONS = 20, 10


def class_table(runs: ComparableRuns, task: str, predictions: pd.DataFrame) -> ReportTable:
    """Return the test scores of each class, the lowest F1 first."""
    scores = per_class_scores(predictions).sort_values("f1", kind="stable")
    rows: list[list[TableValue]] = [
        [
            runs.class_name(task, row["label"]),
            TableNumber(row["examples"], digits=0),
            *(TableNumber(row[name]) for name in ("precision", "recall", "f1")),
        ]
        for row in scores.head(_MOST_CLASSES).to_dict("records")
    ]
    title = "Scores of each class"
    if len(scores) > len(rows):
        title = f"The {len(rows)} classes of {len(scores):,} with the lowest F1"
    header = ["Class", "Examples", "Precision", "Recall", "F1"]
    return ReportTable("classes", title, "", header, rows)


def confusion_table(runs: ComparableRuns, task: str, predictions: pd.DataFrame) -> ReportTable:
    """Return the commonest pairs of a class and the one that it is taken for on test."""
    rows: list[list[TableValue]] = [
        [
            runs.class_name(task, row["label"]),
            runs.class_name(task, row["prediction"]),
            TableNumber(row["examples"], digits=0),
            TableNumber(row["share"]),
        ]
        for row in confusions(predictions).head(_MOST_CONFUSIONS).to_dict("records")
    ]
    header = ["Class", "Predicted as", "Examples", "% of the class"]
    return ReportTable("confusions", "Commonest confusions", "", header, rows)


def difference_table(runs: ComparableRuns, gaps: Sequence[LayerGap]) -> ReportTable:
    """Return a row for each gap between two encoders. If all have one pair, the title names it."""
    names = runs.encoder_names
    pairs = [f"{names[found.a.encoder]} minus {names[found.b.encoder]}" for found in gaps]
    rows: list[list[TableValue]] = [
        [
            runs.task_name(found.a.task),
            layers_text(found),
            " and ".join(dict.fromkeys([found.a.pooling, found.b.pooling])),
            TableNumber(found.gap.value, found.gap.low, found.gap.high),
            _verdict(found),
        ]
        for found in gaps
    ]
    header = ["Task", "Layers", "Pooling", "Difference", "Verdict"]
    if len(set(pairs)) == 1:
        return ReportTable("differences", f"Every difference: {pairs[0]}", "", header, rows)
    rows = [[pair, *row] for pair, row in zip(pairs, rows, strict=True)]
    return ReportTable("differences", "Every difference", "", ["Encoders", *header], rows)


def _verdict(found: LayerGap) -> str:
    if found.a.under_trained or found.b.under_trained:
        return "may be under-trained"
    if math.isnan(found.gap.low):
        return "no test is possible"
    if not found.is_clear:
        return "not significantly different"
    return f"the {'first' if found.gap.value > 0 else 'second'} is better"
