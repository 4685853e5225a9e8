"""Writes the report of one run or several, for `layerprobe report` and `Results.report`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.core.messages import logger, warn
from layerprobe.report.comparable_runs import group_comparable
from layerprobe.report.figure_width import COLUMN, parse_width
from layerprobe.report.findings import as_paragraphs
from layerprobe.results.ownership import PAGE_MARK, check_replaceable
from layerprobe.results.reading import Run

_REPORT_FILES = ("layers.png", "report.html")


def has_report(folder: Path) -> bool:
    """Return whether a run's folder has both report.html and layers.png."""
    return all((folder / name).is_file() for name in _REPORT_FILES)


def clear_report(folder: Path) -> None:
    """Delete report.html and layers.png, so that a failed run leaves no stale report."""
    for name in _REPORT_FILES:
        (folder / name).unlink(missing_ok=True)


def report_runs(
    sources: Sequence[Run | str | Path],
    out: str | Path | None,
    exports: str | Path | None,
    width: str | float | None = None,
) -> str:
    """Write the page for one run or several, and return the findings as text.

    `sources` are runs or their folders, and `out` names the page. If `exports` names a folder, it
    gets the tables and figures for a paper, which are `width` wide: by default, one column.
    """
    inches = COLUMN if width is None else parse_width(width)
    if width is not None and not exports:
        raise LayerprobeError("--width is the width of exported figures. Add --export DIR.")
    all_runs = [source if isinstance(source, Run) else Run(source) for source in sources]
    default = Path("comparison.html") if len(all_runs) > 1 else all_runs[0].path / "report.html"
    page, folder = local_path(out or default), local_path(exports) if exports else None
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise LayerprobeError(f"--out is {page}. Give a file name that ends in .html.")
    check_replaceable(page, PAGE_MARK)
    _check_writable(page.parent, "--out FILE.html")
    if folder:
        _check_writable(folder, "--export DIR")
    groups, reasons_apart = group_comparable(all_runs)
    for reason in reasons_apart:
        warn(reason)
    from layerprobe.report.page import write_page  # Matplotlib is slow to import

    write_page(groups, reasons_apart, page)
    logger.info(f"Saved {page}")
    if folder:
        from layerprobe.report.paper_files import write_paper_files

        write_paper_files(groups, folder, inches)
        logger.info(f"Saved tables, figures and comparisons.csv in {folder}")
    parts = []
    for number, runs in enumerate(groups, 1):
        lines = []
        if reasons_apart:
            lines.append(f"Part {number}: {', '.join(str(run.path) for run in runs.members)}")
        lines += as_paragraphs(runs) or ["No cell is finished."]
        parts.append("\n".join([*lines, *runs.notes]))
    return "\n\n".join(parts)


def _check_writable(folder: Path, option: str) -> None:
    """Raise if a folder cannot be written to, so as to fail before the slow analysis."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise LayerprobeError(
            f"Cannot write in {folder}: {error.strerror}. Choose another place with {option}; "
            "runs are only read."
        ) from error
