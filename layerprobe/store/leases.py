"""Lease files, which mark a store as in use so that jobs and pruning keep out of each other's way.

Each process that uses a store keeps an empty hidden file in it, and renews that file's time. A job
and a prune each write their lease first and then look for the other's, so at least one sees the
other. That needs no lock.
"""

import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.files import StoragePath, files_in, slug
from layerprobe.core.process_ids import PROCESS_ID, is_running, new_process_id
from layerprobe.core.urls import FileInfo, Url

RENEW_SECONDS = 30.0
EXPIRY_SECONDS = 600.0
_NAME = re.compile(rf"\.(job|prune)-({PROCESS_ID})-on-([\w.+-]+)\.lease")


class Lease(NamedTuple):
    """One process's claim on a store, as read from the name and time of its lease file."""

    name: str
    purpose: str
    """'job' or 'prune'."""
    holder: str
    """The process, in words for a message."""
    live: bool
    """Whether the process is running or, if that is unknown, has renewed the lease recently."""


def leases_among(files: Mapping[str, FileInfo], our_lease: str = "") -> list[Lease]:
    """Return the leases in a listing of a store's files, apart from the one named `our_lease`.

    If ours is listed, its time stands for the present, so that ages follow the storage's clock.
    """
    now = files[our_lease].modified if our_lease in files else time.time()
    found = []
    for name, entry in files.items():
        if name != our_lease and not entry.link and (match := _NAME.fullmatch(name)):
            purpose, process_id, host = match.groups()
            live = is_running(process_id, entry.modified)
            if live is None:
                live = now - entry.modified < EXPIRY_SECONDS
            pid = process_id.split("-")[1]
            found.append(Lease(name, purpose, f"{purpose} {pid} on {host}", live))
    return found


def other_leases(store: StoragePath, our_lease: str) -> list[Lease]:
    """List a store and return its leases, live or not, apart from the one named `our_lease`."""
    return leases_among(files_in(store, deep=False), our_lease)


@contextmanager
def leasing(store: StoragePath, purpose: str) -> Iterator[str]:
    """Hold a lease on a store during the block, and yield its file name.

    `purpose` is 'job' or 'prune'. If no lease can be written, the block runs without one.
    """
    path = store / f".{purpose}-{new_process_id()}-on-{slug(socket.gethostname())}.lease"
    is_new_folder = isinstance(store, Path) and not store.exists()
    done = threading.Event()

    def keep_renewing() -> None:
        while not done.wait(RENEW_SECONDS):
            _renew(path)

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        _renew(path)
        yield path.name
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):
            path.unlink(missing_ok=True)
            if is_new_folder and isinstance(store, Path):
                store.rmdir()  # succeeds only if nothing was stored; others may need the cache


def _renew(path: StoragePath) -> None:
    """Create a lease file, or set its time to now. Failures are ignored."""
    with suppress(OSError):
        if isinstance(path, Url):
            path.write_bytes(b"")
            return
        for _ in range(3):  # another holder may be removing the empty folder
            with suppress(FileNotFoundError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                return
