"""Formats tables as LaTeX, with all text escaped. They need booktabs, graphicx and T1 fonts."""

import re
import unicodedata
from collections.abc import Sequence

from layerprobe.report.phrases import printable
from layerprobe.report.tables import ReportTable, TableValue

_ROWS_PER_PAGE = 36
_SPECIAL = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ or a rule, they would begin an option
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
}
# What pdfLaTeX has no glyph for: all beyond the Latin letters and common punctuation, and these.
_FOREIGN = re.compile(r"[^ -~\xa1-\u017e\u2013\u2014\u2018\u2019\u201c\u201d…]|[ĦħĸĿŀŉŦŧ]")


def escape(text: str) -> str:
    """Return text that LaTeX prints as it is.

    A character that pdfLaTeX lacks is kept for XeLaTeX and LuaLaTeX, and is otherwise printed as
    its code point.
    """
    text = unicodedata.normalize("NFC", printable(text))
    text = "".join(_SPECIAL.get(char, char) for char in text)
    text = re.sub(r"([-,'])(?=\1)", r"\1{}", text)  # or --limit would get a dash
    return _FOREIGN.sub(
        lambda char: rf"{{\ifdefined\Umathchar {char[0]}\else(U+{ord(char[0]):04X})\fi}}", text
    )


def _entry(entry: TableValue) -> str:
    if isinstance(entry, str):
        return escape(entry)
    value = rf"\textbf{{{entry.text}}}" if entry.strong else entry.text
    interval = rf" {{\scriptsize {entry.interval}}}" if entry.interval else ""
    return (value + interval).replace("-", r"\textminus{}")


def _heading(text: str, alignment: str) -> str:
    lines = r"\\".join(map(escape, text.split("\n")))
    return (
        rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{lines}\end{{tabular}}"
        if "\n" in text
        else lines
    )


def latex_table(table: ReportTable, notes: Sequence[str]) -> str:
    """Return a table as one float for each page of rows, scaled down if it is too wide."""
    alignments = ["r" if numeric else "l" for numeric in table.numeric]
    header = " & ".join(map(_heading, table.header, alignments))
    lines = []
    for start in range(0, len(table.rows), _ROWS_PER_PAGE):
        title = f"{table.title}, continued." if start else f"{table.title}."
        caption = " ".join([title, table.about, *notes])
        rows = table.rows[start : start + _ROWS_PER_PAGE]
        lines += [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{escape(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(alignments)}}}",
            r"\toprule",
            rf"{header} \\",
            r"\midrule",
            *(rf"{' & '.join(map(_entry, row))} \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def latex_document(names: Sequence[str]) -> str:
    """Return a document that inputs the named table files, to preview them."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}",
        r"\begin{document}",
        *(rf"\input{{{name}}}\clearpage" for name in names),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"
