"""The `export` command."""

import sys
from typing import Annotated

from typer import Argument, Option

from layerprobe.cli import options as shared


def export(
    encoder: Annotated[str, Argument(help="A Hugging Face name or folder.")],
    layers: Annotated[str, Option(help="One layer or average: 6, -1, output, avg:1+6.")],
    out: Annotated[str, Option(help="The folder to write. It must be new or empty.")],
    pooling: Annotated[
        str | None,
        Option(
            help="mean, max, min, first (or cls), last or weighted-mean. mean+max concatenates; "
            "/l2 normalises. Default: the encoder's own."
        ),
    ] = None,
    text: Annotated[
        str | None, Option(help="More sentences to check the model on, one on each line.")
    ] = None,
    weights: shared.Weights = None,
    options: shared.Set = None,
    special_tokens: shared.SpecialTokens = "keep",
    device: shared.Device = "auto",
) -> None:
    """Write an encoder, cut at a layer, as a sentence-transformers model, and check it."""
    from layerprobe.encoders.request import parse_options
    from layerprobe.export.writing import export_model
    from layerprobe.extraction.settings import Settings

    settings = Settings(
        weights, parse_options(options or []), special_tokens=special_tokens, device=device
    )
    print(export_model(encoder, layers, pooling, out, text, settings), flush=True)
    print(f"Saved the model in {out}", file=sys.stderr)
