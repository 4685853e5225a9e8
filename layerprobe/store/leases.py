"""Who is using a store. Each user keeps an empty hidden file in it, and renews that file's time.

A job and a prune each write their own file first and then look for the other's, so at least one
sees the other. That needs no lock.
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

RENEW_SECONDS, EXPIRY_SECONDS = 30.0, 600.0
_NAME = re.compile(rf"\.(job|prune)-({PROCESS_ID})-on-([\w.+-]+)\.lease")


class Lease(NamedTuple):
    """One such file."""

    name: str
    purpose: str
    """'job' or 'prune'."""
    holder: str
    live: bool


def leases_among(files: Mapping[str, FileInfo], own: str = "") -> list[Lease]:
    """Others' leases in a store's listing. Our own, if given, tells the time by their clock."""
    now, found = files[own].modified if own in files else time.time(), []
    for name, entry in files.items():
        if name != own and not entry.link and (match := _NAME.fullmatch(name)):
            purpose, owner, host = match.groups()
            live = is_running(owner, entry.modified)
            if live is None:
                live = now - entry.modified < EXPIRY_SECONDS
            found.append(Lease(name, purpose, f"{purpose} {owner.split('-')[1]} on {host}", live))
    return found


def other_leases(store: StoragePath, own: str) -> list[Lease]:
    """The leases on a store now, live or not, apart from `own`."""
    return leases_among(files_in(store, deep=False), own)


@contextmanager
def leasing(store: StoragePath, purpose: str) -> Iterator[str]:
    """Keep a lease, and yield its name. Where none can be written, go on without."""
    path = store / f".{purpose}-{new_process_id()}-on-{slug(socket.gethostname())}.lease"
    new = [each for each in path.parents if not each.exists()] if isinstance(path, Path) else []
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
            for folder in new[:1]:  # the store's, if nothing came of it; others may need the cache
                folder.rmdir()


def _renew(path: StoragePath) -> None:
    with suppress(OSError):
        if isinstance(path, Url):
            path.write_bytes(b"")
            return
        for _ in range(3):  # another holder may be removing the empty folder
            with suppress(FileNotFoundError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                return
