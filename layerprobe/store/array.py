"""One layer's sharded array: which shards are whole, and reading them with their checksums.

Zarr reads a missing shard as zeros, so reads come through here and are checked against records.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.files import read_json, write_json
from layerprobe.core.hashing import digest
from layerprobe.store.layout import CRC_BYTES, Layout
from layerprobe.store.records import DamagedStore, checksum, group_attributes

_CHUNKS_FOR_TWO = 4


class ReadBuffer(threading.local):
    """Each thread's memory for read after read. Fresh pages would cost as much as filling them."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        self.helper = ThreadPoolExecutor(1)  # its thread starts on first use

    def take(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._bytes):
            self._bytes = torch.empty(size, dtype=torch.uint8).numpy()  # on a cache line
        return self._bytes[:size]


class ShardedArray:
    """A Zarr array of uncompressed chunks, with a record beside each finished shard."""

    def __init__(self, part: Path, name: str, layout: Layout) -> None:
        self.path = part / name
        self.layout = layout
        # Ties a record to this array and layout, so that a stale or misplaced one does not count.
        self._stamp = digest([asdict(layout), part.name, name])

    @classmethod
    def open(cls, part: Path, name: str) -> "ShardedArray | None":
        """The array, or None if its metadata is absent or unreadable."""
        try:
            return cls(part, name, Layout(**group_attributes(part / name) or {}))
        except TypeError:
            return None

    @classmethod
    def create(cls, part: Path, name: str, layout: Layout) -> "ShardedArray":
        """Declare an array. Shards written under another layout stop counting."""
        write_json(part / name / "zarr.json", layout.zarr_metadata())
        return cls(part, name, layout)

    def shard_path(self, shard: int) -> Path:
        return self.path / f"c/{shard}/0"

    def record_path(self, shard: int) -> Path:
        return self.path / f"records/{shard}.json"

    def commit(self, shard: int, checksums: list[int]) -> None:
        """Record a shard as present. Call this only after its file is closed."""
        record = {"array": self._stamp, "shard": shard, "crc32c": checksums}
        write_json(self.record_path(shard), record)

    def damage(self, *, deep: bool) -> dict[int, str]:
        """What is wrong with each shard that is not whole. `deep` reads every byte."""
        found = {}
        for shard in range(self.layout.shards):
            try:
                checksums = self._checksums(shard)
                if deep:
                    self._check_bytes(shard, checksums)
            except DamagedStore as error:
                found[shard] = error.summary
        return found

    def read(self, start: int, stop: int, buffer: "ReadBuffer | None" = None) -> NDArray[Any]:
        """Rows `start` to `stop`, checked. With `buffer`, they last until it is used again."""
        layout = self.layout
        first, last = start // layout.chunk_rows, -(-stop // layout.chunk_rows)
        if start == stop:
            last = first
        room = (buffer or ReadBuffer()).take((last - first) * layout.chunk_bytes)
        chunks = room.reshape(last - first, layout.chunk_bytes)
        if buffer is None or len(chunks) < _CHUNKS_FOR_TWO:
            self._read_stretch(first, chunks)
        else:  # a second core copies while this one checks
            half = len(chunks) // 2
            ahead = buffer.helper.submit(self._read_stretch, first + half, chunks[half:])
            try:
                self._read_stretch(first, chunks[:half])
            finally:
                ahead.result()
        values = chunks.view(layout.dtype).reshape(-1, layout.width)
        return values[start - first * layout.chunk_rows :][: stop - start]

    def _read_stretch(self, chunk: int, into: NDArray[np.uint8]) -> None:
        per_shard = self.layout.shard_rows // self.layout.chunk_rows
        while len(into):
            shard, place = divmod(chunk, per_shard)
            count = min(len(into), per_shard - place)
            self._read_chunks(shard, place, into[:count], self._checksums(shard))
            chunk, into = chunk + count, into[count:]

    def _checksums(self, shard: int) -> list[int]:
        path, record = self.shard_path(shard), read_json(self.record_path(shard)) or {}
        checksums = list(record.get("crc32c", []))
        expected = (self._stamp, shard, self.layout.chunks_in(shard))
        if (record.get("array"), record.get("shard"), len(checksums)) != expected:
            raise DamagedStore(path, "is unfinished: it has no record")
        if not path.is_file():
            raise DamagedStore(path, "is missing")
        if (size := path.stat().st_size) != (whole := self.layout.file_bytes(shard)):
            raise DamagedStore(path, f"has {size} bytes instead of {whole}")
        return checksums

    def _read_chunks(
        self, shard: int, first: int, into: NDArray[Any], checksums: list[int]
    ) -> None:
        with self.shard_path(shard).open("rb") as file:
            file.seek(first * self.layout.stride)
            for place, chunk in enumerate(into, first):
                file.readinto(chunk)
                trailer = self.layout.trailer(checksums[place])
                if checksum(chunk) != checksums[place] or file.read(len(trailer)) != trailer:
                    raise DamagedStore(
                        self.shard_path(shard), f"fails its checksum (chunk {place})"
                    )

    def _check_bytes(self, shard: int, checksums: list[int]) -> None:
        buffer = np.empty((1, self.layout.chunk_bytes), np.uint8)
        for place in range(len(checksums)):
            self._read_chunks(shard, place, buffer, checksums)
        footer = self.footer(shard)
        with self.shard_path(shard).open("rb") as file:
            file.seek(-len(footer), 2)
            if file.read() != footer:
                raise DamagedStore(self.shard_path(shard), "has a damaged chunk index")

    def footer(self, shard: int) -> bytes:
        """What follows a shard's last chunk."""
        index = self.layout.shard_index(shard)
        return index + checksum(index).to_bytes(CRC_BYTES, "little")
