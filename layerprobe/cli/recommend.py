"""The `recommend` command."""

from typing import Annotated

from typer import Argument, Option


def recommend(
    run: Annotated[str, Argument(help="A sweep's folder.")],
    tolerance: Annotated[
        float, Option(help="The loss on dev, in points, that still counts as being as good.")
    ] = 1.0,
    tasks: Annotated[
        str | None, Option(help="Comma list of the run's tasks. Default: all.")
    ] = None,
    device: Annotated[str, Option(help="Where to time the encoders: auto, cpu, cuda.")] = "auto",
    cost: Annotated[
        str, Option(help="What to save first: time per text, or bytes per vector.")
    ] = "time",
) -> None:
    """Name the best variant on dev, the cheapest that is as good, and a cheaper runner-up."""
    from layerprobe.report.results import Results

    print(Results(run).recommend(tolerance=tolerance, tasks=tasks, device=device, cost=cost))
