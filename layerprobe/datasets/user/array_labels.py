"""Reads the table that labels a user's arrays, so that its row i stays their row i."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.messages import warn
from layerprobe.core.value_types import is_collection
from layerprobe.datasets.catalogue import LabelledArrays, Task
from layerprobe.datasets.mteb_tasks.selection import is_mteb_object
from layerprobe.datasets.user.columns import (
    NO_COLUMN,
    candidate_columns,
    choose_columns,
    column_listing,
    contrast_columns,
    label_columns,
    text_columns,
)
from layerprobe.datasets.user.delimited import check_extra_cells, filled_width
from layerprobe.datasets.user.memory import is_table, read_memory
from layerprobe.datasets.user.table import NumberedRows, RawTable
from layerprobe.datasets.user.table_files import read_table_file

ROW_COLUMN = "row of the arrays"
"""The column that is added to a table without text. Its cells, such as 'row 7', stand for texts."""
_ONE_TABLE = (
    "is in several tables, whose order in the arrays is not known. Join them into one, in the "
    "arrays' order and with a split column."
)


def labels_as_table(tasks: Any) -> Any:
    """Return a list, 1-D array or Series of labels as a table, and any other `tasks` as it is.

    A list of strings is labels if it repeats one, as classes do. Otherwise it names tasks.
    """
    if isinstance(tasks, Mapping) and any(hasattr(x, "tolist") for x in tasks.values()):
        # A tensor's own items would print as 'tensor(1)'.
        return {name: _plain(column) for name, column in tasks.items()}
    if hasattr(tasks, "to_frame"):
        return tasks.to_frame()
    if is_table(tasks):
        return tasks
    if getattr(tasks, "shape", ())[1:] == (1,):
        tasks = tasks[:, 0]
    if len(getattr(tasks, "shape", ())) == 2:  # zeros and ones, with a column for each label
        return {"label": tasks.tolist()}
    if not is_collection(tasks):
        return tasks
    items = [_plain(item) for item in _plain(tasks)]
    if any(
        isinstance(item, PathLike | Task) or is_table(item) or is_mteb_object(item)
        for item in items
    ):
        return tasks
    if all(isinstance(item, str) for item in items) and len(set(items)) == len(items):
        return tasks
    return {"label": items}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def read_array_labels(task: Task, arrays: LabelledArrays) -> tuple[RawTable, dict[str, str]]:
    """Return the task's table, with a row for each row of the arrays, and options to read it by.

    A table without text gets the column `ROW_COLUMN` for its text.
    """
    table, options = _only_table(task), dict(task.options)
    if contrast_columns(table.header, options) or "contrast" in options:
        raise LayerprobeError(
            f"{table.where} has several contrasted texts in a row, but arrays have one vector for "
            "each row. Give a table with a row and a label for each vector."
        )
    named = [name for name in table.header if name is not None and str(name).strip()]
    if len(named) == 1 and not label_columns(table.header, options):
        options.setdefault("label", str(named[0]))
    if filled_width(table.header) == 1:
        table = _one_column(table, options, arrays)
    table = _with_all_rows(table, arrays)
    if not label_columns(table.header, options):
        raise LayerprobeError(
            f"{table.where} has no column that is named like a label. "
            f"{column_listing(table.header)} Name one label, or write FILE@label=COLUMN."
        )
    if options.get("text") != NO_COLUMN and (
        "text" in options or text_columns(table.header, table.long_text_columns(), options)
    ):
        if candidate_columns(table.header, options)["text2"]:
            raise LayerprobeError(
                f"{table.where} holds pairs, but arrays have one vector for each row. If each "
                "vector stands for a whole pair, write FILE@text=none."
            )
        _warn_of_few_texts(table, options)
        return table, options
    if arrays.text_needed_by:
        raise LayerprobeError(
            f"{table.where} has no column of text, which {arrays.text_needed_by} needs. "
            f"{column_listing(table.header)} Add one called text, or leave that out."
        )
    return _with_row_column(table, options)


def _only_table(task: Task) -> RawTable:
    """Read the task's one table. Files' names do not say in what order several were joined."""
    if task.table is not None:
        (_, table), *others = read_memory(task.table, task.name)
        if others:
            raise LayerprobeError(f"Task {task.name} {_ONE_TABLE}")
        return table
    assert task.root is not None
    path, *more = (task.root / name for name in task.files.values())
    if more or path.is_dir():
        raise LayerprobeError(f"Task {task.name} {_ONE_TABLE}")
    if path.suffix.lower() == ".npy":
        return _read_npy(path)
    return read_table_file(path, {"text": NO_COLUMN, **task.options})  # a header needs no text


def _read_npy(path: Path) -> RawTable:
    try:
        (labels,) = np.atleast_2d(np.squeeze(np.load(path, allow_pickle=False)))
    except (OSError, ValueError, EOFError) as error:
        raise LayerprobeError(
            f"Cannot read {path} as a 1-D array of labels ({first_line(error)}). Save them as "
            "numbers or strings, since pickled objects are never loaded."
        ) from error
    return RawTable(["label"], list(enumerate(zip(labels.tolist()))), str(path))


def _one_column(table: RawTable, options: Mapping[str, str], arrays: LabelledArrays) -> RawTable:
    """Check a table of one column. Its first line is a label if it looks like one and must be."""
    if table.body is None:
        return table
    for number, row in table.rows:
        if table.delimiter and filled_width(row) > 1:
            raise LayerprobeError(
                f"{table.place(number)}: found {filled_width(row)} cells in a table of one column. "
                f"Name every column; or if the {table.delimiter} belongs to the label, put quotes "
                "around the label or add @delimiter=tab to the file's name."
            )
    first, line = str(table.header[0]).strip(), table.body.start - 1
    is_like_a_label = _is_number(first) or any(first == str(r[0]).strip() for _, r in table.rows)
    if options.get("header") == "none" or not is_like_a_label:
        return table
    rows: NumberedRows = [(line, table.header), *table.rows]
    headless = replace(table, rows=rows, body=range(line, table.body.stop))
    found = f"{table.place(line)}: '{first[:30]}' may be a header or a label"
    fits, fits_headless = (_matching_rows(t, arrays) is not None for t in (table, headless))
    if fits and fits_headless:
        raise LayerprobeError(
            f"{found}, and the empty lines let both match the arrays. Make the header 'label', or "
            "add @header=none to the file's name."
        )
    if fits_headless:
        warn(f"{found}. The arrays' length makes it a label. FILE@header=none confirms that.")
        return headless
    if fits:
        warn(f"{found}. The arrays' length makes it a header. If so, rename it 'label'.")
    return table


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _matching_rows(table: RawTable, arrays: LabelledArrays) -> NumberedRows | None:
    """Return as many rows as the arrays have, or None if the table has another number.

    An empty line may be mere spacing, or a row without a label. The count decides: none is a row,
    or all above the last filled row are, or all are.
    """
    taken: set[int] = set()
    for number, row in table.rows:
        breaks = sum(str(cell).count("\n") for cell in row) if table.delimiter else 0
        taken.update(range(number, number + breaks + 1))
    empty: NumberedRows = [(number, ()) for number in table.body or () if number not in taken]
    last = max(taken, default=0)
    for added in ([], [row for row in empty if row[0] < last], empty):
        if len(table.rows) + len(added) == len(arrays.vector_ids):
            return sorted([*table.rows, *added], key=lambda row: row[0])
    return None


def _with_all_rows(table: RawTable, arrays: LabelledArrays) -> RawTable:
    if (rows := _matching_rows(table, arrays)) is not None:
        return replace(table, rows=rows)
    below = ""
    if table.body and table.body.start > 1:
        below = f" below its header, which is {table.unit} {table.body.start - 1}"
    raise LayerprobeError(
        f"{table.where} has {len(table.rows):,} rows{below}, but {arrays.description}. Row i of "
        "the table labels row i of the arrays, so give both the same examples in the same order."
    )


def _warn_of_few_texts(table: RawTable, options: Mapping[str, str]) -> None:
    """Warn if most texts are repeats, as the transcripts of spoken commands are."""
    column = choose_columns(table.header, table.long_text_columns(), options, table.where)["text"]
    texts = {str(row[column]) for _, row in table.rows if column < len(row)}
    if 2 * len(texts) < len(table.rows):
        warn(
            f"{table.where} has {len(table.rows):,} rows but only {len(texts):,} different texts. "
            "Each row has its own vectors, but splits that are made keep equal texts on one side. "
            "If the text is only a remark, write FILE@text=none."
        )


def _with_row_column(table: RawTable, options: dict[str, str]) -> tuple[RawTable, dict[str, str]]:
    options = options | {"text": ROW_COLUMN, "text2": NO_COLUMN}
    header = [ROW_COLUMN, *table.header]
    chosen = choose_columns(header, [], options, table.where)
    check_extra_cells(table, {role: column - 1 for role, column in chosen.items()})
    rows: NumberedRows = [
        (number, [f"row {index}", *row]) for index, (number, row) in enumerate(table.rows)
    ]
    return replace(table, header=header, rows=rows, delimiter=""), options
