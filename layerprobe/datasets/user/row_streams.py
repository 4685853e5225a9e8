"""Reading a table, or a file with a text on each line, one row at a time.

Delimited text, JSON Lines, Parquet and plain text are streamed. The formats that cannot be, such as
a workbook or one JSON array, are read whole.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from layerprobe.core.compressed import (
    READ_ERRORS,
    ZIP_MAGIC,
    content_suffix,
    damaged_file_error,
    open_unpacked,
)
from layerprobe.core.errors import LayerprobeError, check_choice, first_line
from layerprobe.core.textfile import decode, decode_text
from layerprobe.datasets.user.delimited import (
    DELIMITERS,
    MAX_CHARACTERS,
    TITLE_ROWS,
    filled_width,
    parse_rows,
    read_delimited,
)
from layerprobe.datasets.user.table_files import (
    FASTTEXT_LABEL,
    JSON_SUFFIXES,
    OLD_EXCEL_MAGIC,
    json_record,
    read_table_file,
)

NumberedRow = tuple[int, Sequence[object]]
HeaderTest = Callable[[Sequence[object]], bool]
"""Says whether a row names a column of texts."""

_HEAD_BYTES = 1 << 20  # from which the encoding and the format are told
_SAMPLE_LINES = 5000  # and the quoting
_PARQUET_ROWS = 1024


@dataclass(frozen=True)
class RowStream:
    """A table's header, and a function that reads its numbered rows from the start."""

    header: Sequence[object]
    rows: Callable[[], Iterable[NumberedRow]]
    unit: str = "line"
    delimiter: str = ""
    trim_texts: bool = False
    """These three are as in `RawTable`."""


@dataclass(frozen=True)
class _Lines:
    """The lines of a text file, without their ends, read anew by each iteration."""

    path: Path
    encoding: str
    line_end: str

    def __iter__(self) -> Iterator[str]:
        with (
            open_unpacked(self.path) as (stream, _),
            io.TextIOWrapper(stream, self.encoding, "surrogateescape", self.line_end) as text,
        ):
            try:
                for number, line in enumerate(
                    iter(lambda: text.readline(MAX_CHARACTERS + 3), ""), 1
                ):
                    yield self._checked(line.rstrip("\r\n"), number)
            except READ_ERRORS as error:
                raise damaged_file_error(self.path, error) from error

    def _checked(self, line: str, number: int) -> str:
        if len(line) > MAX_CHARACTERS:
            raise LayerprobeError(
                f"{self.path}, line {number} is longer than the limit of {MAX_CHARACTERS:,} "
                "characters. Put one text on each line, and split very long documents."
            )
        if re.search("[\0\udc80-\udcff]", line):
            raise LayerprobeError(
                f"{self.path}, line {number} is not in the encoding of the lines above it. Mend "
                "that line, or save the file as UTF-8."
            )
        return line


def open_rows(path: Path, options: Mapping[str, str], is_header: HeaderTest) -> RowStream:
    """Tell a file's format from its beginning, and return its header and rows."""
    check_choice("header value", options.get("header", "auto"), ("auto", "none"))
    check_choice("format", form := options.get("format", "auto"), ("auto", "records", "lines"))
    with open_unpacked(path) as (stream, _):
        try:
            head = stream.read(_HEAD_BYTES)
            if b"\0" not in head:  # so as not to end within a character of UTF-8
                head += stream.readline(4 * MAX_CHARACTERS)
        except READ_ERRORS as error:
            raise damaged_file_error(path, error) from error
    if head.startswith(b"PAR1"):
        return _parquet(path)
    if head.startswith((ZIP_MAGIC, OLD_EXCEL_MAGIC)):
        return _whole(path, options, is_header)
    text, match, suffix = decode_text(head, path), decode(head), content_suffix(path)
    if not text:
        raise LayerprobeError(f"{path} is empty. It needs a row or a line for each text.")
    assert match is not None
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
    lines = _Lines(path, encoding, "\n" if "\n" in text else "\r")
    plain = RowStream(["text"], lambda: ((number, [line]) for number, line in enumerate(lines, 1)))
    if form == "lines":
        return plain
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or suffix in JSON_SUFFIXES:
        return _json_lines(lines) if _is_json_lines(text) else _whole(path, options, is_header)
    if re.match(rf"\s*{FASTTEXT_LABEL}", text) and "header" not in options:
        return _whole(path, {"kind": "classes"}, is_header)
    is_table = suffix in (".csv", ".tsv") or form == "records" or options.keys() - {"whitespace"}
    return _delimited(lines, options, is_header, bool(is_table)) or plain


def _whole(path: Path, options: Mapping[str, str], is_header: HeaderTest) -> RowStream:
    """Read the file as a task is read. That finds a header below a title only if it has a label."""
    table = read_table_file(path, options)
    header, rows = table.header, table.rows
    if table.trim_texts and not is_header(header) and options.get("header") != "none":
        for position, (_, row) in enumerate(rows[:TITLE_ROWS]):
            if is_header(row) and _are_titles([header, *(r for _, r in rows[:position])], row):
                header, rows = row, rows[position + 1 :]
                break
    return RowStream(header, lambda: rows, table.unit, table.delimiter, table.trim_texts)


def _are_titles(above: Sequence[Sequence[object]], header: Sequence[object]) -> bool:
    """Return whether the rows above a header are narrower, and so are not rows of the table."""

    def filled(row: Sequence[object]) -> int:
        return sum(cell is not None and bool(str(cell).strip()) for cell in row)

    return all(filled(row) < filled(header) for row in above)


def _parquet(path: Path) -> RowStream:
    import pyarrow
    from pyarrow import parquet

    def header_and_rows() -> Iterator[Sequence[object]]:
        try:
            with open_unpacked(path) as (stream, _):
                file = parquet.ParquetFile(stream, buffer_size=_HEAD_BYTES, pre_buffer=False)
                yield file.schema_arrow.names
                for batch in file.iter_batches(_PARQUET_ROWS):
                    yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except (pyarrow.ArrowException, OSError) as error:
            raise LayerprobeError(
                f"{path} is truncated or not Parquet ({first_line(error)}). Save it again."
            ) from error

    header = next(header_and_rows())
    return RowStream(header, lambda: islice(enumerate(header_and_rows()), 1, None), "row")


def _is_json_lines(text: str) -> bool:
    """Return whether the first line is a record, and not all or part of an object of columns."""
    line, *rest = re.split("[\r\n]", text.strip(), maxsplit=1)
    try:
        first = json_record(line, "")
    except LayerprobeError:
        return False
    are_columns = {type(value) for value in first.values()} in ({dict}, {list})
    return bool(rest) or not are_columns or "messages" in first


def _json_lines(lines: _Lines) -> RowStream:
    def records() -> Iterator[tuple[int, Mapping[str, object]]]:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield number, json_record(line, f"{lines.path}, line {number}")

    names = list(dict.fromkeys(chain.from_iterable(record for _, record in records())))
    return RowStream(names, lambda: ((n, [*map(record.get, names)]) for n, record in records()))


def _delimited(
    lines: _Lines, options: Mapping[str, str], is_header: HeaderTest, is_table: bool
) -> RowStream | None:
    """Return the rows of delimited text, or None if the file is plain text after all."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    sample = list(islice(lines, _SAMPLE_LINES))
    found = _find_header(sample, lines.path, options, is_header, is_table)
    if found is None:
        return None
    delimiter, start = found
    quoting = _quoting(sample, start, delimiter, lines.path, options)

    def parsed() -> Iterator[NumberedRow]:
        return _parse(lines, start, delimiter, quoting, lines.path)

    _, header = next(parsed())
    skipped = 1
    if options.get("header") == "none":
        header, skipped = [str(number) for number in range(1, len(header) + 1)], 0

    def rows() -> Iterator[NumberedRow]:
        for number, cells in islice(parsed(), skipped, None):
            # An empty line is an empty text if there is one column, and otherwise no row at all.
            if len(header) == 1 or len(cells) > 1 or filled_width(cells):
                yield number, cells

    return RowStream(header, rows, "line", delimiter, trim_texts=True)


def _find_header(
    sample: Sequence[str],
    path: Path,
    options: Mapping[str, str],
    is_header: HeaderTest,
    is_table: bool,
) -> tuple[str, int] | None:
    """Return the delimiter's name and the index of the first line to read, if this is a table."""
    names = sorted(DELIMITERS, key=lambda name: name != "tab" or content_suffix(path) != ".tsv")
    if "delimiter" in options:
        check_choice("delimiter", options["delimiter"], DELIMITERS)
        names = [options["delimiter"]]
    filled = list(islice((i for i, line in enumerate(sample) if line.strip()), TITLE_ROWS))

    def cells(index: int, name: str) -> list[str]:
        with suppress(csv.Error):
            return next(csv.reader([sample[index]], delimiter=DELIMITERS[name]))
        return []

    if options.get("header") != "none":
        for index in filled:
            for name in sorted(names, key=lambda name: -len(cells(index, name))):
                row = cells(index, name)
                # A sentence may list a word such as "message" between two commas.
                is_regular = name == "tab" or all(len(cells(i, name)) == len(row) for i in filled)
                if is_header(row) and (is_table or (len(row) > 1 and is_regular)):
                    above = [cells(i, name) for i in filled if i < index]
                    if _are_titles(above, row) or (len(row) > 1 and not sample[index - 1].strip()):
                        return name, index
    if not is_table:
        return None
    if not filled:
        raise LayerprobeError(f"{path} is empty. It needs a header, and a row for each text.")
    return max(names, key=lambda name: min(len(cells(i, name)) for i in filled)), filled[0]


def _quoting(
    sample: Sequence[str], start: int, delimiter: str, path: Path, options: Mapping[str, str]
) -> tuple[bool, bool]:
    """Return whether cells are quoted, and whether spaces before them are skipped, as in a task."""
    sample = [""] * start + list(sample[start:])
    if len(sample) == _SAMPLE_LINES:  # it must not end within a quoted cell
        quotes = sum(line.count('"') for line in sample)
        while quotes % 2:
            quotes -= sample.pop().count('"')
    as_task = {**options, "delimiter": delimiter, "header": "none"}
    expected, _ = read_delimited(sample or ["-"], as_task, str(path))
    is_quoted = options.get("quotes") != "no"
    for quoting in ((is_quoted, False), (is_quoted, True), (False, False)):
        with suppress(LayerprobeError):
            rows = _parse(sample, start, delimiter, quoting, path)
            if [row for row in rows if filled_width(row[1])] == expected:
                return quoting
    return is_quoted, False


def _parse(
    lines: Iterable[str], start: int, delimiter: str, quoting: tuple[bool, bool], path: Path
) -> Iterator[NumberedRow]:
    """Yield the rows from the line with the index `start` on, empty ones included."""
    is_quoted, skips_spaces = quoting
    return parse_rows(lines, start, delimiter, is_quoted, str(path), skip_spaces=skips_spaces)
