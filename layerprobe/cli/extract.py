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
    seed={"help": "The seed of --limit, and of the splits of your own data."},
)
def extract(
    encoder: EncoderArgument,
    text: Annotated[
        str | None, Option(metavar="FILE", help="A text on each line, instead of --tasks.")
    ] = None,
    pretokenized: Annotated[
        bool, Option("--pretokenized", help="Spaces already separate the words of --text.")
    ] = False,
    dry_run: DryRunFlag = False,
    **options: Any,
) -> None:
    """Store a model's activations, without training probes.

    It prints the store's path, from which `pool` writes a vector for each text. `sweep` extracts
    what it needs by itself.

    Examples:
      layerprobe extract bert-base-uncased --text sentences.txt --out bert.zarr
    """
    from layerprobe import api

    keywords = {"encoder": encoder, "text": text, "pretokenized": pretokenized, **options}
    if dry_run:
        print(api.describe_extraction(keywords))
    else:
        print(api.extract(**keywords).path)
