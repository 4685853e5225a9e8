"""Formats tables as Markdown, with all text escaped."""

import re
from collections.abc import Collection, Sequence


def plain(text: str) -> str:
    """Return text on one line, with everything escaped that Markdown or HTML would act on."""
    return re.sub(r"[\\`*|<\[&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], bold: Collection[tuple[int, int]] = ()
) -> str:
    """Return a table with aligned columns. `bold` holds the (row, column) of entries to stress."""
    lines = [list(map(plain, line)) for line in (header, *rows)]
    for row, column in bold:
        lines[row + 1][column] = f"**{lines[row + 1][column]}**"
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
