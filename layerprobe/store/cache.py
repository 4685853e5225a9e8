"""The cache: the folder in which stores live."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath, as_storage_path, slug
from layerprobe.core.messages import logger
from layerprobe.core.urls import Url
from layerprobe.store.inventory import HEADER
from layerprobe.store.leases import leasing, other_leases
from layerprobe.store.root import find_header

_POLL_SECONDS = 0.2


def cache_path(cache: str | StoragePath | None) -> StoragePath:
    """`--cache`, or its default."""
    return as_storage_path(cache or os.environ.get("LAYERPROBE_CACHE") or "cache")


def store_path(
    cache: str | StoragePath | None, out: str | StoragePath | None, label: str, key: str
) -> StoragePath:
    """`--out`, or else where the cache has the store with this key, or will."""
    if out is not None:
        return as_storage_path(out)
    root = cache_path(cache)
    under_any_name: list[StoragePath] = sorted(root.glob(f"*-{key}.zarr"), key=str)
    name = slug(Path(label.split("@")[0]).name, 32)
    return under_any_name[0] if under_any_name else root / f"{name}-{key}.zarr"


@contextmanager
def using_store(store: StoragePath) -> Iterator[None]:
    """Keep `cache prune` away from a store, which need not exist yet, while a job uses it."""
    with leasing(store, "job") as own:
        with suppress(OSError):
            _wait_for_prunes(store, own)
        with suppress(OSError, LayerprobeError):  # it may be read-only
            _note_use(store)
        yield


def _wait_for_prunes(store: StoragePath, own: str) -> None:
    told = False
    while True:
        leases = other_leases(store, own)
        prunes = [lease for lease in leases if lease.live and lease.purpose == "prune"]
        if not prunes:
            break
        if not told:
            logger.warning(f"Waiting for {prunes[0].holder} to finish with {store}.")
            told = True
        time.sleep(_POLL_SECONDS)
    for lease in leases:
        if not lease.live:
            (store / lease.name).unlink(missing_ok=True)


def _note_use(store: StoragePath) -> None:
    """The header's time is the store's last use. An object's can only be set by writing it."""
    if find_header(store) is not None:
        header = store / HEADER
        if isinstance(header, Url):
            header.write_bytes(header.read_bytes())
        else:
            os.utime(header)
