"""Markdown in which text stays text."""

import re
from collections.abc import Collection, Sequence


def plain(text: str) -> str:
    """On one line, with nothing that Markdown or HTML would act on."""
    return re.sub(r"[\\`*|<\[&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], bold: Collection[tuple[int, int]] = ()
) -> str:
    """With its columns lined up, so that it reads well unrendered too."""
    lines = [list(map(plain, line)) for line in (header, *rows)]
    for row, column in bold:
        lines[row + 1][column] = f"**{lines[row + 1][column]}**"
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
