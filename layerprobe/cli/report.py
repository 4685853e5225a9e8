"""The `report` command."""

from typing import Annotated

from typer import Argument, Option


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Folders that `sweep` wrote.")],
    out: Annotated[
        str | None,
        Option(
            metavar="FILE.html",
            help="Default: report.html in the run, or for several runs, ./comparison.html.",
        ),
    ] = None,
    export: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Also write LaTeX and Markdown tables, PDF and SVG figures, and all paired gaps.",
        ),
    ] = None,
) -> None:
    """Rebuild a run's report, or compare several runs."""
    from layerprobe.report.files import report_runs

    print(report_runs(runs, out, export))
