"""What is in a cache, and in the download folder, for `layerprobe cache`."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from layerprobe.core.console import human_bytes
from layerprobe.core.files import Place, files_in
from layerprobe.core.urls import Entry, each_at
from layerprobe.store.inventory import HEADER, kind_of
from layerprobe.store.leases import Lease, leases_among
from layerprobe.store.records import group_attributes
from layerprobe.store.root import FORMAT, FORMAT_VERSION, parts_of

_CACHED_NAME = re.compile(r".+-[0-9a-f]{20}\.zarr")
_SHARD = re.compile(r"(.+)/c/(\d+)/0")


@dataclass(frozen=True)
class Stored:
    """A store's folder, as it was at one moment."""

    path: Place
    encoder: str
    files: dict[str, Entry]
    off_limits: str = ""
    """Why nothing in it may be deleted."""
    own_lease: str = ""

    @cached_property
    def leases(self) -> list[Lease]:
        return leases_among(self.files, self.own_lease)

    @property
    def holders(self) -> list[str]:
        return [lease.holder for lease in self.leases if lease.live]

    @cached_property
    def kinds(self) -> dict[str, str | None]:
        """Each file's kind, or None if it is not ours. Live leases are left out."""
        kinds = {name: kind_of(name, entry) for name, entry in self.files.items()}
        for name, kind in kinds.items():
            shard = _SHARD.fullmatch(name) if kind in ("tokens", "pooled") else None
            if shard and f"{shard[1]}/records/{shard[2]}.json" not in self.files:
                kinds[name] = "litter"
        kinds |= {lease.name: "litter" for lease in self.leases}
        live = {self.own_lease, *(lease.name for lease in self.leases if lease.live)}
        return {name: kind for name, kind in kinds.items() if name not in live}

    @property
    def last_use(self) -> float:
        """Each job renews the header's time."""
        ours = [name for name, kind in self.kinds.items() if kind not in (None, "litter")]
        return max((self.files[name].modified for name in ours), default=0)


def survey(path: Place, own_lease: str = "") -> Stored | None:
    """The store at `path`, or the beginnings of one. None if it is something else."""
    attributes = group_attributes(path) or {}
    ours, encoder = attributes.get("format") == FORMAT, str(attributes.get("encoder", "no header"))
    if not ours and not _CACHED_NAME.fullmatch(path.name):
        return None
    if isinstance(path, Path) and path.is_symlink():
        return Stored(path, encoder, {}, f"it is a link to {path.readlink()}") if ours else None
    files, why = files_in(path), ""
    if not ours and (HEADER in files or any(not name.startswith(".") for name in files)):
        why = "its zarr.json is missing or damaged"
    elif ours and (version := attributes.get("format_version")) != FORMAT_VERSION:
        why = f"it has format version {version}"
    return Stored(path, encoder, files, why, own_lease) if files else None


def stores_in(cache: Place) -> list[Stored]:
    """Every store in a cache, by name. Folders that we may not read are passed over."""

    def readable(path: Place) -> Stored | None:
        try:
            return survey(path)
        except (PermissionError, IsADirectoryError):
            return None

    paths: list[Place] = sorted(cache.glob("*"), key=str)
    return [store for store in each_at(cache, readable, paths) if store]


def describe_cache(cache: Place) -> str:
    """Each store with its sizes, parts, last use and holders."""
    stores = stores_in(cache)
    size = sum(entry.size for store in stores for entry in store.files.values())
    title = f"{cache}: {len(stores)} store(s), {human_bytes(size)}"
    return "\n\n".join([title, *map(_describe_store, stores)])


def _describe_store(store: Stored) -> str:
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
    for part, names in zip(parts, each_at(store.path, lambda p: p.names(), parts), strict=True):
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


def _size_under(files: dict[str, Entry], stem: str) -> int:
    starts = (f"{stem}/", f"{stem}.")
    return sum(each.size for name, each in files.items() if name == stem or name.startswith(starts))
