"""The commands that read a store: `pool`, `info` and `verify`."""

from typing import Annotated, Any

from typer import Exit, Option

from layerprobe.cli.options import StoreArgument, takes
from layerprobe.core.messages import logger


@takes(
    *("layers", "pooling", "tasks", "special_tokens", "word_counts"),
    layers={"metavar": "LAYER", "help": "One layer or combination: 6, -1, concat:all."},
    pooling={"metavar": "NAME"},
    tasks={"default": None, "help": "Which text, if there are several: names or ids from `info`."},
)
def pool(
    store: StoreArgument,
    out: Annotated[
        str, Option(metavar="FILE", help="The .npy file to write: (rows, width), float32.")
    ],
    **options: Any,
) -> None:
    """Write a vector for each text of a store, as a .npy file.

    The rows are in the order of the input.

    Examples:
      layerprobe pool bert.zarr --layers 6 --pooling mean --out vectors.npy
    """
    from layerprobe.extraction.public_store import Store

    rows, width = Store(store).pool(out=out, **options).shape
    print(f"{out}: {rows} rows, {width} wide")


def info(store: StoreArgument) -> None:
    """Show what a store holds and where it came from."""
    from layerprobe.extraction.public_store import Store

    print(Store(store))


def verify(store: StoreArgument) -> None:
    """Check a store for missing or damaged data.

    It reads every byte against its checksum, and exits with 1 if any is wrong.
    """
    from layerprobe.extraction.public_store import Store

    problems = Store(store).verify()
    print("\n".join(problems) or f"{store} is whole.")
    if problems:
        logger.warning("Run the extract command for this store again to mend it.")
        raise Exit(1)
