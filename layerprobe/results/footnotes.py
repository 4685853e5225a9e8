"""Builds the marks and footnotes, such as '(synthetic)', that go wherever scores are shown."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from layerprobe.results.names import DisplayNames
from layerprobe.results.protocols import (
    SavedProtocol,
    task_protocols,
    tasks_by_protocol,
    tasks_without_protocol,
)

_MEANINGS = {
    "synthetic": "generated sentences, not a benchmark",
    "unofficial": "not SentEval's own files, so not comparable with published scores",
}


def task_marks(table: pd.DataFrame) -> dict[str, str]:
    """Return the mark to show beside each task of results.csv, such as '(synthetic)' or ''."""
    marks = {}
    for task, data, limit in table[["task", "data", "limit"]].drop_duplicates().to_numpy():
        words = []
        if data not in ("official", "own"):
            words.append(data)
        if pd.notna(limit):
            words.append("subsample")
        marks[task] = f"({', '.join(words)})" if words else ""
    return marks


def _protocol_notes(protocols: Mapping[str, SavedProtocol], names: DisplayNames) -> list[str]:
    """Return which tasks each protocol scored, if there are several, and which are unpublished."""
    by_name, notes = tasks_by_protocol(protocols), []
    for name, tasks in by_name.items():
        if len(by_name) > 1:
            shown = ", ".join(names.tasks[task] for task in tasks)
            notes.append(f"Protocol {name} scored {shown}.")
        if not protocols[tasks[0]]["comparable"]:
            notes.append(f"Protocol {name} is not comparable with published scores.")
    return notes


def footnotes(
    table: pd.DataFrame,
    info: Mapping[str, Any],
    protocols: Mapping[str, SavedProtocol] | None = None,
    names: DisplayNames | None = None,
) -> list[str]:
    """Return sentences that explain the marks, and anything else that a reader must know.

    `table` holds rows of results.csv, and `info` is the content of run.json. If the run is
    shown with others, `protocols` and `names` are those of them all.
    """
    names = names or DisplayNames([info])
    notes = [f"{mark}: {text}." for mark, text in _MEANINGS.items() if mark in set(table["data"])]
    if table["limit"].notna().any():
        notes.append(f"subsample: --limit {table['limit'].max():.0f}.")
    by_task, left_out = protocols or task_protocols(info), tasks_without_protocol(info["tasks"])
    trained = {task: by_task[task] for task in by_task if task not in left_out}
    notes += _protocol_notes(trained, names)
    has_targets = any("transfer" in info["tasks"][task] for task in table["task"].unique())
    if has_targets:
        notes.append(
            "A -> B: trained on A and tested on B. The validation (dev) scores are those on A."
        )
    if table["value"].isna().any():
        or_target = ", or a target had too few examples of a class" if has_targets else ""
        notes.append(f"-: undefined, because the scores were constant{or_target}.")
    if info["finished_cells"] < info["cells"]:
        notes.append(
            f"Unfinished run: {info['finished_cells']} of {info['cells']} cells are finished."
        )
    if info["failures"]:
        notes.append(f"Failed: {', '.join(map(names.in_message, info['failures']))}.")
    return notes
