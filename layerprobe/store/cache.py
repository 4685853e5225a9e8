"""Finds a store's path in the cache folder, and holds a lease on it while a job runs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath, as_storage_path, slug
from layerprobe.core.messages import logger
from layerprobe.core.urls import Url
from layerprobe.store.leases import leasing, other_leases
from layerprobe.store.managed_files import HEADER
from layerprobe.store.root import find_header

_POLL_SECONDS = 0.2


def cache_path(cache: str | StoragePath | None) -> StoragePath:
    """Return the cache folder: `--cache`, else `$LAYERPROBE_CACHE`, else `./cache`."""
    return as_storage_path(cache or os.environ.get("LAYERPROBE_CACHE") or "cache")


def store_path(
    cache: str | StoragePath | None, out: str | StoragePath | None, label: str, key: str
) -> StoragePath:
    """Return the path of a store, which need not exist yet.

    Args:
        cache: The cache folder, or None for the default.
        out: An explicit path (`--out`), which is used in place of the cache.
        label: The encoder's label, from which a new store gets the readable part of its name.
        key: The store's key. An existing store with this key is found under any name.
    """
    if out is not None:
        return as_storage_path(out)
    root = cache_path(cache)
    under_any_name: list[StoragePath] = sorted(root.glob(f"*-{key}.zarr"), key=str)
    name = slug(Path(label.split("@")[0]).name, 32)
    return under_any_name[0] if under_any_name else root / f"{name}-{key}.zarr"


@contextmanager
def using_store(store: StoragePath) -> Iterator[None]:
    """Keep `cache prune` away from a store, which need not exist yet, while a job uses it."""
    with leasing(store, "job") as our_lease:
        with suppress(OSError):
            _wait_for_prunes(store, our_lease)
        with suppress(OSError, LayerprobeError):  # it may be read-only
            _record_use(store)
        yield


def _wait_for_prunes(store: StoragePath, our_lease: str) -> None:
    """Block until no prune holds a lease on the store, then delete expired leases."""
    logged = False
    while True:
        leases = other_leases(store, our_lease)
        prunes = [lease for lease in leases if lease.live and lease.purpose == "prune"]
        if not prunes:
            break
        if not logged:
            logger.warning(f"Waiting for {prunes[0].holder} to finish with {store}.")
            logged = True
        time.sleep(_POLL_SECONDS)
    for lease in leases:
        if not lease.live:
            (store / lease.name).unlink(missing_ok=True)


def _record_use(store: StoragePath) -> None:
    """Set the header's modification time, which records when the store was last used.

    In object storage, the time can only be set by writing the object again.
    """
    if find_header(store) is not None:
        header = store / HEADER
        if isinstance(header, Url):
            header.write_bytes(header.read_bytes())
        else:
            os.utime(header)
