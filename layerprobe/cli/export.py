"""The `export` command."""

from typing import Annotated, Any

from typer import Argument, Option

from layerprobe.cli.options import takes
from layerprobe.core.messages import logger


@takes("weights", "options", "special_tokens", "device")
def export(
    encoder: Annotated[str, Argument(help="A Hugging Face name or folder.")],
    layers: Annotated[str, Option(help="One layer or average: 6, -1, output, avg:1+6.")],
    out: Annotated[str, Option(help="The folder to write. It must be new or empty.")],
    pooling: Annotated[
        str | None,
        Option(
            help="mean, max, min, first (or cls), last or weighted-mean. mean+max concatenates; "
            "/l2, /dim128, /whiten and /standardize add steps. Default: the encoder's own."
        ),
    ] = None,
    run: Annotated[
        str | None, Option(help="The folder of the sweep that fitted /whiten or /standardize.")
    ] = None,
    task: Annotated[
        str | None, Option(help="The task on which it fitted them, if it has several.")
    ] = None,
    text: Annotated[
        str | None, Option(help="More sentences to check the model on, one on each line.")
    ] = None,
    probe: Annotated[
        str | None,
        Option(help="A saved linear probe of these layers. The model then gives its scores."),
    ] = None,
    **options: Any,
) -> None:
    """Write an encoder, cut at a layer, as a sentence-transformers model, and check it."""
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
