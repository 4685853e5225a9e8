"""Formats tables and figures as LaTeX, with all text escaped, for booktabs, graphicx and T1."""

import re
import unicodedata
from collections.abc import Sequence

from layerprobe.report.figure_width import PAGE, spans_columns
from layerprobe.report.phrases import printable
from layerprobe.report.table_layout import Row, Subheading, lay_out
from layerprobe.report.tables import ReportTable, TableValue

_MOST_WAITING_FLOATS = 16  # LaTeX stops with an error if too many wait for a page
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


def _row(row: Row | Subheading, alignments: Sequence[str], anchor: str) -> str:
    """Return a row whose entries, of several lines each, line up at the top `t` or bottom `b`."""
    if isinstance(row, Subheading):
        text = r"\quad" * row.level + rf"\textit{{{escape(row.text)}}}"
        return rf"\multicolumn{{{len(alignments)}}}{{@{{}}l}}{{{text}}} \\"
    cells = []
    for lines, alignment in zip(row, alignments, strict=True):
        cell = r"\\".join(map(_entry, lines))
        if len(lines) > 1:
            cell = rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{cell}\end{{tabular}}"
        cells.append(cell)
    return " & ".join(cells) + r" \\"


def _label(kind: str, name: str, subfolder: str) -> str:
    return rf"\label{{{kind}:{subfolder}{'-' if subfolder else ''}{name}}}"


def latex_table(table: ReportTable, notes: Sequence[str], subfolder: str = "") -> str:
    """Return a table as one float for each page of rows, with the label `tab:KEY`.

    A table that is too wide for one column of two is a `table*`. If its numbers alone are too wide
    for that, it is scaled down. `subfolder` keeps apart the labels of an export's parts.
    """
    if not table.rows:
        return ""
    layout = lay_out(table)
    alignments = ["r" if numeric else "l" for numeric in layout.numeric]
    environment, placement = ("table*", "tp") if layout.is_wide else ("table", "htbp")
    lines = []
    for number, page in enumerate(layout.pages, 1):
        title, key = f"{table.title}.", table.key
        if number > 1:
            title, key = f"{table.title}, continued.", f"{key}-continued-{number}"
        caption = " ".join([title, table.about, *notes])
        lines += [
            rf"\begin{{{environment}}}[{placement}]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_caption(caption)}}}{_label('tab', key, subfolder)}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(alignments)}}}",
            r"\toprule",
            _row(layout.header, alignments, "b"),
            r"\midrule",
            *(_row(row, alignments, "t") for row in page),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{environment}}}",
        ]
        if number % _MOST_WAITING_FLOATS == 0:
            lines.append(r"\clearpage")
    return "\n".join(lines) + "\n"


def _caption(text: str) -> str:
    """Escape a caption, and let a line end inside a long name, which TeX cannot hyphenate."""
    words = []
    for word in printable(text).split(" "):
        if len(word) > 20:
            words.append(r"\allowbreak{}".join(map(escape, re.split(r"(?<=[/@_=])(?=\w)", word))))
        elif word.startswith("-"):  # such as --limit and ->, which must not be split
            words.append(rf"\mbox{{{escape(word)}}}")
        else:
            words.append(escape(word))
    return " ".join(words)


def latex_figure(name: str, caption: str, subfolder: str, *, wide: bool) -> str:
    r"""Return the float for the figure NAME.pdf, unscaled and with the label `fig:NAME`.

    A `wide` one spans both columns. The file is named from the export's folder, so that one
    `\graphicspath` serves all its parts.
    """
    environment = "figure*" if wide else "figure"
    path = f"{subfolder}/{name}" if subfolder else name
    lines = [
        r"% Needs graphicx, and \graphicspath{{DIR/}} with the folder that --export named.",
        rf"\begin{{{environment}}}[tp]",
        r"\centering",
        rf"\includegraphics{{{path}.pdf}}",
        rf"\caption{{{_caption(caption)}}}{_label('fig', name, subfolder)}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def latex_figures_document(names: Sequence[str], width: float, subfolder: str) -> str:
    """Return a two-column document that inputs the named floats of figures `width` inches wide."""
    text_width = max(width if spans_columns(width) else 2 * width + 0.24, PAGE)
    page = f"paperwidth={text_width + 2:.2f}in,paperheight=11.7in,margin=0.99in,columnsep=0.24in"
    preamble = [r"\graphicspath{{../}}"] if subfolder else []
    return _document(names, "[twocolumn]", page, preamble)


def latex_document(names: Sequence[str]) -> str:
    """Return a document that inputs the named table files, to preview them."""
    return _document(names, "", "margin=2cm", [])


def _document(names: Sequence[str], options: str, page: str, preamble: Sequence[str]) -> str:
    lines = [
        rf"\documentclass{options}{{article}}",
        r"\usepackage[T1]{fontenc}",
        rf"\usepackage[{page}]{{geometry}}",
        r"\usepackage{booktabs,graphicx}",
        r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}",
        *preamble,
        r"\begin{document}",
        *(rf"\input{{{name}}}\clearpage" for name in names),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"
