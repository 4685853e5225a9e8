"""The `recommend` command."""

from typing import Annotated

from typer import Option

from layerprobe.cli.options import RunArgument


def recommend(
    run: RunArgument,
    tolerance: Annotated[
        float,
        Option(metavar="POINTS", help="How far below the best dev score still counts as good."),
    ] = 1.0,
    tasks: Annotated[
        str | None,
        Option(metavar="LIST", help="The run's tasks to go by, between commas. Default: all."),
    ] = None,
    device: Annotated[
        str, Option(metavar="NAME", help="Where to time the encoders: auto, cpu or cuda.")
    ] = "auto",
    cost: Annotated[
        str, Option(metavar="WHAT", help="What to minimise: time per text, or bytes per vector.")
    ] = "time",
) -> None:
    """Name the cheapest layer that is as good as the best.

    It compares a run's layers and poolings on dev (validation) data, and times the model cut at
    each layer. It also names a cheaper runner-up, if one is likely to be within the tolerance.

    Examples:
      layerprobe recommend runs/faq --cost bytes
    """
    from layerprobe.report.results import Results

    print(Results(run).recommend(tolerance=tolerance, tasks=tasks, device=device, cost=cost))
