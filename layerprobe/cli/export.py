"""The `export` command."""

from typing import Annotated, Any

from typer import Argument, Option

from layerprobe.cli.options import takes
from layerprobe.core.messages import logger


@takes("weights", "options", "special_tokens", "device")
def export(
    encoder: Annotated[
        str, Argument(metavar="ENCODER", help="A Hugging Face model's name or folder.")
    ],
    layers: Annotated[
        str, Option(metavar="LAYER", help="One layer or average: 6, -1, output, avg:1+6.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder to write, new or empty.")],
    pooling: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="mean, max, min, first (or cls), last or weighted-mean. mean+max concatenates; "
            "/l2, /dim128, /whiten and /standardize add steps. Default: the encoder's own.",
        ),
    ] = None,
    run: Annotated[
        str | None,
        Option(metavar="DIR", help="The folder of the sweep that fitted /whiten or /standardize."),
    ] = None,
    task: Annotated[
        str | None,
        Option(metavar="NAME", help="The task on which it fitted them, if it has several."),
    ] = None,
    text: Annotated[
        str | None,
        Option(metavar="FILE", help="More sentences to check the model on, one on each line."),
    ] = None,
    probe: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="A linear probe of these layers, from `export-probe`. The model then gives the "
            "probe's scores instead of vectors.",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Save a model, cut at a layer, for sentence-transformers.

    The saved model's vectors are checked against layerprobe's. `recommend` prints this command for
    the layer that it chooses.

    Examples:
      layerprobe export bert-base-uncased --layers 6 --pooling mean --out shipped
    """
    from layerprobe.exporter import public

    description = public.export(
        encoder,
        layers=layers,
        out=out,
        pooling=pooling,
        run=run,
        task=task,
        probe=probe,
        text=text,
        **options,
    )
    print(description, flush=True)
    logger.info(f"Saved the model in {out}")
