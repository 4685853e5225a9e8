"""The `extract` command."""

from typing import Annotated, Any

from typer import Option

from layerprobe.cli.options import TASKS_HELP, DryRunFlag, EncoderArgument, takes
from layerprobe.options import SharedOptions, option_names


@takes(
    *("layers", "tasks", "pooling", "out"),
    *option_names(SharedOptions),
    tasks={"default": None, "help": f"{TASKS_HELP} Default: starter."},
    out={"help": "The store's folder. Default: in the cache."},
    keep={"default": "tokens"},
)
def extract(
    encoder: EncoderArgument,
    text: Annotated[str | None, Option(help="A file with one sentence on each line.")] = None,
    pretokenized: Annotated[
        bool, Option("--pretokenized", help="Spaces already separate the words of --text.")
    ] = False,
    dry_run: DryRunFlag = False,
    **options: Any,
) -> None:
    """Store an encoder's activations, and print the store's path."""
    from layerprobe import api

    keywords = {"encoder": encoder, "text": text, "pretokenized": pretokenized, **options}
    if dry_run:
        print(api.describe_extraction(keywords))
    else:
        print(api.extract(**keywords).path)
