"""Scores each class of a task on its own, and counts which classes are taken for which."""

import pandas as pd

from layerprobe.core.errors import LayerprobeError
from layerprobe.metrics.multilabel import mean_average_precision
from layerprobe.metrics.predictions import from_frame, holds_label_lists


def _test_rows(predictions: pd.DataFrame) -> pd.DataFrame:
    rows = predictions[predictions["split"] == "test"]
    if rows.empty or "label" not in rows or pd.api.types.is_numeric_dtype(rows["label"]):
        raise LayerprobeError(
            "These predictions have no test rows with classes. Pick a task that has classes."
        )
    return rows


def per_class_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each class that the test rows of a predictions file hold or are given.

    The columns are `label`, `examples`, and `precision`, `recall` and `f1`, x100. The precision of
    a class that is never predicted is NaN, and so is the recall of one without examples. A
    multi-label task has a row for every label, with its `average_precision` too.
    """
    rows = _test_rows(predictions)
    if holds_label_lists(rows):
        return _per_label_scores(rows)
    gold, found = rows["label"], rows["prediction"]
    classes = sorted({*gold, *found})
    examples, claims, hits = (
        column.value_counts().reindex(classes, fill_value=0)
        for column in (gold, found, gold[gold == found])
    )
    return _score_table(examples, claims, hits)


def _per_label_scores(rows: pd.DataFrame) -> pd.DataFrame:
    test = from_frame(rows)["test"]
    gold, found, scores = test["label"], test["prediction"], test["scores"]
    counts = (pd.Series(has.sum(0), list(test.classes)) for has in (gold, found, gold & found))
    ranked = [mean_average_precision(gold[:, [i]], scores[:, [i]]) for i in range(gold.shape[1])]
    return _score_table(*counts).assign(average_precision=[round(100 * x, 2) for x in ranked])


def _score_table(examples: pd.Series, claims: pd.Series, hits: pd.Series) -> pd.DataFrame:
    """Return the scores from each class's count of rows, of predictions, and of right ones."""
    table = pd.DataFrame(
        {
            "examples": examples,
            "precision": 100 * hits / claims,
            "recall": 100 * hits / examples,
            "f1": 200 * hits / (examples + claims),
        }
    )
    return table.round(2).rename_axis("label").reset_index()


def confusions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the mistakes on the test rows of a predictions file, the commonest first.

    The columns are `label`, `prediction`, the number of `examples`, and their `share` of the
    label's examples, x100.
    """
    rows = _test_rows(predictions)
    if holds_label_lists(rows):
        raise LayerprobeError(
            "A multi-label task has no confusions, as each label is predicted on its own. "
            "per_class() gives each label's scores."
        )
    wrong = rows[rows["label"] != rows["prediction"]]
    table = wrong.groupby(["label", "prediction"]).size().reset_index(name="examples")
    sizes = rows["label"].value_counts().reindex(table["label"]).to_numpy()
    table["share"] = (100 * table["examples"] / sizes).round(2)
    return table.sort_values("examples", ascending=False, kind="stable", ignore_index=True)
