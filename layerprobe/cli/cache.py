"""Commands that show the cache, and free space in it."""

from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from layerprobe.cli.help import CommandWithExamples
from layerprobe.cli.options import takes, with_verbosity

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Show the stored activations, or free their disk space.",
)


@takes("cache")
def list_cache(**options: Any) -> None:
    """List the stores and downloads, with their sizes.

    A store holds one encoder's activations. Each is shown with its last use, and with any process
    that is using it now.
    """
    from layerprobe.core.downloads import download_folder
    from layerprobe.store.cache import cache_path
    from layerprobe.store.listing import describe_cache, describe_downloads

    print(describe_cache(cache_path(options["cache"])), end="\n\n")
    print(describe_downloads(download_folder()))


@takes("cache")
def prune_cache(
    stores: Annotated[
        list[str] | None, Argument(metavar="STORE...", help="Names from `cache list`.")
    ] = None,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Delete stores unused for this long: 12h, 30d, 2w.")
    ] = None,
    tokens: Annotated[
        bool, Option("--tokens", help="Delete only token vectors; keep pooled ones.")
    ] = False,
    everything: Annotated[bool, Option("--all", help="Delete every store.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what would be deleted, and stop.")
    ] = False,
    **options: Any,
) -> None:
    """Delete stores to free disk space.

    If you choose none, it deletes only the unfinished files of runs that were killed. Stores in
    use, and files that layerprobe did not write, stay. Exits with 1 if a named store stays.

    Examples:
      layerprobe cache prune --older-than 30d --dry-run
    """
    from layerprobe.core.units import human_bytes
    from layerprobe.store.cache import cache_path
    from layerprobe.store.prune import PruneSelection, prune

    selection = PruneSelection(stores or (), older_than, tokens, everything)
    verb = "would delete" if dry_run else "deleted"
    freed = 0
    refused = False
    for result in prune(cache_path(options["cache"]), selection, dry_run=dry_run):
        if result.kept_because:
            print(f"{result.name}: kept, as {result.kept_because}")
            refused = True
            continue
        rest = (
            f"; {result.foreign} file(s) that are not layerprobe's stay" if result.foreign else ""
        )
        amount = f"{result.files} file(s), {human_bytes(result.size)}"
        print(f"{result.name}: {verb} the {result.what}, {amount}{rest}")
        freed += result.size
    print(f"{'Would free' if dry_run else 'Freed'} {human_bytes(freed)}.")
    if stores and refused:
        raise Exit(1)


app.command("list", cls=CommandWithExamples)(with_verbosity(list_cache))
app.command("prune", cls=CommandWithExamples)(with_verbosity(prune_cache))
