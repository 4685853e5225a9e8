"""Reading a table from Parquet, Excel, JSON, fastText or delimited text, as its content tells."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from layerprobe.core.compressed import ZIP_MAGIC, content_suffix, read_unpacked
from layerprobe.core.errors import LayerprobeError, check_choice, first_line
from layerprobe.core.textfile import decode_text, split_lines
from layerprobe.datasets.user.columns import (
    STRUCTURED_ROLES,
    candidate_columns,
    is_header,
    label_columns,
    structured_column,
)
from layerprobe.datasets.user.delimited import MAX_CHARACTERS, TITLE_ROWS, read_delimited
from layerprobe.datasets.user.table import NumberedRows, RawTable, table_of_records

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
FASTTEXT_LABEL = "__label__"
OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_FASTTEXT_LINE = re.compile(rf"\s*((?:{FASTTEXT_LABEL}\S+\s*)*)(?:,\s)?(.*)", re.DOTALL)


def checked_lines(text: str, path: Path) -> list[str]:
    """Split a file's text into lines, or raise if one is longer than `MAX_CHARACTERS`."""
    lines = split_lines(text, path)
    if max(map(len, lines), default=0) > MAX_CHARACTERS:
        number = next(i for i, line in enumerate(lines, 1) if len(line) > MAX_CHARACTERS)
        raise LayerprobeError(
            f"{path}, line {number} is longer than the limit of {MAX_CHARACTERS:,} characters. "
            "Put one example on each line, and split very long documents."
        )
    return lines


def read_table_file(
    path: Path, options: Mapping[str, str], *, with_numbers: bool = False
) -> RawTable:
    """Read Parquet, a workbook, JSON, fastText's lines or delimited text, compressed or not.

    Of Parquet's columns of numbers, only those with a role are read, unless `with_numbers`.
    """
    check_choice("header value", options.get("header", "auto"), ("auto", "none"))
    data = read_unpacked(path)
    if data.startswith(b"PAR1"):
        return _read_parquet(data, path, options, with_numbers)
    if data.startswith(OLD_EXCEL_MAGIC):
        raise LayerprobeError(
            f"{path} is an old or encrypted Excel file. Save it as plain .xlsx or CSV."
        )
    if data.startswith(ZIP_MAGIC):
        rows = _read_workbook(data, path, options)
        body = _body(rows, rows[-1][0] if rows else 0, options)
        header, rows = _split_header(rows, options)
        return RawTable(header, rows, str(path), trim_texts=True, body=body)
    text = decode_text(data, path)
    del data  # a large file would otherwise be held three times
    if re.match(r"\s*(\[\s*)?\{", text) or content_suffix(path) in JSON_SUFFIXES:
        return _read_json(text, path)
    lines = checked_lines(text, path)
    is_fasttext = re.match(rf"\s*{FASTTEXT_LABEL}", text) and "header" not in options
    del text
    if is_fasttext:
        return _read_fasttext(lines, path, options)
    rows, delimiter = read_delimited(lines, options, str(path))
    body = _body(rows, len(lines), options)
    header, rows = _split_header(rows, options)
    return RawTable(header, rows, str(path), "line", delimiter, trim_texts=True, body=body)


def _body(rows: NumberedRows, last: int, options: Mapping[str, str]) -> range:
    """Return the numbers of the lines below the header, which is the first of `rows`."""
    has_header = rows and options.get("header") != "none"
    return range(rows[0][0] + 1 if has_header else 1, last + 1)


def _split_header(
    rows: NumberedRows, options: Mapping[str, str]
) -> tuple[Sequence[object], NumberedRows]:
    """Return the header and the rows below it. With `header=none`, columns count from 1."""
    if not rows:
        return [], []
    _, first = rows[0]
    if options.get("header") == "none":
        return [str(index + 1) for index in range(len(first))], rows
    return first, rows[1:]


def _read_json(text: str, path: Path) -> RawTable:
    """Parse an array of records, an object of columns as pandas writes it, or a record per line."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*\[", text):
            raise LayerprobeError(
                f"{path} is not a whole JSON array ({first_line(error)}). Mend it there."
            ) from error
        whole = None
    if isinstance(whole, list):
        for number, record in enumerate(whole, 1):
            if not isinstance(record, dict):
                raise LayerprobeError(
                    f"{path}, record {number} is {record!r:.40}. Make each item of the array an "
                    'object: {"text": ..., "label": ...}.'
                )
        return table_of_records(enumerate(whole, 1), str(path), "record")
    if isinstance(whole, dict) and {type(column) for column in whole.values()} in ({dict}, {list}):
        by_row: dict[object, dict[str, object]] = {}
        for name, column in whole.items():
            cells = column.items() if isinstance(column, dict) else enumerate(column)
            for key, cell in cells:
                by_row.setdefault(key, {})[name] = cell
        return table_of_records(enumerate(by_row.values(), 1), str(path), "row")
    lines = enumerate(checked_lines(text, path), 1)
    records = ((n, json_record(line, f"{path}, line {n}")) for n, line in lines if line.strip())
    return table_of_records(records, str(path), "line")


def json_record(line: str, place: str) -> Mapping[str, object]:
    """Parse one line of JSON Lines, or raise an error that begins with `place`."""
    try:
        if isinstance(value := json.loads(line), dict):
            return value
        problem = "it is not an object"
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", "it cannot be parsed")
    raise LayerprobeError(
        f'{place} is not a JSON record ({problem}). Put one {{"text": ..., "label": ...}} on each '
        "line, or all of them in one array."
    )


def _read_fasttext(lines: Sequence[str], path: Path, options: Mapping[str, str]) -> RawTable:
    """Parse lines such as `__label__food the soup was cold`."""
    rows: NumberedRows = []
    for number, line in enumerate(lines, 1):
        if match := _FASTTEXT_LINE.fullmatch(line):
            labels = sorted({word.removeprefix(FASTTEXT_LABEL) for word in match[1].split()})
            if options.get("kind") == "multilabel":
                rows.append((number, [match[2], labels or None]))
                continue
            if len(labels) > 1 and options.get("kind") != "classes":
                raise LayerprobeError(
                    f"{path}, line {number} has several labels. Add @kind=multilabel to the "
                    "file's name, or @kind=classes to make each combination a class."
                )
            rows.append((number, [match[2], "|".join(labels)]))
    return RawTable(["text", "label"], rows, str(path), "line", trim_texts=True)


def _read_parquet(
    data: bytes, path: Path, options: Mapping[str, str], with_numbers: bool
) -> RawTable:
    """Read the columns that hold strings or have a role. Others may hold images or vectors."""
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        names = file.schema_arrow.names
        wanted = {index for found in candidate_columns(names, options).values() for index in found}
        wanted.update(label_columns(names, options) if len(names) != 1 else [0])
        for role in STRUCTURED_ROLES:
            if (column := structured_column(names, role, options, str(path))) is not None:
                wanted.add(column)
        strings = pyarrow.string(), pyarrow.large_string(), pyarrow.string_view()
        for index, kind in enumerate(file.schema_arrow.types):
            is_wanted_number = with_numbers and pyarrow.types.is_primitive(kind)
            if kind in strings or pyarrow.types.is_dictionary(kind) or is_wanted_number:
                wanted.add(index)
        read = file.read([names[index] for index in sorted(wanted)]).to_pydict()
        columns = [read.get(name, [None] * file.metadata.num_rows) for name in names]
    except (pyarrow.ArrowException, OSError) as error:
        raise LayerprobeError(
            f"{path} is truncated or not Parquet ({first_line(error)}). Save it again."
        ) from error
    return RawTable(names, list(enumerate(zip(*columns, strict=True), 1)), str(path))


def _read_workbook(data: bytes, path: Path, options: Mapping[str, str]) -> NumberedRows:
    """Return the rows of the one sheet that holds the task, from its header on."""
    import openpyxl

    def rows(sheet: Any) -> Iterable[tuple[int, Sequence[object]]]:
        sheet.reset_dimensions()  # some programs record them wrongly
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(cell is not None and str(cell).strip() for cell in cells):
                yield number, cells

    def headers(sheets: Mapping[str, Any], sure: bool) -> dict[str, int]:
        """Return the number of filled rows above the header, for each sheet that has one."""
        found: dict[str, int] = {}
        for name, sheet in sheets.items():
            for start, (_, row) in enumerate(islice(rows(sheet), TITLE_ROWS)):
                if options.get("header") == "none" or is_header(row, options, sure=sure):
                    found[name] = start
                    break
        return found

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if "sheet" in options:
                check_choice("sheet", options["sheet"], sheets)
                sheets = {options["sheet"]: sheets[options["sheet"]]}
            found = headers(sheets, sure=True) or headers(sheets, sure=False)
            if len(found) > 1:
                raise LayerprobeError(
                    f"{path}: sheets {', '.join(found)} could each hold the task. Choose with "
                    f"{path.name}@sheet=NAME."
                )
            name = next(iter(found or sheets))
            return list(islice(rows(sheets[name]), found.get(name, 0), None))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise LayerprobeError(
            f"{path} is damaged or not an .xlsx workbook ({first_line(error)}). Save it again."
        ) from error
