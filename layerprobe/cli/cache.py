"""Commands that show the cache, and free space in it."""

from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from layerprobe.cli.options import takes, with_verbosity

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Show the cache, or free space.")


@takes("cache")
def list_cache(**options: Any) -> None:
    """Show each store's size, parts, last use and holders, then the downloads."""
    from layerprobe.core.downloads import download_folder
    from layerprobe.store.cache import cache_path
    from layerprobe.store.listing import describe_cache, describe_downloads

    print(describe_cache(cache_path(options["cache"])), end="\n\n")
    print(describe_downloads(download_folder()))


@takes("cache")
def prune_cache(
    stores: Annotated[list[str] | None, Argument(help="Names from `cache list`.")] = None,
    older_than: Annotated[
        str | None, Option(help="Stores that have not been used for this long: 12h, 30d, 2w.")
    ] = None,
    tokens: Annotated[
        bool, Option("--tokens", help="Delete only token arrays; keep text and pooled vectors.")
    ] = False,
    everything: Annotated[bool, Option("--all", help="Every store.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and stop.")] = False,
    **options: Any,
) -> None:
    """Delete the chosen stores. With no choice, only what killed runs left behind.

    Stores in use, and files that layerprobe did not write, stay. Exits 1 if a named store stays.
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


app.command("list")(with_verbosity(list_cache))
app.command("prune")(with_verbosity(prune_cache))
