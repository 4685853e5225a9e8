"""Writes and reads CSV files, escaping any text that a spreadsheet would run as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from layerprobe.core.files import atomic_write

_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def _escape_formula(value: object) -> object:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _is_formula(value) else value


def _is_formula(text: str) -> bool:
    # Looking past apostrophes makes the escape reversible, and leaves a word such as 's alone.
    return text.lstrip("'").startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(text)


def _write(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows(map(_escape_formula, row) for row in rows)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a UTF-8 CSV file atomically. None becomes an empty field."""
    with atomic_write(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        _write(file, columns, rows)


def csv_bytes(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Return the bytes that `write_csv` would write."""
    text = io.StringIO(newline="")
    _write(text, columns, rows)
    return text.getvalue().encode()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read a file that `write_csv` wrote. Every value comes back as text, unescaped."""
    return parse_csv(path.read_bytes())


def parse_csv(data: bytes) -> list[dict[str, str]]:
    """Parse the result of `csv_bytes`. Every value comes back as text, unescaped."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    return [
        {name: text.removeprefix("'") if _is_formula(text) else text for name, text in row.items()}
        for row in csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""), restval="")
    ]
