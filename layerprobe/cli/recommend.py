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
) -> None:
    """Name the best variant on dev, and the cheapest that is as good."""
    from layerprobe.recommend.output import recommendation_text

    print(recommendation_text(run, tolerance, tasks, device))
