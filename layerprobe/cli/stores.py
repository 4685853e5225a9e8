"""Commands that read a store."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from layerprobe.cli import options as shared

if TYPE_CHECKING:
    from layerprobe.extraction.activations import Store


def _open(path: str) -> "Store":
    from layerprobe.extraction.activations import Store

    return Store(path)


def pool(
    store: shared.StorePath,
    out: Annotated[str, Option(help="The .npy file to write: (rows, width), float32.")],
    layers: Annotated[str, Option(help="One layer or combination: 6, -1, concat:all.")] = "all",
    pooling: shared.Pooling = None,
    tasks: Annotated[
        str | None, Option(help="Which text, if there are several: names or ids from `info`.")
    ] = None,
    special_tokens: shared.SpecialTokens = "keep",
    word_counts: shared.WordCounts = None,
) -> None:
    """Write one variant's sentence vectors, in the input's order."""
    vectors = _open(store).pool(
        layers,
        pooling,
        tasks=tasks,
        special_tokens=special_tokens,
        word_counts=word_counts,
        out=out,
    )
    print(f"{out}: {vectors.shape[0]} rows, {vectors.shape[1]} wide")


def info(store: shared.StorePath) -> None:
    """Show what a store holds and where it came from."""
    print(_open(store))


def verify(store: shared.StorePath) -> None:
    """Check every byte of a store. Exits 1 if any is missing or damaged."""
    problems = _open(store).verify()
    print("\n".join(problems) or f"{store} is whole.")
    if problems:
        print("Run the extract command for this store again to mend it.", file=sys.stderr)
        raise Exit(1)
