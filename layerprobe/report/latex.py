"""Formats tables and figures as LaTeX, all text escaped. It needs booktabs, graphicx and T1 fonts."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from layerprobe.report.figure_text import broken_into_lines
from layerprobe.report.figure_width import COLUMN, PAGE, spans_columns
from layerprobe.report.phrases import printable
from layerprobe.report.tables import ReportTable, TableValue

_LINES_PER_PAGE = 40
# A table is planned in characters of \small Times in an 11-point paper, which are about 4.7 points.
_CHARACTERS_PER_INCH = 15.4
_BETWEEN_COLUMNS = 1.7
_INTERVAL_SCALE = 0.72
_SHORTEST_LINE = 9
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


def _length(entry: TableValue) -> float:
    """Return about how many characters wide an entry is."""
    if isinstance(entry, str):
        return max(map(len, entry.split("\n")))
    return len(entry.text) + _INTERVAL_SCALE * len(entry.interval)


def _column_widths(table: ReportTable) -> tuple[list[float], bool]:
    """Return how many characters each column gets, and whether the table needs the whole page.

    Long texts are wrapped, the longest first. Headings wrap to fit one column of the page, but
    other texts only to fit the page.
    """
    columns = list(zip(table.header, *table.rows, strict=True))
    natural = [max(map(_length, column)) for column in columns]
    of_rows = [max(map(_length, column[1:])) for column in columns]
    of_numbers = [
        max((_length(entry) for entry in column if not isinstance(entry, str)), default=0)
        for column in columns
    ]
    for inches, least in ((COLUMN, of_rows), (PAGE, of_numbers)):
        room = inches * _CHARACTERS_PER_INCH - _BETWEEN_COLUMNS * len(columns)
        for longest in range(int(max(natural, default=0)) + _SHORTEST_LINE, _SHORTEST_LINE - 1, -1):
            widths = [max(low, min(x, longest)) for low, x in zip(least, natural, strict=True)]
            if sum(widths) <= room:
                return widths, inches == PAGE
    return widths, True


def _lines(entry: TableValue, width: float) -> list[str]:
    """Return an entry as lines of LaTeX, with text wrapped to `width` characters."""
    if isinstance(entry, str):
        return [
            escape(line)
            for paragraph in entry.split("\n")
            for line in broken_into_lines(paragraph, lambda line: len(line) <= width)
        ]
    value = rf"\textbf{{{entry.text}}}" if entry.strong else entry.text
    interval = rf" {{\scriptsize {entry.interval}}}" if entry.interval else ""
    return [(value + interval).replace("-", r"\textminus{}")]


def _row(entries: Sequence[Sequence[str]], alignments: Sequence[str], anchor: str) -> str:
    """Return a row whose entries, of several lines each, line up at the top `t` or bottom `b`."""
    cells = []
    for lines, alignment in zip(entries, alignments, strict=True):
        cell = r"\\".join(lines)
        if len(lines) > 1:
            cell = rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{cell}\end{{tabular}}"
        cells.append(cell)
    return " & ".join(cells) + r" \\"


def _pages(heights: Sequence[int], room: int) -> Iterator[slice]:
    """Yield the rows of each page, given their heights and the room in lines."""
    start = used = 0
    for number, height in enumerate(heights):
        if used and used + height > room:
            yield slice(start, number)
            start, used = number, 0
        used += height
    yield slice(start, len(heights))


def _label(kind: str, name: str, subfolder: str) -> str:
    return rf"\label{{{kind}:{subfolder}{'-' if subfolder else ''}{name}}}"


def latex_table(table: ReportTable, notes: Sequence[str], subfolder: str = "") -> str:
    """Return a table as one float for each page of rows, with the label `tab:KEY`.

    A table that is too wide for one column of two is a `table*`. If its numbers alone are too wide
    for that, it is scaled down. `subfolder` keeps apart the labels of an export's parts.
    """
    if not table.rows:
        return ""
    alignments = ["r" if numeric else "l" for numeric in table.numeric]
    widths, is_wide = _column_widths(table)
    header, *rows = (list(map(_lines, row, widths)) for row in (table.header, *table.rows))
    header_height, *heights = (max(map(len, row)) for row in (header, *rows))
    environment, placement = ("table*", "tp") if is_wide else ("table", "htbp")
    lines = []
    for number, page in enumerate(_pages(heights, _LINES_PER_PAGE - header_height), 1):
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
            _row(header, alignments, "b"),
            r"\midrule",
            *(_row(row, alignments, "t") for row in rows[page]),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{environment}}}",
        ]
    return "\n".join(lines) + "\n"


def _caption(text: str) -> str:
    """Escape a caption, and let a line end inside a long name, which TeX cannot hyphenate."""
    words = []
    for word in printable(text).split(" "):
        pieces = re.split(r"(?<=[/@_=-])(?=\w)", word) if len(word) > 20 else [word]
        # The stretch lets such a line fall short, rather than run into the margin.
        words.append(r"\hspace{0pt plus 2em}".join(map(escape, pieces)))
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
