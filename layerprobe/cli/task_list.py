"""Formats the output of `layerprobe tasks`, in lines of at most 100 characters."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from layerprobe.cli.help import MAX_WIDTH
from layerprobe.datasets.catalogue import Task

_MAX_NAME_WIDTH = 24
"""A longer name gets a line of its own."""


def format_tasks(listed: Sequence[tuple[Task, str]], with_licences: bool) -> str:
    """Return a table of tasks, each of which is given with whether its data is present."""
    rows = [("task", "size", "metric", "present")]
    for task, present in listed:
        size = "-" if task.format_rules.loaded_by else f"{task.size:,}"
        rows.append((task.name, size, task.metric, present))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[0] = min(widths[0], _MAX_NAME_WIDTH)

    lines = _row_lines(rows[0], widths, "what it tests")
    for row, (task, _) in zip(rows[1:], listed, strict=True):
        lines += _row_lines(row, widths, task.description or "Your own data.")
        if with_licences:
            lines.append(f"  licence: {task.licence or 'not given'}")
            lines.append(f"  citation: {task.citation or 'not given'}")
    return wrap_lines("\n".join(lines))


def _row_lines(row: Sequence[str], widths: Sequence[int], description: str) -> list[str]:
    """Return one row of the table. Its description is wrapped within the last column."""
    name, size, metric, present = row
    lines = []
    if len(name) > widths[0]:
        lines.append(name)
        name = ""
    start = f"{name:<{widths[0]}}  {size:>{widths[1]}}  {metric:<{widths[2]}}  "
    start += f"{present:<{widths[3]}}  "
    first, *rest = textwrap.wrap(description, max(MAX_WIDTH - len(start), 20)) or [""]
    return [*lines, start + first, *(" " * len(start) + line for line in rest)]


def format_groups(tasks: Sequence[Task]) -> str:
    """Return the notes under the whole list: the tasks' groups, and how to get their data."""
    sizes = Counter(group for task in tasks for group in task.groups)
    groups = ", ".join(f"{group} ({size})" for group, size in sizes.items())
    return wrap_lines(
        f"Groups for --tasks: {groups}.\n"
        "A sweep without --data downloads what is not present. --licences adds licences and "
        "citations."
    )


def wrap_lines(text: str) -> str:
    """Return the text with each line that is too long continued on indented lines."""
    return "\n".join(
        textwrap.fill(
            line,
            MAX_WIDTH,
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in text.splitlines()
    )
