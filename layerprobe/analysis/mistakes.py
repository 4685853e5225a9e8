"""Picks test examples that a variant gets wrong."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd


class Mistake(NamedTuple):
    """A test example, with its label and the wrong prediction, as the predictions file has them."""

    text: str
    """The two sides of a pair are on two lines."""
    word: str
    """It is empty unless the task's examples are words."""
    label: str
    prediction: str


class Mistakes(NamedTuple):
    """A sample of a variant's mistakes on test."""

    examples: list[Mistake]
    wrong: int
    """How many there are in all."""
    total: int
    """The number of test examples."""


def class_mistakes(test_rows: pd.DataFrame, texts: Mapping[int, str], count: int) -> Mistakes:
    """Return up to `count` random examples whose class, or set of labels, is wrong."""
    wrong = test_rows[test_rows["label"] != test_rows["prediction"]]
    examples = [
        Mistake(
            texts.get(row.get("sentence", row["row"]), ""),
            row.get("word", ""),
            row["label"],
            row["prediction"],
        )
        for row in wrong.sample(min(count, len(wrong)), random_state=0).to_dict("records")
    ]
    return Mistakes(examples, len(wrong), len(test_rows))


def search_mistakes(test_rows: pd.DataFrame, texts: Mapping[int, str], count: int) -> Mistakes:
    """Return up to `count` random queries whose first document is not relevant.

    A query's label is its most relevant document, and its prediction the one that came first.
    """
    wrong, examples = test_rows[test_rows["prediction"] != 1], []
    for row in wrong.sample(min(count, len(wrong)), random_state=0).to_dict("records"):
        query, _, relevant = texts.get(row["row"], "").partition("\n")
        examples.append(Mistake(query, "", relevant, row["top_text"]))
    return Mistakes(examples, len(wrong), len(test_rows))


def number_mistakes(test_rows: pd.DataFrame, texts: Mapping[int, str], count: int) -> list[Mistake]:
    """Return up to `count` examples whose ranks by label and by prediction are furthest apart.

    Ranks suit a cosine too, which is not on the scale of its labels. They are taken within each
    subset of STS12 to STS16, as those are scored.
    """
    ranks = test_rows.groupby("split")[["label", "prediction"]].rank(pct=True)
    distances = (ranks["label"] - ranks["prediction"]).abs()
    worst = test_rows.loc[distances[distances > 0].nlargest(count).index]
    return [
        Mistake(texts.get(row["row"], ""), "", f"{row['label']:.4g}", f"{row['prediction']:.4g}")
        for row in worst.to_dict("records")
    ]
