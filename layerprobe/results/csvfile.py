"""CSV files in which text stays text: for a spreadsheet, and when they are read back."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from layerprobe.core.files import replacing

_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def _protect(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{value}" if isinstance(value, str) and _is_formula(value) else value


def _is_formula(text: str) -> bool:
    # Looking past apostrophes makes the escape reversible, and leaves a word such as 's alone.
    return text.lstrip("'").startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(text)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8, whole or not at all. None is an empty field."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_protect, row) for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows that `write_csv` was given, as text."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            {
                name: text.removeprefix("'") if _is_formula(text) else text
                for name, text in row.items()
            }
            for row in csv.DictReader(file, restval="")
        ]
