"""Finds the test examples that one variant gets right and another gets wrong."""

from typing import NamedTuple

import pandas as pd

from layerprobe.analysis.cells import ScoredCell


class DisputedExample(NamedTuple):
    """A test example, with its label and the right and the wrong prediction."""

    text: str
    """The two sides of a pair are on two lines."""
    word: str
    """It is empty unless the task's examples are words."""
    label: str
    right: str
    wrong: str


class Disagreement(NamedTuple):
    """The number of examples that only one of two variants gets right, and a sample of them."""

    total: int
    examples: list[DisputedExample]


def disagreements(a: ScoredCell, b: ScoredCell, count: int) -> tuple[Disagreement, Disagreement]:
    """Return what only `a` gets right and what only `b` does, with up to `count` examples of each.

    A query is right if its first document is relevant. Both are empty for other tasks without
    classes.
    """
    about = a.run.info["tasks"][a.task]
    if not (about["classes"] or "documents" in about):
        return Disagreement(0, []), Disagreement(0, [])
    of_a, of_b = (cell.predictions().query("split == 'test'").set_index("row") for cell in (a, b))
    texts = a.run.texts(a.task)
    compare = _only_first_right if about["classes"] else _only_first_finds
    return compare(of_a, of_b, texts, count), compare(of_b, of_a, texts, count)


def _only_first_finds(
    first: pd.DataFrame, second: pd.DataFrame, texts: dict[int, str], count: int
) -> Disagreement:
    """Compare two searches. A query's label is the relevant document that `first` puts first."""
    both = first.assign(other_rank=second["prediction"], wrong=second["top_text"]).reset_index()
    both = both[(both["prediction"] == 1) & (both["other_rank"] != 1)]
    examples = [
        DisputedExample(
            texts.get(row["row"], "").partition("\n")[0],
            "",
            row["top_text"],
            row["top_text"],
            row["wrong"],
        )
        for row in both.sample(min(count, len(both)), random_state=0).to_dict("records")
    ]
    return Disagreement(len(both), examples)


def _only_first_right(
    first: pd.DataFrame, second: pd.DataFrame, texts: dict[int, str], count: int
) -> Disagreement:
    both = first.assign(wrong=second["prediction"]).reset_index()
    both = both[(both["prediction"] == both["label"]) & (both["wrong"] != both["label"])]
    examples = [
        DisputedExample(
            texts.get(row.get("sentence", row["row"]), ""),
            row.get("word", ""),
            row["label"],
            row["prediction"],
            row["wrong"],
        )
        for row in both.sample(min(count, len(both)), random_state=0).to_dict("records")
    ]
    return Disagreement(len(both), examples)
