"""Converting a vector file once to a binary table, which is then mapped into memory."""

import hashlib
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.downloads import download_folder
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import atomic_write, read_json, slug, write_json
from layerprobe.core.hashing import digest, file_sha256
from layerprobe.encoders.vectors.readers import VectorBlock, read_blocks

READER_VERSION = 1  # raise it when a file would convert to another table
REMEMBER_FROM_BYTES = 1 << 24


def cached_sha256(path: Path) -> str:
    """Return the file's SHA-256. A large file's is cached until its size or times change."""
    try:
        status = path.stat()
        if status.st_size < REMEMBER_FROM_BYTES:
            return file_sha256(path)
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        note = download_folder() / "checksums" / f"{digest(str(path.resolve()))}.json"
        known = read_json(note) or {}
        if known.get("stamp") != stamp or "sha256" not in known:
            known = {"stamp": stamp, "sha256": file_sha256(path)}
            with suppress(OSError):  # a shared cache may be read-only
                write_json(note, known)
    except OSError as error:
        raise LayerprobeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return str(known["sha256"])


def _hashes(keys: Iterable[str]) -> NDArray[np.bytes_]:
    """Return a 128-bit hash of each key, (keys,).

    Hashes stand in for the keys, since a dict of millions would take seconds to build each time.
    """
    hashed = (hashlib.blake2b(key.encode(), digest_size=16).digest() for key in keys)
    return np.frombuffer(b"".join(hashed), "S16")


@dataclass(frozen=True)
class VectorTable:
    """A memory-mapped table of word vectors, with an index of their keys."""

    vectors: NDArray[np.float32]
    """(rows, width), in the file's order."""
    hashes: NDArray[np.bytes_]
    """(rows,) the keys' hashes, sorted. Those of a repeated key are in the file's order."""
    rows: NDArray[np.int64]
    """(rows,) the row of each hash."""

    def find(self, words: Sequence[str], limit: int | None = None) -> NDArray[np.int64]:
        """Return each word's last row among the first `limit`, (words,), or -1 if it has none."""
        hashes, rows, wanted = self.hashes, self.rows, _hashes(words)
        if limit is not None:
            hashes, rows = hashes[rows < limit], rows[rows < limit]
        indices = np.searchsorted(hashes, wanted, "right") - 1
        return np.where(hashes[indices] == wanted, rows[indices], -1)


def open_table(path: Path, *, lenient: bool = False) -> VectorTable:
    """Open a vector file as a table, converting it on first use. `lenient` skips faulty lines."""
    return cached_table(
        path, [cached_sha256(path), lenient], lambda: read_blocks(path, lenient=lenient)
    )


def cached_table(path: Path, key: object, read: Callable[[], Iterable[VectorBlock]]) -> VectorTable:
    """Open the cached table that `key` identifies, writing it first if it is absent or damaged.

    `read` yields its rows. `path` is the original file, whose name is used for the table and in
    errors.
    """
    folder, name = download_folder() / "tables", digest([READER_VERSION, key])
    for index in folder.glob(f"[!.]*-{name}.npz"):
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return _load(index)
    index = folder / f"{slug(path.name)}-{name}.npz"
    try:
        _write(index, read())
    except OSError as error:
        raise LayerprobeError(
            f"Cannot write the converted {path.name} to {folder}: {error.strerror}. Make room "
            "there, or on Linux point XDG_CACHE_HOME at another disk."
        ) from error
    return _load(index)


def _load(index: Path) -> VectorTable:
    with index.open("rb") as file, np.load(file) as arrays:
        hashes, rows, width = arrays["hashes"], arrays["rows"], int(arrays["width"])
    vectors: Any = np.memmap(index.with_suffix(".f32"), "<f4", "r", shape=(len(rows), width))
    return VectorTable(vectors, hashes, rows)


def _write(index: Path, blocks: Iterable[VectorBlock]) -> None:
    """Write a table's vectors and then its index, whose presence shows that they are complete."""
    pieces = []
    with atomic_write(index.with_suffix(".f32")) as temporary, temporary.open("wb") as file:
        for keys, vectors in blocks:
            pieces.append(_hashes(keys))
            file.write(vectors.astype("<f4", copy=False).tobytes())
    hashes = np.concatenate(pieces)
    rows = np.argsort(hashes, kind="stable")
    with atomic_write(index) as temporary:
        np.savez(temporary, hashes=hashes[rows], rows=rows, width=vectors.shape[1])
