"""Streaming rows into shards.

zarr's own writer needs a whole shard in memory and copies it several times. An uncompressed shard
is only its chunks end to end and an index, so rows can go from the batch straight to the file.
"""

import os
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.files import reserve
from layerprobe.store.array import ShardedArray
from layerprobe.store.records import checksum


class ShardWriter:
    """Writes the given shards of one array from rows that arrive in order."""

    def __init__(self, array: ShardedArray, shards: Collection[int]) -> None:
        self.array = array
        self.shards = set(shards)
        self._file: BinaryIO | None = None
        self._row = 0
        self._running = 0
        self._checksums: list[int] = []

    def write(self, start: int, values: NDArray[Any]) -> None:
        """Take the rows from `start` on. Those of other shards are passed over."""
        layout = self.array.layout
        assert values.dtype == layout.dtype and values.shape[1] == layout.width
        assert start + len(values) <= layout.rows
        row, stop = start, start + len(values)
        while row < stop:
            shard = row // layout.shard_rows
            end = min(stop, (row // layout.chunk_rows + 1) * layout.chunk_rows)
            if shard in self.shards:
                self._append(shard, row, np.ascontiguousarray(values[row - start : end - start]))
            row = end

    def close(self) -> None:
        """Let go of an unfinished shard. It has no record, so it does not count."""
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _append(self, shard: int, row: int, values: NDArray[Any]) -> None:
        layout = self.array.layout
        first, last = layout.span(shard)
        if self._file is None:
            self._file, self._row, self._checksums = self._open(shard), first, []
        assert row == self._row, "rows must arrive in order, without gaps"
        self._row += len(values)
        pieces = [values.data]
        if self._row == last:  # Zarr's chunks are all the same size
            pieces.append(memoryview(bytes(-last % layout.chunk_rows * layout.row_bytes)))
        for piece in pieces:
            self._file.write(piece)
            self._running = checksum(piece, self._running)
        if self._row == last or self._row % layout.chunk_rows == 0:
            self._file.write(layout.trailer(self._running))
            self._checksums.append(self._running)
            self._running = 0
        if self._row == last:
            self._file.write(self.array.footer(shard))
            self._file.truncate()
            self.close()
            self.array.commit(shard, self._checksums)

    def _open(self, shard: int) -> BinaryIO:
        self.array.record_path(shard).unlink(missing_ok=True)
        path = self.array.shard_path(shard)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not truncated: a second run of the same plan writes the same bytes to the same places.
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
        descriptor = os.open(path, flags, 0o666)
        reserve(descriptor, self.array.layout.file_bytes(shard))
        return os.fdopen(descriptor, "wb")
