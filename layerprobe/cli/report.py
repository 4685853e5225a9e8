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
            help="Also write LaTeX and Markdown tables, PDF and SVG figures with their captions, "
            "and all paired gaps.",
        ),
    ] = None,
    width: Annotated[
        str | None,
        Option(
            metavar="W",
            help="The width of exported figures: column (of a two-column paper; the default), "
            "page, or a length such as 3.25in, 8cm or 240pt.",
        ),
    ] = None,
) -> None:
    """Rebuild a run's report, or compare several runs."""
    from layerprobe.report.files import report_runs

    print(report_runs(runs, out, export, width))
