"""The files that a sweep, or `layerprobe report`, leaves for its reader."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.core.messages import logger
from layerprobe.report.findings import as_paragraphs
from layerprobe.report.heatmap import draw_heatmap
from layerprobe.report.merging import group_comparable
from layerprobe.report.page import write_page
from layerprobe.report.paper_files import export
from layerprobe.report.results import Results
from layerprobe.results.ownership import PAGE_MARK, check_replaceable
from layerprobe.results.reading import Run


def clear_report(folder: Path) -> None:
    """Delete report.html and layers.png, so that a failed run leaves no stale report."""
    for name in ("layers.png", "report.html"):
        (folder / name).unlink(missing_ok=True)


def write_report(results: Results) -> None:
    """Write report.html and layers.png in the run's folder."""
    if not results.table.empty:
        draw_heatmap(results._run, results.path / "layers.png")
    write_page([results._study], [], results.path / "report.html")


def report_runs(paths: Sequence[str], out: str | None, exports: str | None) -> str:
    """Write the page for one run or several, and any exports. Returns the findings as text."""
    runs = [Run(path) for path in paths]
    default = Path("comparison.html") if runs[1:] else runs[0].path / "report.html"
    page, folder = local_path(out or default), local_path(exports) if exports else None
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise LayerprobeError(f"--out is {page}. Give a file name that ends in .html.")
    check_replaceable(page, PAGE_MARK)
    _check_writable(page.parent, "--out FILE.html")
    if folder:
        _check_writable(folder, "--export DIR")
    studies, apart = group_comparable(runs)
    for reason in apart:
        logger.warning(f"Warning: {reason}")
    write_page(studies, apart, page)
    logger.info(f"Saved {page}")
    if folder:
        export(studies, folder)
        logger.info(f"Saved tables, figures and comparisons.csv in {folder}")
    parts = []
    for number, study in enumerate(studies, 1):
        heading = f"Part {number}: {', '.join(str(run.path) for run in study.runs)}"
        lines = as_paragraphs(study) or ["No cell is finished."]
        parts.append("\n".join([*[heading] * bool(apart), *lines, *study.notes]))
    return "\n\n".join(parts)


def _check_writable(folder: Path, option: str) -> None:
    """Before the analysis, which can take a while."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise LayerprobeError(
            f"Cannot write in {folder}: {error.strerror}. Choose another place with {option}; "
            "runs are only read."
        ) from error
