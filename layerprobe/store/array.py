"""One layer's sharded array: which shards are whole, and reading them with their checksums.

Zarr reads a missing shard as zeros, so reads come through here and are checked against records.
"""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.files import (
    StoragePath,
    create_json,
    file_info,
    files_in,
    read_json,
    write_json,
)
from layerprobe.core.hashing import digest
from layerprobe.core.urls import Url, map_concurrently
from layerprobe.store.layout import CRC_BYTES, ArrayLayout
from layerprobe.store.records import DamagedStore, checksum, group_attributes, retries

_CHUNKS_FOR_TWO = 4
_CHUNKS_PER_REQUEST = 4
_CHUNKS_PER_CHECK = 32  # of an object; a file is checked a chunk at a time
_TURNS_TO_READ = 6  # about a second
_NO_RECORD = "is unfinished: it has no record"


class _OtherVersion(DamagedStore):
    """A sound chunk, but not the record's. Another run may be about to write its own record."""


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

    def __init__(self, part: StoragePath, name: str, layout: ArrayLayout) -> None:
        self.path = part / name
        self.layout = layout
        # Ties a record to this array and layout, so that a stale or misplaced one does not count.
        self._stamp = digest([asdict(layout), part.name, name])
        self._known: dict[int, list[int]] = {}  # records, to spare round trips

    @classmethod
    def open(cls, part: StoragePath, name: str) -> "ShardedArray | None":
        """The array, or None if its metadata is absent or unreadable."""
        try:
            return cls(part, name, ArrayLayout(**group_attributes(part / name) or {}))
        except TypeError:
            return None

    @classmethod
    def create(cls, part: StoragePath, name: str, layout: ArrayLayout) -> "ShardedArray":
        """Declare an array. Another run's layout for the same values stands, as does float32."""
        array = cls(part, name, layout)
        return cls(part, name, array.declare())

    def declare(self) -> ArrayLayout:
        """Write the metadata, unless it is there or gives way to float32. Returns what holds."""
        ours, found = self.layout, ShardedArray.open(self.path.parent, self.path.name)
        if found is None:
            create_json(self.path / "zarr.json", ours.zarr_metadata())
            found = ShardedArray.open(self.path.parent, self.path.name)
        if found is not None:
            theirs = found.layout
            alike = (theirs.axis, theirs.rows, theirs.width) == (ours.axis, ours.rows, ours.width)
            if alike and theirs.token_dtype in (ours.token_dtype, "float32"):
                return theirs
        write_json(self.path / "zarr.json", ours.zarr_metadata())  # earlier shards stop counting
        return ours

    def shard_path(self, shard: int) -> StoragePath:
        return self.path / f"c/{shard}/0"

    def record_path(self, shard: int) -> StoragePath:
        return self.path / f"records/{shard}.json"

    def commit(self, shard: int, checksums: list[int]) -> None:
        """Record a shard as present. Call this only after its file is in place."""
        record = {"array": self._stamp, "shard": shard, "crc32c": checksums}
        write_json(self.record_path(shard), record)

    def damage(self, *, deep: bool) -> dict[int, str]:
        """What is wrong with each shard that is not whole. `deep` reads every byte."""
        listed = files_in(self.path) if isinstance(self.path, Url) else None

        def check(shard: int) -> str | None:
            if listed is None:
                return self.shard_damage(shard, deep=deep)
            if f"records/{shard}.json" not in listed:
                return f"{self.shard_path(shard)} {_NO_RECORD}"
            entry = listed.get(f"c/{shard}/0")
            return self.shard_damage(shard, deep=deep, size=entry.size if entry else None)

        shards = range(self.layout.shards)
        found = map(check, shards) if deep else map_concurrently(self.path, check, shards)
        return {shard: problem for shard, problem in enumerate(found) if problem}

    def shard_damage(self, shard: int, *, deep: bool, size: int | None = None) -> str | None:
        """What is wrong with one shard, if anything. `size` is its file's, if that is known."""
        try:
            checksums = self._checksums(shard, size)
            if deep:
                self._check_bytes(shard, checksums)
        except DamagedStore as error:
            return error.summary
        return None

    def read(self, start: int, stop: int, buffer: "ReadBuffer | None" = None) -> NDArray[Any]:
        """Rows `start` to `stop`, checked. With `buffer`, they last until it is used again."""
        layout = self.layout
        first, last = start // layout.chunk_rows, -(-stop // layout.chunk_rows)
        if start == stop:
            last = first
        room = (buffer or ReadBuffer()).take((last - first) * layout.chunk_bytes)
        chunks = room.reshape(last - first, layout.chunk_bytes)
        if buffer is None or len(chunks) < _CHUNKS_FOR_TWO or isinstance(self.path, Url):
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
            self._read_patiently(shard, place, into[:count])
            chunk, into = chunk + count, into[count:]

    def _read_patiently(self, shard: int, first: int, into: NDArray[np.uint8]) -> None:
        for turn in retries(_TURNS_TO_READ):
            known = None if turn else self._known.get(shard)
            try:
                return self._read_chunks(shard, first, into, known or self._checksums(shard))
            except _OtherVersion:
                if turn == _TURNS_TO_READ - 1:
                    raise
        return None

    def _checksums(self, shard: int, size: int | None = None) -> list[int]:
        path, record = self.shard_path(shard), read_json(self.record_path(shard)) or {}
        checksums = list(record.get("crc32c", []))
        expected = (self._stamp, shard, self.layout.chunks_in(shard))
        if (record.get("array"), record.get("shard"), len(checksums)) != expected:
            raise DamagedStore(path, _NO_RECORD)
        if size is None:
            if (entry := file_info(path)) is None:
                raise DamagedStore(path, "is missing")
            size = entry.size
        if size != (whole := self.layout.file_bytes(shard)):
            raise DamagedStore(path, f"has {size} bytes instead of {whole}")
        if isinstance(path, Url):
            self._known[shard] = checksums
        return checksums

    def _read_chunks(
        self, shard: int, first: int, into: NDArray[Any], checksums: list[int]
    ) -> None:
        path, layout = self.shard_path(shard), self.layout
        step = _CHUNKS_PER_REQUEST if isinstance(path, Url) else len(into)

        def read(start: int) -> None:
            chunks, offset = into[start : start + step], (first + start) * layout.stride
            with _opened(path, offset, len(chunks) * layout.stride) as file:
                for place, chunk in enumerate(chunks, first + start):
                    file.readinto(chunk)
                    found = checksum(chunk)
                    sound = file.read(layout.stride - layout.chunk_bytes) == layout.trailer(found)
                    if not sound or found != checksums[place]:
                        error = _OtherVersion if sound else DamagedStore
                        raise error(path, f"fails its checksum (chunk {place})")

        map_concurrently(path, read, range(0, len(into), step))

    def _check_bytes(self, shard: int, checksums: list[int]) -> None:
        path, footer = self.shard_path(shard), self.footer(shard)
        step = min(len(checksums), _CHUNKS_PER_CHECK if isinstance(path, Url) else 1)
        buffer = np.empty((step, self.layout.chunk_bytes), np.uint8)
        for place in range(0, len(checksums), step):
            self._read_chunks(shard, place, buffer[: len(checksums) - place], checksums)
        with _opened(path, len(checksums) * self.layout.stride, len(footer)) as file:
            if file.read() != footer:
                raise DamagedStore(path, "has a damaged chunk index")

    def footer(self, shard: int) -> bytes:
        """What follows a shard's last chunk."""
        index = self.layout.shard_index(shard)
        return index + checksum(index).to_bytes(CRC_BYTES, "little")


def _opened(path: StoragePath, start: int, size: int) -> io.BufferedIOBase:
    """A shard, to read `size` bytes from `start` on."""
    try:
        if isinstance(path, Url):
            return io.BytesIO(path.read_bytes(start, start + size))
        file = path.open("rb")
    except FileNotFoundError:
        raise DamagedStore(path, "is missing") from None
    file.seek(start)
    return file
