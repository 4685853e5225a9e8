"""Commands that show the cache, and free space in it."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from layerprobe.cli import options as shared

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Show the cache, or free space.")


@app.command("list")
def list_cache(cache: shared.Cache = None) -> None:
    """Show each store's size, parts, last use and holders, then the downloads."""
    from layerprobe.core.downloads import download_folder
    from layerprobe.store.cache import cache_path
    from layerprobe.store.listing import describe_cache, describe_downloads

    print(f"{describe_cache(cache_path(cache))}\n\n{describe_downloads(download_folder())}")


@app.command("prune")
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
    cache: shared.Cache = None,
) -> None:
    """Delete the chosen stores. With no choice, only what killed runs left behind.

    Stores in use, and files that layerprobe did not write, stay. Exits 1 if a named store stays.
    """
    from layerprobe.core.units import human_bytes
    from layerprobe.store.cache import cache_path
    from layerprobe.store.prune import PruneSelection, prune

    selection = PruneSelection(stores or (), older_than, tokens, everything)
    verb, freed, refused = "would delete" if dry_run else "deleted", 0, False
    for each in prune(cache_path(cache), selection, dry_run=dry_run):
        if each.kept_because:
            print(f"{each.name}: kept, as {each.kept_because}")
            refused = True
            continue
        rest = f"; {each.foreign} file(s) that are not layerprobe's stay" * bool(each.foreign)
        amount = f"{each.files} file(s), {human_bytes(each.size)}"
        print(f"{each.name}: {verb} the {each.what}, {amount}{rest}")
        freed += each.size
    print(f"{'Would free' if dry_run else 'Freed'} {human_bytes(freed)}.")
    if stores and refused:
        raise Exit(1)
