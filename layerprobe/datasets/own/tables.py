"""Rows from each kind of file, and from tables in memory."""

import json
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice, first_line
from layerprobe.core.textfile import lines_of, read_bytes
from layerprobe.datasets.own.columns import candidates, is_header
from layerprobe.datasets.own.delimited import MAX_CHARACTERS, TITLE_ROWS, Numbered, read_delimited

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def short_lines(path: Path) -> list[str]:
    """A text file's lines, unless one is beyond the limit."""
    lines = lines_of(read_bytes(path), path)
    if max(map(len, lines), default=0) > MAX_CHARACTERS:
        number = next(i for i, line in enumerate(lines, 1) if len(line) > MAX_CHARACTERS)
        raise LayerprobeError(
            f"{path}, line {number} is longer than the limit of {MAX_CHARACTERS:,} characters. "
            "Put one example on each line, and split very long documents."
        )
    return lines


def read_file(path: Path, options: Mapping[str, str]) -> tuple[Numbered, str]:
    """The rows, header first, and what their numbers count. The content tells the format."""
    check_choice("header value", options.get("header", "auto"), ("auto", "none"))
    start = read_bytes(path, 4)
    if start == b"PAR1":
        return _parquet(path, options), "row"
    if start == _OLD_EXCEL:
        raise LayerprobeError(
            f"{path} is an old or encrypted Excel file. Save it as plain .xlsx or CSV."
        )
    if start == b"PK\x03\x04":
        rows, unit = _workbook(path, options), "row"
    else:
        lines = short_lines(path)
        first = next((line.lstrip() for line in lines if line.strip()), "")
        if first.startswith("{") or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            return _json_lines(lines, path), "line"
        rows, unit = read_delimited(lines, options, str(path)), "line"
    if options.get("header") == "none" and rows:
        rows.insert(0, (0, [str(place + 1) for place in range(len(rows[0][1]))]))
    return rows, unit


def read_memory(table: Any) -> Numbered:
    """A DataFrame, a dict of columns, or a list of dicts, (text, label) or (text, text, label)."""
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        names = list(getattr(table, "columns", table))
        if len(set(names)) < len(names):
            raise LayerprobeError("Two of the table's columns have the same name. Rename one.")
        columns = [list(table[name]) for name in names]
        if len(set(map(len, columns))) > 1:
            sizes = ", ".join(f"{n} has {len(c)}" for n, c in zip(names, columns, strict=True))
            raise LayerprobeError(f"The table's columns must be equally long, but {sizes}.")
        return [(-1, names), *enumerate(zip(*columns, strict=True))]
    if isinstance(table[0], Mapping):
        return _from_records(enumerate(table))
    header = {2: ["text", "label"], 3: ["text", "text2", "label"]}.get(len(table[0]))
    for number, row in enumerate(table):
        if not (header and isinstance(row, list | tuple) and len(row) == len(header)):
            raise LayerprobeError(
                f"Row {number} is {row!r:.60}. Every row must be (text, label), or every one "
                "(text, text, label)."
            )
    return [(-1, header or []), *enumerate(table)]


def _from_records(numbered: Iterable[tuple[int, Mapping[str, object]]]) -> Numbered:
    records = list(numbered)
    names = list(dict.fromkeys(chain.from_iterable(record for _, record in records)))
    return [(0, names), *((number, [*map(record.get, names)]) for number, record in records)]


def _json_lines(lines: Sequence[str], path: Path) -> Numbered:
    def record(number: int, line: str) -> Mapping[str, object]:
        try:
            if isinstance(value := json.loads(line), dict):
                return value
            problem = "it is not an object"
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "it cannot be parsed")
        raise LayerprobeError(
            f'{path}, line {number} is not a JSON record ({problem}). Put one {{"text": ..., '
            '"label": ...} on each line, with no brackets or commas between them.'
        )

    return _from_records((n, record(n, line)) for n, line in enumerate(lines, 1) if line.strip())


def _parquet(path: Path, options: Mapping[str, str]) -> Numbered:
    import pyarrow
    from pyarrow import parquet

    try:
        names = parquet.read_schema(path).names
        if not is_header(names, options):
            return [(0, names)]
        wanted = [names[i] for places in candidates(names, options).values() for i in places]
        columns = parquet.read_table(path, columns=list(dict.fromkeys(wanted))).to_pydict()
    except (pyarrow.ArrowException, OSError) as error:
        raise LayerprobeError(
            f"{path} is truncated or not Parquet ({first_line(error)}). Save it again."
        ) from error
    return [(0, list(columns)), *enumerate(zip(*columns.values(), strict=True), 1)]


def _workbook(path: Path, options: Mapping[str, str]) -> Numbered:
    import openpyxl

    def rows(sheet: Any) -> Iterable[tuple[int, Sequence[object]]]:
        sheet.reset_dimensions()  # some programs record them wrongly
        numbered = enumerate(sheet.iter_rows(values_only=True), 1)
        return (row for row in numbered if any(x is not None and str(x).strip() for x in row[1]))

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if "sheet" in options:
                check_choice("sheet", options["sheet"], sheets)
                sheets = {options["sheet"]: sheets[options["sheet"]]}
            starts = {
                name: next(
                    (
                        i
                        for i, row in enumerate(islice(rows(sheet), TITLE_ROWS))
                        if is_header(row[1], options)
                    ),
                    None,
                )
                for name, sheet in sheets.items()
            }
            headless = options.get("header") == "none"
            found = [name for name, start in starts.items() if headless or start is not None]
            if len(found) > 1:
                raise LayerprobeError(
                    f"{path}: sheets {', '.join(found)} could each hold the task. Choose with "
                    f"{path.name}@sheet=NAME."
                )
            name = (found or list(sheets))[0]
            return list(islice(rows(sheets[name]), 0 if headless else starts[name], None))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise LayerprobeError(
            f"{path} is damaged or not an .xlsx workbook ({first_line(error)}). Save it again."
        ) from error
