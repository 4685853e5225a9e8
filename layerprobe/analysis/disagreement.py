"""Test examples that one variant gets right and another wrong."""

from typing import NamedTuple

import pandas as pd

from layerprobe.analysis.cells import ScoredCell


class DisputedExample(NamedTuple):
    """`word` is empty unless examples are words. A pair's two sides are on two lines."""

    text: str
    word: str
    label: str
    right: str
    wrong: str


Sample = tuple[int, list[DisputedExample]]
"""How many there are, and a seeded few."""


def disagreements(a: ScoredCell, b: ScoredCell, count: int) -> tuple[Sample, Sample]:
    """Those that `a` gets right and `b` wrong, and the reverse. For classes only."""
    if not a.run.info["tasks"][a.task]["classes"]:
        return (0, []), (0, [])
    ours, theirs = (cell.predictions().query("split == 'test'").set_index("row") for cell in (a, b))
    texts = a.run.texts(a.task)
    return _won(ours, theirs, texts, count), _won(theirs, ours, texts, count)


def _won(ours: pd.DataFrame, theirs: pd.DataFrame, texts: dict[int, str], count: int) -> Sample:
    both = ours.assign(wrong=theirs["prediction"]).reset_index()
    both = both[(both["prediction"] == both["label"]) & (both["wrong"] != both["label"])]
    return len(both), [
        DisputedExample(
            texts.get(row.get("sentence", row["row"]), ""),
            row.get("word", ""),
            row["label"],
            row["prediction"],
            row["wrong"],
        )
        for row in both.sample(min(count, len(both)), random_state=0).to_dict("records")
    ]
