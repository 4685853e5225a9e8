"""A cache and the download folder in words, for `layerprobe cache list`."""

from collections import Counter
from datetime import datetime
from functools import partial
from pathlib import Path

from layerprobe.core.files import StoragePath, files_in
from layerprobe.core.units import human_bytes
from layerprobe.core.urls import FileInfo, map_concurrently
from layerprobe.store.contents import StoreContents, stores_in
from layerprobe.store.root import parts_of


def describe_cache(cache: StoragePath) -> str:
    """Each store with its sizes, parts, last use and holders."""
    stores = stores_in(cache)
    size = sum(entry.size for store in stores for entry in store.files.values())
    title = f"{cache}: {len(stores)} store(s), {human_bytes(size)}"
    return "\n\n".join([title, *map(_describe_store, stores)])


def _describe_store(store: StoreContents) -> str:
    sizes: Counter[str] = Counter()
    for name, kind in store.kinds.items():
        label = "text" if kind in ("groups", "summary", "header") else kind or "not layerprobe's"
        sizes[label] += store.files[name].size
    lines = [f"{store.path.name}: {store.encoder}, {human_bytes(sizes.total())}"]
    if store.off_limits:
        return f"{lines[0]}\n  never pruned: {store.off_limits}"
    # In a store that is in use, what looks like litter is being written.
    sizes["unfinished" if store.holders else "litter"] = sizes.pop("litter", 0)
    lines.append(", ".join(f"{kind} {human_bytes(n)}" for kind, n in sizes.most_common() if n))
    if store.last_use:
        lines.append(f"last used {datetime.fromtimestamp(store.last_use):%Y-%m-%d %H:%M}")
    lines += [f"held by {holder}" for holder in store.holders]
    parts = parts_of(store.path)
    for part, names in zip(
        parts, map_concurrently(store.path, lambda p: p.names(), parts), strict=True
    ):
        size = _size_under(store.files, f"parts/{part.key}")
        lines.append(f"part {part.key}: {', '.join(names) or 'no name'}, {human_bytes(size)}")
    return "\n  ".join(filter(None, lines))


def describe_downloads(folder: Path) -> str:
    """Each converted word-vector table, and each folder of downloads."""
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
    starts = (f"{stem}/", f"{stem}.")
    return sum(each.size for name, each in files.items() if name == stem or name.startswith(starts))
