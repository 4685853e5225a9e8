"""Reading one layer's sharded array, with checksums verified, and finding its damaged shards.

A shard is complete once its record exists: a small JSON file with the checksum of each chunk. Zarr
reads a missing shard as zeros, so reads come through here and are checked against the records.
"""

from __future__ import annotations

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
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
from layerprobe.core.lazy import torch
from layerprobe.core.urls import Url, map_concurrently
from layerprobe.store.integrity import DamagedStore, checksum, retries
from layerprobe.store.layout import CRC_BYTES, ArrayLayout
from layerprobe.store.zarr_groups import group_attributes

_MIN_CHUNKS_FOR_TWO_THREADS = 4  # shorter reads do not use a second thread
_CHUNKS_PER_REQUEST = 4
_CHUNKS_PER_CHECK = 32  # in object storage; a local file is checked a chunk at a time
_READ_ATTEMPTS = 6  # about a second
_NO_RECORD = "is unfinished: it has no record"


class _RecordMismatch(DamagedStore):
    """An intact chunk that differs from the record, which another run may be about to replace."""


class ReadBuffer(threading.local):
    """Memory that successive reads reuse, with a separate buffer for each thread.

    Allocating fresh pages for each read would cost as much as filling them.
    """

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        self.second_thread = ThreadPoolExecutor(1)  # its thread starts on first use

    def take(self, size: int) -> NDArray[np.uint8]:
        """Return a (size,) view of this thread's buffer, which grows if it is too small."""
        if size > len(self._bytes):
            self._bytes = torch.empty(size, dtype=torch.uint8).numpy()  # aligned to a cache line
        return self._bytes[:size]


class ShardedArray:
    """A Zarr array of uncompressed chunks, with a record beside each finished shard."""

    def __init__(self, part: StoragePath, name: str, layout: ArrayLayout) -> None:
        self.path = part / name
        self.layout = layout
        # Ties a record to this array and layout, so that a stale or misplaced one does not count.
        self._array_digest = digest([asdict(layout), part.name, name])
        self._cached_checksums: dict[int, list[int]] = {}  # by shard, so a record is read once
        self._shard_paths: dict[int, StoragePath] = {}

    @classmethod
    def open(cls, part: StoragePath, name: str) -> ShardedArray | None:
        """Return the array at `part / name`, or None if its metadata is absent or unreadable."""
        try:
            return cls(part, name, ArrayLayout(**group_attributes(part / name) or {}))
        except TypeError:
            return None

    @classmethod
    def create(cls, part: StoragePath, name: str, layout: ArrayLayout) -> ShardedArray:
        """Create an array's metadata and return the array.

        If another run was first, the array may have that run's layout: see `declare`.
        """
        array = cls(part, name, layout)
        return cls(part, name, array.declare())

    def declare(self) -> ArrayLayout:
        """Write the array's metadata if needed, and return the layout that is then on disk.

        Existing metadata is kept if it has the same axis and shape, and its tokens have our dtype
        or float32.
        """
        ours = self.layout
        found = ShardedArray.open(self.path.parent, self.path.name)
        if found is None:
            create_json(self.path / "zarr.json", ours.zarr_metadata())
            found = ShardedArray.open(self.path.parent, self.path.name)
        if found is not None:
            theirs = found.layout
            same_shape = (theirs.rows, theirs.width) == (ours.rows, ours.width)
            same_axis = theirs.axis == ours.axis
            if same_axis and same_shape and theirs.token_dtype in (ours.token_dtype, "float32"):
                return theirs
        write_json(self.path / "zarr.json", ours.zarr_metadata())  # earlier shards stop counting
        return ours

    def shard_path(self, shard: int) -> StoragePath:
        """Return the path of the file that holds a shard's values."""
        if shard not in self._shard_paths:
            self._shard_paths[shard] = self.path / f"c/{shard}/0"
        return self._shard_paths[shard]

    def record_path(self, shard: int) -> StoragePath:
        """Return the path of the JSON file that marks a shard as complete."""
        return self.path / f"records/{shard}.json"

    def commit(self, shard: int, checksums: list[int]) -> None:
        """Write the record that marks a shard complete.

        Call this only after its file is in place.
        """
        record = {"array": self._array_digest, "shard": shard, "crc32c": checksums}
        write_json(self.record_path(shard), record)

    def damage(self, *, deep: bool) -> dict[int, str]:
        """Return a description of each incomplete or damaged shard, by shard number.

        Records and file sizes are always checked. With `deep`, every byte is read and verified too.
        """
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
        """Return a description of what is wrong with one shard, or None if it is intact.

        Args:
            shard: The shard's number.
            deep: Whether to verify every byte, and not only the record and the file's size.
            size: The size of the shard's file, if a listing has already given it.
        """
        try:
            checksums = self._checksums(shard, size)
            if deep:
                self._check_bytes(shard, checksums)
        except DamagedStore as error:
            return error.summary
        return None

    def read(self, start: int, stop: int, buffer: ReadBuffer | None = None) -> NDArray[Any]:
        """Return rows `start` to `stop` as a (stop - start, width) array, verifying checksums.

        With `buffer`, the result is a view that is valid only until the buffer is used again.
        """
        layout = self.layout
        first = start // layout.chunk_rows
        last = -(-stop // layout.chunk_rows)
        if start == stop:
            last = first
        memory = (buffer or ReadBuffer()).take((last - first) * layout.chunk_bytes)
        chunks = memory.reshape(last - first, layout.chunk_bytes)
        if (
            buffer is None
            or len(chunks) < _MIN_CHUNKS_FOR_TWO_THREADS
            or isinstance(self.path, Url)
        ):
            self._read_across_shards(first, chunks)
        else:  # a second core copies while this one checks
            half = len(chunks) // 2
            second_half = buffer.second_thread.submit(
                self._read_across_shards, first + half, chunks[half:]
            )
            try:
                self._read_across_shards(first, chunks[:half])
            finally:
                second_half.result()
        values = chunks.view(layout.dtype).reshape(-1, layout.width)
        return values[start - first * layout.chunk_rows :][: stop - start]

    def _read_across_shards(self, chunk: int, into: NDArray[np.uint8]) -> None:
        """Fill `into`, (chunks, chunk_bytes), with the chunks from `chunk` on, across shards."""
        per_shard = self.layout.shard_rows // self.layout.chunk_rows
        while len(into):
            shard, position = divmod(chunk, per_shard)
            count = min(len(into), per_shard - position)
            self._read_with_retries(shard, position, into[:count])
            chunk += count
            into = into[count:]

    def _read_with_retries(self, shard: int, first: int, into: NDArray[np.uint8]) -> None:
        """Read chunks of one shard, retrying while another run may be replacing its record."""
        if cached := self._cached_checksums.get(shard):
            with suppress(DamagedStore):  # the record, read again, says what is wrong
                return self._read_chunks(shard, first, into, cached)
        for attempt in retries(_READ_ATTEMPTS):
            try:
                return self._read_chunks(shard, first, into, self._checksums(shard))
            except _RecordMismatch:
                if attempt == _READ_ATTEMPTS - 1:
                    raise
        return None

    def _checksums(self, shard: int, size: int | None = None) -> list[int]:
        """Return the chunks' checksums from a shard's record, or raise if it is incomplete."""
        path = self.shard_path(shard)
        self._cached_checksums.pop(shard, None)
        record = read_json(self.record_path(shard)) or {}
        checksums = list(record.get("crc32c", []))
        expected = (self._array_digest, shard, self.layout.chunks_in(shard))
        if (record.get("array"), record.get("shard"), len(checksums)) != expected:
            raise DamagedStore(path, _NO_RECORD)
        if size is None:
            if (entry := file_info(path)) is None:
                raise DamagedStore(path, "is missing")
            size = entry.size
        if size != (expected_size := self.layout.file_bytes(shard)):
            raise DamagedStore(path, f"has {size} bytes instead of {expected_size}")
        self._cached_checksums[shard] = checksums
        return checksums

    def _read_chunks(
        self, shard: int, first: int, into: NDArray[Any], checksums: list[int]
    ) -> None:
        """Fill `into` with a shard's chunks from `first` on, and compare them with `checksums`."""
        path = self.shard_path(shard)
        layout = self.layout
        step = _CHUNKS_PER_REQUEST if isinstance(path, Url) else len(into)

        def read(start: int) -> None:
            chunks = into[start : start + step]
            offset = (first + start) * layout.stride
            with _open_range(path, offset, len(chunks) * layout.stride) as file:
                for position, chunk in enumerate(chunks, first + start):
                    file.readinto(chunk)
                    found = checksum(chunk)
                    intact = file.read(layout.stride - layout.chunk_bytes) == layout.trailer(found)
                    if not intact or found != checksums[position]:
                        error = _RecordMismatch if intact else DamagedStore
                        raise error(path, f"fails its checksum (chunk {position})")

        map_concurrently(path, read, range(0, len(into), step))

    def _check_bytes(self, shard: int, checksums: list[int]) -> None:
        """Raise `DamagedStore` unless all of a shard's chunks and its footer are intact."""
        path = self.shard_path(shard)
        footer = self.footer(shard)
        step = min(len(checksums), _CHUNKS_PER_CHECK if isinstance(path, Url) else 1)
        buffer = np.empty((step, self.layout.chunk_bytes), np.uint8)
        for position in range(0, len(checksums), step):
            self._read_chunks(shard, position, buffer[: len(checksums) - position], checksums)
        with _open_range(path, len(checksums) * self.layout.stride, len(footer)) as file:
            if file.read() != footer:
                raise DamagedStore(path, "has a damaged chunk index")

    def footer(self, shard: int) -> bytes:
        """Return the bytes that follow a shard's last chunk: the chunk index and its checksum."""
        index = self.layout.shard_index(shard)
        return index + checksum(index).to_bytes(CRC_BYTES, "little")


def _open_range(path: StoragePath, start: int, size: int) -> io.BufferedIOBase:
    """Open a shard's file in order to read `size` bytes from offset `start`."""
    try:
        if isinstance(path, Url):
            return io.BytesIO(path.read_bytes(start, start + size))
        file = path.open("rb")
    except FileNotFoundError:
        raise DamagedStore(path, "is missing") from None
    file.seek(start)
    return file
