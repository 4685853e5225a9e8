"""What is in a cache, file by file."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from layerprobe.core.files import StoragePath, files_in
from layerprobe.core.urls import FileInfo, map_concurrently
from layerprobe.store.inventory import HEADER, kind_of
from layerprobe.store.leases import Lease, leases_among
from layerprobe.store.records import group_attributes
from layerprobe.store.root import FORMAT, FORMAT_VERSION

_CACHED_NAME = re.compile(r".+-[0-9a-f]{20}\.zarr")
_SHARD = re.compile(r"(.+)/c/(\d+)/0")


@dataclass(frozen=True)
class StoreContents:
    """A store's folder, as it was at one moment."""

    path: StoragePath
    encoder: str
    files: dict[str, FileInfo]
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


def scan_store(path: StoragePath, own_lease: str = "") -> StoreContents | None:
    """The store at `path`, or the beginnings of one. None if it is something else."""
    attributes = group_attributes(path) or {}
    ours, encoder = attributes.get("format") == FORMAT, str(attributes.get("encoder", "no header"))
    if not ours and not _CACHED_NAME.fullmatch(path.name):
        return None
    if isinstance(path, Path) and path.is_symlink():
        return (
            StoreContents(path, encoder, {}, f"it is a link to {path.readlink()}") if ours else None
        )
    files, why = files_in(path), ""
    if not ours and (HEADER in files or any(not name.startswith(".") for name in files)):
        why = "its zarr.json is missing or damaged"
    elif ours and (version := attributes.get("format_version")) != FORMAT_VERSION:
        why = f"it has format version {version}"
    return StoreContents(path, encoder, files, why, own_lease) if files else None


def stores_in(cache: StoragePath) -> list[StoreContents]:
    """Every store in a cache, by name. Folders that we may not read are passed over."""

    def readable(path: StoragePath) -> StoreContents | None:
        try:
            return scan_store(path)
        except (PermissionError, IsADirectoryError):
            return None

    paths: list[StoragePath] = sorted(cache.glob("*"), key=str)
    return [store for store in map_concurrently(cache, readable, paths) if store]
