"""Reshaping a table with a column of texts per class, such as minimal pairs, to one text a row."""

from collections.abc import Mapping
from dataclasses import replace

from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.user.columns import candidate_columns, column_listing, contrast_columns
from layerprobe.datasets.user.delimited import filled_width
from layerprobe.datasets.user.table import NumberedRows, RawTable


def one_text_per_row(
    table: RawTable, options: Mapping[str, str]
) -> tuple[RawTable, dict[str, int], dict[str, str]] | None:
    """Give each contrasted text a row of its own, labelled with its column's name.

    Returns the new table, each role's column, and what to call those; or None if the table is of
    another kind. The texts of one row form a group, unless the table has groups of its own.
    """
    contrasted = contrast_columns(table.header, options)
    if not contrasted:
        if "contrast" in options:
            raise LayerprobeError(
                f"{table.where}: @contrast={options['contrast']} must name two columns or more, "
                f"joined by +. {column_listing(table.header)}"
            )
        return None
    width = filled_width(table.header)
    classes = [str(table.header[column]).strip() for column in contrasted]
    rows: NumberedRows = []
    for number, row in table.rows:
        if table.delimiter and filled_width(row) > width:
            raise LayerprobeError(
                f"{table.place(number)}: found {filled_width(row)} cells, but the first row has "
                f"{width}. Put quotes around any cell that holds a {table.delimiter}."
            )
        cells = [*row[:width], *[None] * (width - len(row))]
        for column, name in zip(contrasted, classes, strict=True):
            rows.append((number, [*cells, cells[column], name, table.place(number)]))
    chosen = {"text": width, "label": width + 1, "group": width + 2}
    names = {"text": "+".join(classes), "label": "column name", "group": "row number"}
    found = candidate_columns(table.header, options)
    for role in ("split", "group"):
        if found[role]:
            chosen[role], names[role] = found[role][0], str(table.header[found[role][0]]).strip()
        elif options.get(role, "none") != "none":
            raise LayerprobeError(
                f"{table.where} has no column '{options[role]}'. {column_listing(table.header)}"
            )
    header = [None if i in contrasted else name for i, name in enumerate(table.header[:width])]
    return (
        replace(table, header=[*header, None, None, None], rows=rows, delimiter=""),
        chosen,
        names,
    )
