"""A run's scores as text, and the marks that must go wherever they are shown."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

_MEANINGS = {
    "synthetic": "generated sentences, not a benchmark",
    "unofficial": "not SentEval's own files, so not comparable with published scores",
}
_TASKS_PER_TABLE = 6


def task_marks(table: pd.DataFrame) -> dict[str, str]:
    """What has to be said beside each task's name, such as '(synthetic)'."""
    marks = {}
    for task, data, limit in table[["task", "data", "limit"]].drop_duplicates().to_numpy():
        words = [data] * (data not in ("official", "own")) + ["subsample"] * bool(pd.notna(limit))
        marks[task] = f"({', '.join(words)})" if words else ""
    return marks


def footnotes(table: pd.DataFrame, info: Mapping[str, Any]) -> list[str]:
    """What the marks mean, and anything else that a reader of the scores must know."""
    notes = [f"{mark}: {text}." for mark, text in _MEANINGS.items() if mark in set(table["data"])]
    if table["limit"].notna().any():
        notes.append(f"subsample: --limit {table['limit'].max():.0f}.")
    if not info["protocol"]["comparable"]:
        notes.append(
            f"Protocol {info['protocol']['name']} is not comparable with published scores."
        )
    if table["value"].isna().any():
        notes.append("-: undefined, because the scores were constant.")
    if info["finished_cells"] < info["cells"]:
        notes.append(
            f"Unfinished run: {info['finished_cells']} of {info['cells']} cells are finished."
        )
    if info["failures"]:
        notes.append(f"Failed: {', '.join(info['failures'])}.")
    return notes


def summary(scores: pd.DataFrame, table: pd.DataFrame, info: Mapping[str, Any]) -> str:
    """Each encoder's main scores, a few tasks at a time so that the lines stay short."""
    marks, blocks = task_marks(table), []
    headers = [(task, info["tasks"][task]["metric"], marks[task]) for task in scores.columns]
    levels = 3 if any(marks.values()) else 2
    scores = scores.set_axis(pd.MultiIndex.from_tuples([each[:levels] for each in headers]), axis=1)
    for encoder, grid in scores.groupby(level=0, sort=False):
        blocks.append(f"{encoder}: test scores (x100), protocol {info['protocol']['name']}")
        for start in range(0, len(headers), _TASKS_PER_TABLE):
            piece = grid.droplevel(0).iloc[:, start : start + _TASKS_PER_TABLE].reset_index()
            blocks.append(piece.to_string(index=False, float_format="%.2f", na_rep="-"))
    return "\n\n".join([*blocks, "\n".join(footnotes(table, info))]).rstrip()
