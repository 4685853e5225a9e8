"""A shard while it is being written: a file of one writer's own, so that two never mix.

It lies beside the shard. For object storage it lies in the temporary folder, which keeps it out of
memory.
"""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from layerprobe.core.files import StoragePath, atomic_write, try_preallocate
from layerprobe.core.process_ids import PROCESS_ID, is_running, new_process_id
from layerprobe.core.urls import Url

DRAFT = re.compile(rf"\.layerprobe-({PROCESS_ID})\.draft")
_IDLE_SECONDS = 60


class TemporaryShard:
    """Write to `file`, close it, and publish."""

    def __init__(self, shard: StoragePath, size: int) -> None:
        self._shard = shard
        remote = isinstance(shard, Url)
        folder = Path(tempfile.gettempdir()) if isinstance(shard, Url) else shard.parent
        folder.mkdir(parents=True, exist_ok=True)
        _clear(folder, idle=False)
        self.path = folder / f".layerprobe-{new_process_id()}.draft"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        descriptor = os.open(self.path, flags, 0o600 if remote else 0o666)
        try_preallocate(descriptor, size)
        self.file, self._identity = os.fdopen(descriptor, "wb"), os.fstat(descriptor)

    def publish(self, tag: str) -> None:
        """Make it the shard, in one step. The draft stays, in case that must be done again."""
        if isinstance(self._shard, Url):
            self._shard.upload(self.path, tag)
            return
        with suppress(OSError):  # the usual case: there is no shard yet
            os.link(self.path, self._shard)
            return
        with atomic_write(self._shard) as temporary:
            try:
                os.link(self.path, temporary)
            except OSError:  # a file system without hard links
                self.path.replace(temporary)

    def is_in_place(self, tag: str) -> bool:
        """Whether the shard is known to be what we published."""
        if isinstance(self._shard, Url):
            return self._shard.tag() == tag
        return os.path.samestat(self._identity, self._shard.stat())

    def clear_rivals(self) -> None:
        """Once a shard is whole, free what writers killed on other machines left of it."""
        if isinstance(self._shard, Path):
            self.discard()
            _clear(self.path.parent, idle=True)

    def discard(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails as writing did
            self.file.close()
        self.path.unlink(missing_ok=True)


def _clear(folder: Path, *, idle: bool) -> None:
    """Delete the drafts of dead processes, and with `idle` those of silent ones elsewhere."""
    for path in folder.iterdir() if os.access(folder, os.R_OK) else ():
        if match := DRAFT.fullmatch(path.name):
            with suppress(OSError):
                written = path.stat().st_mtime
                running = is_running(match[1], written)
                silent = running is None and time.time() - written > _IDLE_SECONDS
                if running is False or (idle and silent):
                    path.unlink()
