"""The files that a sweep leaves for its reader."""

from pathlib import Path

from layerprobe.report.heatmap import draw_heatmap
from layerprobe.results.reading import Run


def clear_report(folder: Path) -> None:
    """They must never show an earlier command's scores."""
    (folder / "layers.png").unlink(missing_ok=True)


def write_report(folder: Path) -> None:
    """Write them for the run in `folder`."""
    run = Run(folder)
    if not run.table.empty:
        draw_heatmap(run, folder / "layers.png")
