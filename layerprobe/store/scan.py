"""Scanning a cache for stores: the files of each, their kinds, and who is using it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from layerprobe.core.files import StoragePath, files_in
from layerprobe.core.urls import FileInfo, map_concurrently
from layerprobe.store.leases import Lease, leases_among
from layerprobe.store.managed_files import HEADER, kind_of
from layerprobe.store.root import FORMAT, FORMAT_VERSION
from layerprobe.store.zarr_groups import group_attributes

_CACHED_NAME = re.compile(r".+-[0-9a-f]{20}\.zarr")
_SHARD = re.compile(r"(.+)/c/(\d+)/0")


@dataclass(frozen=True)
class StoreContents:
    """A snapshot of the files in one store's folder."""

    path: StoragePath
    encoder: str
    files: dict[str, FileInfo]
    protected_because: str = ""
    """Why nothing in the store may be deleted. It is empty if pruning is allowed."""
    our_lease: str = ""
    """The file name of this process's lease on the store, if it has one."""

    @cached_property
    def leases(self) -> list[Lease]:
        """Return the other leases on the store, live or expired."""
        return leases_among(self.files, self.our_lease)

    @property
    def holders(self) -> list[str]:
        """Return a description of each job or prune that is using the store."""
        return [lease.holder for lease in self.leases if lease.live]

    @cached_property
    def kinds(self) -> dict[str, str | None]:
        """Return each file's kind, as `kind_of` names them, or None if layerprobe did not write it.

        Shards without a record and expired leases count as 'litter'. Live leases are left out.
        """
        kinds = {name: kind_of(name, entry) for name, entry in self.files.items()}
        for name, kind in kinds.items():
            shard = _SHARD.fullmatch(name) if kind in ("tokens", "pooled") else None
            if shard and f"{shard[1]}/records/{shard[2]}.json" not in self.files:
                kinds[name] = "litter"
        kinds |= {lease.name: "litter" for lease in self.leases}
        live = {self.our_lease, *(lease.name for lease in self.leases if lease.live)}
        return {name: kind for name, kind in kinds.items() if name not in live}

    @property
    def last_use(self) -> float:
        """Return the time of the store's newest file. Each job renews the header's time."""
        ours = [name for name, kind in self.kinds.items() if kind not in (None, "litter")]
        return max((self.files[name].modified for name in ours), default=0)


def scan_store(path: StoragePath, our_lease: str = "") -> StoreContents | None:
    """List the store at `path`, even a half-created one. Return None if it is not a store."""
    attributes = group_attributes(path) or {}
    has_our_format = attributes.get("format") == FORMAT
    encoder = str(attributes.get("encoder", "no header"))
    if not has_our_format and not _CACHED_NAME.fullmatch(path.name):
        return None
    if isinstance(path, Path) and path.is_symlink():
        if not has_our_format:
            return None
        return StoreContents(path, encoder, {}, f"it is a link to {path.readlink()}")
    files = files_in(path)
    protected_because = ""
    if not has_our_format and (HEADER in files or any(not name.startswith(".") for name in files)):
        protected_because = "its zarr.json is missing or damaged"
    elif has_our_format and (version := attributes.get("format_version")) != FORMAT_VERSION:
        protected_because = f"it has format version {version}"
    return StoreContents(path, encoder, files, protected_because, our_lease) if files else None


def stores_in(cache: StoragePath) -> list[StoreContents]:
    """Scan every store in a cache, in order of name. Unreadable folders are skipped."""

    def scan_if_readable(path: StoragePath) -> StoreContents | None:
        try:
            return scan_store(path)
        except (PermissionError, IsADirectoryError):
            return None

    paths: list[StoragePath] = sorted(cache.glob("*"), key=str)
    return [store for store in map_concurrently(cache, scan_if_readable, paths) if store]
