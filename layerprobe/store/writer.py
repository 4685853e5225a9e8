"""Streams a layer's rows into shard files, and publishes each atomically with its checksums.

zarr's own writer needs a whole shard in memory and copies it several times. An uncompressed shard
is only its chunks end to end and an index, so rows can go from the batch straight to the file.
"""

import os
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.files import (
    StoragePath,
    atomic_write,
    path_in_errors,
    read_json,
    try_preallocate,
)
from layerprobe.core.hashing import digest
from layerprobe.core.process_ids import is_running, new_process_id
from layerprobe.core.urls import Url
from layerprobe.store.array import ShardedArray
from layerprobe.store.integrity import DamagedStore, checksum, retries
from layerprobe.store.managed_files import TEMPORARY_SHARD

_IDLE_SECONDS = 60


class TemporaryShard:
    """A shard that is being written, in a file private to one writer so that two never mix.

    Write to `file`, close it, and call `publish`. The file lies beside the shard. For object
    storage it lies in the temporary folder, which keeps it out of memory.
    """

    def __init__(self, shard: StoragePath, size: int) -> None:
        self._shard = shard
        remote = isinstance(shard, Url)
        folder = Path(tempfile.gettempdir()) if isinstance(shard, Url) else shard.parent
        folder.mkdir(parents=True, exist_ok=True)
        _delete_stale_files(folder, idle=False)
        self.path = folder / f".layerprobe-{new_process_id()}.draft"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        descriptor = os.open(self.path, flags, 0o600 if remote else 0o666)
        try_preallocate(descriptor, size)
        self.file = os.fdopen(descriptor, "wb")
        self._file_status = os.fstat(descriptor)

    def publish(self, tag: str) -> None:
        """Make this file the shard, atomically. The file stays, in case that must be done again.

        `tag` identifies the content, so that `is_in_place` can recognise it in object storage.
        """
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
        """Return whether the shard is known to be the file that was published with `tag`."""
        if isinstance(self._shard, Url):
            return self._shard.tag() == tag
        return os.path.samestat(self._file_status, self._shard.stat())

    def delete_leftovers(self) -> None:
        """Delete the temporary files that killed writers on other machines left beside the shard.

        Call this once the shard is complete. It deletes this writer's temporary file too.
        """
        if isinstance(self._shard, Path):
            self.discard()
            _delete_stale_files(self.path.parent, idle=True)

    def discard(self) -> None:
        """Close and delete the temporary file. A published shard is not affected."""
        with suppress(OSError):  # on a full disk, closing fails as writing did
            self.file.close()
        self.path.unlink(missing_ok=True)


def _delete_stale_files(folder: Path, *, idle: bool) -> None:
    """Delete the temporary shards of dead processes in a folder.

    With `idle`, also delete those not written to lately by a process that cannot be checked, such
    as one on another machine.
    """
    if not os.access(folder, os.R_OK):
        return
    for path in folder.iterdir():
        if match := TEMPORARY_SHARD.fullmatch(path.name):
            with suppress(OSError):
                written = path.stat().st_mtime
                running = is_running(match[1], written)
                is_idle = running is None and time.time() - written > _IDLE_SECONDS
                if running is False or (idle and is_idle):
                    path.unlink()


class ShardWriter:
    """Writes the given shards of one array from rows that arrive in order."""

    def __init__(self, array: ShardedArray, shards: Collection[int]) -> None:
        self.array = array
        self.shards = set(shards)
        self._temporary: TemporaryShard | None = None
        self._finished_elsewhere: set[int] = set()
        self._next_row = 0
        self._chunk_checksum = 0
        self._checksums: list[int] = []

    def write(self, start: int, values: NDArray[Any]) -> None:
        """Write `values`, (rows, width), from row `start` on. Rows of other shards are skipped."""
        layout = self.array.layout
        assert values.dtype == layout.dtype and values.shape[1] == layout.width
        assert start + len(values) <= layout.rows
        row = start
        stop = start + len(values)
        while row < stop:
            shard = row // layout.shard_rows
            end = min(stop, (row // layout.chunk_rows + 1) * layout.chunk_rows)
            if shard in self.shards and shard not in self._finished_elsewhere:
                self._write_to_shard(
                    shard, row, np.ascontiguousarray(values[row - start : end - start])
                )
            row = end

    def close(self) -> None:
        """Discard the shard that is being written, if any, and free its space."""
        temporary = self._temporary
        self._temporary = None
        if temporary is not None:
            temporary.discard()

    def _write_to_shard(self, shard: int, row: int, values: NDArray[Any]) -> None:
        """Add rows of a single chunk to a shard, and publish the shard if they are its last."""
        layout = self.array.layout
        first, last = layout.span(shard)
        try:
            if self._temporary is None:
                self._temporary = TemporaryShard(
                    self.array.shard_path(shard), layout.file_bytes(shard)
                )
                self._next_row = first
                self._chunk_checksum = 0
                self._checksums = []
            assert row == self._next_row, "rows must arrive in order, without gaps"
            with path_in_errors(self._temporary.path):
                self._append(self._temporary.file, shard, values)
            if self._next_row == last:
                self._publish(self._temporary, shard)
                self.close()
        except OSError:
            self.close()
            if self.array.shard_damage(shard, deep=True):
                raise
            # Another run has finished the shard, and may have deleted our temporary file.
            self._finished_elsewhere.add(shard)

    def _append(self, file: BinaryIO, shard: int, values: NDArray[Any]) -> None:
        """Write rows to the file, with a checksum after each chunk and a footer after the last."""
        layout = self.array.layout
        last = layout.span(shard)[1]
        self._next_row += len(values)
        pieces = [values.data]
        if self._next_row == last:  # Zarr's chunks are all the same size
            pieces.append(memoryview(bytes(-last % layout.chunk_rows * layout.row_bytes)))
        for piece in pieces:
            file.write(piece)
            self._chunk_checksum = checksum(piece, self._chunk_checksum)
        if self._next_row == last or self._next_row % layout.chunk_rows == 0:
            file.write(layout.trailer(self._chunk_checksum))
            self._checksums.append(self._chunk_checksum)
            self._chunk_checksum = 0
        if self._next_row == last:
            file.write(self.array.footer(shard))
            file.close()

    def _publish(self, temporary: TemporaryShard, shard: int) -> None:
        """Put the shard in place and then its record, unless another run has got there first.

        Two runs may differ in the last bit, and one's record may land on the other's shard. So
        whoever writes a record then checks whose shard is there, and tries again if need be.
        """
        array = self.array
        tag = digest(self._checksums)
        for attempt in retries():
            if array.declare() != array.layout:  # another run's layout won; the caller rechecks
                return
            if read_json(array.record_path(shard)):
                if not array.shard_damage(shard, deep=True):
                    return
                if attempt == 0:  # or a kill would leave the old record beside the new shard
                    array.record_path(shard).unlink(missing_ok=True)
            temporary.publish(tag)
            array.commit(shard, self._checksums)
            if temporary.is_in_place(tag):
                temporary.delete_leftovers()
                return
        raise DamagedStore(array.shard_path(shard), "keeps being overwritten by another run")
