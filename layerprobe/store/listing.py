"""Formatting the sizes of all cached stores and downloads as text, for `layerprobe cache list`."""

from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path

from layerprobe.core.files import StoragePath, files_in
from layerprobe.core.units import human_bytes
from layerprobe.core.urls import FileInfo, map_concurrently
from layerprobe.store.root import parts_of
from layerprobe.store.scan import StoreContents, stores_in


def describe_cache(cache: StoragePath) -> str:
    """Return a text that lists each store with its sizes, parts, last use and current users."""
    stores = stores_in(cache)
    size = sum(entry.size for store in stores for entry in store.files.values())
    title = f"{cache}: {len(stores)} store(s), {human_bytes(size)}"
    return "\n\n".join([title, *map(_describe_store, stores)])


def _describe_store(store: StoreContents) -> str:
    """Return one store's entry in the listing."""
    sizes: Counter[str] = Counter()
    for name, kind in store.kinds.items():
        label = "text" if kind in ("groups", "summary", "header") else kind or "not layerprobe's"
        sizes[label] += store.files[name].size
    lines = [f"{store.path.name}: {store.encoder}, {human_bytes(sizes.total())}"]
    if store.protected_because:
        return f"{lines[0]}\n  never pruned: {store.protected_because}"
    # In a store that is in use, what looks like litter is being written.
    sizes["unfinished" if store.holders else "litter"] = sizes.pop("litter", 0)
    lines.append(", ".join(f"{kind} {human_bytes(n)}" for kind, n in sizes.most_common() if n))
    if store.last_use:
        lines.append(f"last used {datetime.fromtimestamp(store.last_use):%Y-%m-%d %H:%M}")
    lines += [f"held by {holder}" for holder in store.holders]
    parts = parts_of(store.path)
    names_by_part = map_concurrently(store.path, lambda part: part.names(), parts)
    for part, names in zip(parts, names_by_part, strict=True):
        size = _size_under(store.files, f"parts/{part.key}")
        lines.append(f"part {part.key}: {', '.join(names) or 'no name'}, {human_bytes(size)}")
    return "\n  ".join(filter(None, lines))


def describe_downloads(folder: Path) -> str:
    """Return a text with the size of each folder of downloads and each converted vector table."""
    files = files_in(folder)
    size_of = partial(_size_under, files)
    tables = {name.rpartition(".")[0] for name in files if name.startswith("tables/")}
    others = {name.partition("/")[0] for name in files} - {"tables"}
    lines = [f"{folder}: downloads, {human_bytes(sum(entry.size for entry in files.values()))}"]
    lines += [f"{name}: {human_bytes(size_of(name))}" for name in sorted(others)]
    for name in sorted(tables):
        lines.append(f"{name}.*: converted word vectors, {human_bytes(size_of(name))}")
    return "\n  ".join(lines)


def _size_under(files: dict[str, FileInfo], stem: str) -> int:
    """Return the total size of the file or folder `stem`, and of the files named `stem.*`."""
    prefixes = (f"{stem}/", f"{stem}.")
    return sum(
        entry.size for name, entry in files.items() if name == stem or name.startswith(prefixes)
    )
