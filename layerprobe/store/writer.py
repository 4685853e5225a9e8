"""Streaming rows into shards.

zarr's own writer needs a whole shard in memory and copies it several times. An uncompressed shard
is only its chunks end to end and an index, so rows can go from the batch straight to the file.
"""

from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.files import path_in_errors, read_json
from layerprobe.core.hashing import digest
from layerprobe.store.array import ShardedArray
from layerprobe.store.records import DamagedStore, checksum, retries
from layerprobe.store.temporary_shards import TemporaryShard


class ShardWriter:
    """Writes the given shards of one array from rows that arrive in order."""

    def __init__(self, array: ShardedArray, shards: Collection[int]) -> None:
        self.array = array
        self.shards = set(shards)
        self._draft: TemporaryShard | None = None
        self._spared: set[int] = set()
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
            if shard in self.shards and shard not in self._spared:
                self._take(shard, row, np.ascontiguousarray(values[row - start : end - start]))
            row = end

    def close(self) -> None:
        """Let go of an unfinished shard, and free its space."""
        draft, self._draft = self._draft, None
        if draft is not None:
            draft.discard()

    def _take(self, shard: int, row: int, values: NDArray[Any]) -> None:
        layout = self.array.layout
        first, last = layout.span(shard)
        try:
            if self._draft is None:
                self._draft = TemporaryShard(self.array.shard_path(shard), layout.file_bytes(shard))
                self._row, self._running, self._checksums = first, 0, []
            assert row == self._row, "rows must arrive in order, without gaps"
            with path_in_errors(self._draft.path):
                self._append(self._draft.file, shard, values)
            if self._row == last:
                self._publish(self._draft, shard)
                self.close()
        except OSError:
            self.close()
            if self.array.shard_damage(shard, deep=True):
                raise
            self._spared.add(shard)  # another run has finished it, and may have cleared our draft

    def _append(self, file: BinaryIO, shard: int, values: NDArray[Any]) -> None:
        layout = self.array.layout
        last = layout.span(shard)[1]
        self._row += len(values)
        pieces = [values.data]
        if self._row == last:  # Zarr's chunks are all the same size
            pieces.append(memoryview(bytes(-last % layout.chunk_rows * layout.row_bytes)))
        for piece in pieces:
            file.write(piece)
            self._running = checksum(piece, self._running)
        if self._row == last or self._row % layout.chunk_rows == 0:
            file.write(layout.trailer(self._running))
            self._checksums.append(self._running)
            self._running = 0
        if self._row == last:
            file.write(self.array.footer(shard))
            file.close()

    def _publish(self, draft: TemporaryShard, shard: int) -> None:
        """Put the shard in place, then its record, unless another run has got there first.

        Two runs may differ in the last bit, and one's record may land on the other's shard. So
        whoever writes a record then looks whose shard is there, and goes round again if need be.
        """
        array, tag = self.array, digest(self._checksums)
        for turn in retries():
            if array.declare() != array.layout:  # another run's stands; the caller looks again
                return
            if read_json(array.record_path(shard)):
                if not array.shard_damage(shard, deep=True):
                    return
                if not turn:  # or a kill would leave the old record beside the new shard
                    array.record_path(shard).unlink(missing_ok=True)
            draft.publish(tag)
            array.commit(shard, self._checksums)
            if draft.is_in_place(tag):
                draft.clear_rivals()
                return
        raise DamagedStore(array.shard_path(shard), "keeps being overwritten by another run")
