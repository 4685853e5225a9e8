"""Tables and figures as files of their own, for a paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from layerprobe.core.files import write_text
from layerprobe.core.messages import logger
from layerprobe.report import curves, grids
from layerprobe.report.comparable_runs import GAP_COLUMNS, ComparableRuns
from layerprobe.report.figures import save_figure
from layerprobe.report.findings import as_paragraphs
from layerprobe.report.latex import latex_document, latex_table
from layerprobe.report.markdown import markdown_table, plain
from layerprobe.report.tables import ReportTable, TableValue, paper_tables, tables
from layerprobe.results.csvfile import write_csv
from layerprobe.results.ownership import adding_files
from layerprobe.results.warnings import pointer_to_warnings

_MARKS = "A box marks the choice on dev, where it stands out; a line, those not told from it."


def export(studies: Sequence[ComparableRuns], folder: Path) -> None:
    """Write every table and figure. Studies that cannot be compared each get a folder inside."""
    earlier = [*folder.glob("comparisons.csv"), *folder.glob("part-*/comparisons.csv")]
    is_export = any(path.read_bytes().startswith(b"task,encoder_a,layers_a,") for path in earlier)
    with adding_files(folder, "Choose another --export", all_ours=is_export) as new:
        for number, study in enumerate(studies, 1):
            place = new / f"part-{number}" if len(studies) > 1 else new
            notes = [f"Protocol {study.protocol['name']}."] if study.protocol["comparable"] else []
            notes += [*study.notes, *pointer_to_warnings(study.warnings, "findings.md")]
            figures = grids.grids(study)
            _write_tables(study, figures, notes, place)
            _write_figures(study, figures, notes, place)
            columns = ("task", *GAP_COLUMNS, "protocol", "data", "limit")
            write_csv(place / "comparisons.csv", columns, _comparisons(study))


def _write_tables(
    study: ComparableRuns, figures: dict[str, list[grids.Grid]], notes: Sequence[str], folder: Path
) -> None:
    made = [table for key, table in tables(study).items() if key != "scores"]
    made += paper_tables(study)
    for key in ("correlations", "mix"):
        made += (
            each.table(f"{key}-{n}", grids.ABOUT[key]) for n, each in enumerate(figures[key], 1)
        )
    for table in made:
        write_text(folder / f"{table.key}.tex", latex_table(table, notes))
        write_text(folder / f"{table.key}.md", _markdown(table, notes))
    write_text(folder / "tables.tex", latex_document([table.key for table in made]))
    # "On" comes first, or a task named "# 1" would begin a heading.
    points = "\n".join(
        f"- {'' if text.startswith('Warning: ') else 'On '}{plain(text)}"
        for text in as_paragraphs(study)
    )
    write_text(folder / "findings.md", f"## Findings\n\n{points}\n\n{plain(' '.join(notes))}\n")


def _markdown(table: ReportTable, notes: Sequence[str]) -> str:
    def text(entry: TableValue) -> str:
        return entry if isinstance(entry, str) else f"{entry.text} {entry.interval}".strip()

    bold = {
        (i, j)
        for i, row in enumerate(table.rows)
        for j, entry in enumerate(row)
        if not isinstance(entry, str) and entry.strong
    }
    body = markdown_table(table.header, [list(map(text, row)) for row in table.rows], bold)
    return f"## {plain(table.title)}\n\n{body}\n\n{plain(' '.join([table.about, *notes]))}\n"


def _write_figures(
    study: ComparableRuns, figures: dict[str, list[grids.Grid]], notes: Sequence[str], folder: Path
) -> None:
    about = {**grids.ABOUT, "curves": curves.ABOUT}
    about["heatmap"] += f" Layers run across. {_MARKS}"
    drawn: dict[str, Sequence[grids.Grid | curves.ChartGroup]] = {
        **figures,
        "curves": curves.sheets(study),
    }
    whole = [
        save_figure(content, " ".join([about[key], *notes]), folder / f"{key}-{number}")
        for key, contents in drawn.items()
        for number, content in enumerate(contents, 1)
    ]
    if not all(whole):
        logger.warning(
            "The PDF figures' font lacks some characters of your names. The SVG files have them."
        )


def _comparisons(study: ComparableRuns) -> Iterator[tuple[object, ...]]:
    for task, about in study.tasks.items():
        for row in study.paired_gaps(task):
            rounded = (float(f"{x:.6g}") if isinstance(x, float) else x for x in row)
            yield task, *rounded, study.protocol["name"], about["data"], about["limit"]
