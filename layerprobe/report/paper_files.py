"""Writes the report's tables and figures as separate files for a paper (`report --export`)."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from layerprobe.core.files import write_text
from layerprobe.report import heatmaps
from layerprobe.report.comparable_runs import GAP_COLUMNS, ComparableRuns
from layerprobe.report.differences import difference_rows
from layerprobe.report.findings import as_paragraphs
from layerprobe.report.latex import latex_document, latex_table
from layerprobe.report.markdown import markdown_table, plain
from layerprobe.report.paper_figures import write_figures
from layerprobe.report.side_by_side import side_by_side_tables
from layerprobe.report.tables import ReportTable, TableValue, paper_tables, tables
from layerprobe.results.csvfile import write_csv
from layerprobe.results.ownership import adding_files

_NOT_IN_FIRST_RELEASE = (
    *("*.txt", "*-figure.tex", "figures.tex", "layers-*", "differences.csv"),
    "*-[0-9]*-[0-9]*.*",  # the further parts of a figure
)


def write_paper_files(groups: Sequence[ComparableRuns], folder: Path, width: float) -> None:
    """Write every table, and every figure `width` inches wide.

    Several groups of runs each get a folder inside `folder`.
    """
    earlier = [*folder.glob("comparisons.csv"), *folder.glob("part-*/comparisons.csv")]
    is_export = any(path.read_bytes().startswith(b"task,encoder_a,layers_a,") for path in earlier)
    next_step = "Choose another --export"
    with adding_files(folder, next_step, assume_ours=is_export, but=_NOT_IN_FIRST_RELEASE) as new:
        for number, runs in enumerate(groups, 1):
            subfolder = f"part-{number}" if len(groups) > 1 else ""
            notes = runs.caption_notes("findings.md")
            maps = heatmaps.all_heatmaps(runs)
            _write_tables(runs, maps, notes, new / subfolder, subfolder)
            write_figures(runs, maps, notes, width, new / subfolder, subfolder)
            columns = ("task", *GAP_COLUMNS, "protocol", "data", "limit")
            write_csv(new / subfolder / "comparisons.csv", columns, _comparisons(runs))
            if rows := list(difference_rows(runs)):
                write_csv(new / subfolder / "differences.csv", columns, rows)


def _write_tables(
    runs: ComparableRuns,
    figures: dict[str, list[heatmaps.Heatmap]],
    notes: Sequence[str],
    folder: Path,
    subfolder: str,
) -> None:
    made = [table for key, table in tables(runs).items() if key != "scores"]
    made += [*paper_tables(runs), *side_by_side_tables(runs)]
    for key in ("correlations", "mix"):
        made += (
            heatmap.table(f"{key}-{n}", heatmaps.ABOUT[key])
            for n, heatmap in enumerate(figures[key], 1)
        )
    for table in made:
        write_text(folder / f"{table.key}.tex", latex_table(table, notes, subfolder))
        write_text(folder / f"{table.key}.md", _markdown(table, notes))
    write_text(folder / "tables.tex", latex_document([table.key for table in made]))
    # "On" comes first, or a task named "# 1" would begin a heading.
    points = "\n".join(
        f"- {'' if text.startswith('Warning: ') else 'On '}{plain(text)}"
        for text in as_paragraphs(runs)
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


def _comparisons(runs: ComparableRuns) -> Iterator[tuple[object, ...]]:
    """Yield the rows of comparisons.csv."""
    for task, about in runs.tasks.items():
        for row in runs.exported_gaps(task):
            rounded = (float(f"{x:.6g}") if isinstance(x, float) else x for x in row)
            yield task, *rounded, runs.protocols[task]["name"], about["data"], about["limit"]
