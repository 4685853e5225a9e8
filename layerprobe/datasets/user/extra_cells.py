"""Rows of delimited text that have more cells than the header names."""

from collections.abc import Mapping, Sequence

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.datasets.user.delimited import filled_width
from layerprobe.datasets.user.table import RawTable


def check_extra_cells(table: RawTable, chosen: Mapping[str, int]) -> None:
    """Warn of rows with extra cells, or refuse them if a label may be in the wrong column.

    An extra cell is either a remark or the rest of a text that holds the delimiter. `chosen`
    has each role's column.
    """
    if not table.delimiter:
        return
    width = filled_width(table.header)
    long = {n: row for n, row in table.rows if len(row) > width and filled_width(row) > width}
    if not long:
        return
    labels = set()
    if "label" in chosen:
        column = chosen["label"]
        whole = (row for n, row in table.rows if n not in long and len(row) > column)
        labels = {str(row[column]).strip() for row in whole}
    for number, row in long.items():
        if 2 * len(long) > len(table.rows) or _may_have_shifted(row, chosen, labels):
            raise LayerprobeError(
                f"{table.place(number)}: found {filled_width(row)} cells, but the first row has "
                f"{width}. Put quotes around any cell that holds a {table.delimiter}, or name "
                "every column."
            )
    message = (
        f"{len(long):,} row(s) have more cells than the first row, and the extra cells are "
        f"ignored. First: {table.place(next(iter(long)))}."
    )
    if chosen.get("label", -1) < chosen["text"]:
        message += (
            f" Their text may have been cut at a {table.delimiter}; if so, put quotes around it."
        )
    warn(message)


def _may_have_shifted(row: Sequence[object], chosen: Mapping[str, int], labels: set[str]) -> bool:
    """Whether a cut text may have pushed another role's cell along. `labels` are the known ones."""
    after_text = {role for role, column in chosen.items() if column > chosen["text"]}
    if after_text & {"score", "group"}:
        return True
    if "label" not in chosen:
        return False
    label, *later = (str(cell).strip() for cell in row[chosen["label"] :])
    return label not in labels or ("label" in after_text and any(labels.intersection(later)))
