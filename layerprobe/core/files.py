"""File operations for local paths and URLs: parsing paths, atomic writes, listings, disk space."""

import ctypes
import errno
import json
import os
import re
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.urls import FileInfo, Url

StoragePath = Path | Url
"""The location of a store or of one of its files, on disk or in object storage."""
UNLIMITED_BYTES = 10**18


def slug(text: str, limit: int = 48) -> str:
    """Return a readable piece of a file name, legal on Windows too. It is not unique."""
    return re.sub(r"[^A-Za-z0-9.+-]+", "-", text)[-limit:].strip("-.") or "x"


def local_path(path: str | Path) -> Path:
    """Return a user's path with `~` expanded, or raise if it is a URL.

    A URL would otherwise silently become a folder named 's3:'.
    """
    if "://" in str(path):
        raise LayerprobeError(f"'{path}' is a URL. Give a path on a local or mounted disk.")
    return Path(path).expanduser()


def as_storage_path(place: str | StoragePath) -> StoragePath:
    """Parse a user's path or fsspec URL into a `Path` or a `Url`."""
    text = str(place)
    if re.match(r"s3:/(?!/)|\w+:///*$", text):  # the first is what Path makes of a URL
        raise LayerprobeError(f"'{place}' is not a whole URL. Give a string: s3://BUCKET/PREFIX.")
    if "://" in text and not text.startswith("file://"):
        scheme, _, rest = text.partition("://")
        return Url(f"{scheme.lower()}://{re.sub('/+', '/', rest).rstrip('/')}")
    return Path(text.removeprefix("file://")).expanduser()


def nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, or else the nearest folder above it that does."""
    path = path.absolute()
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def free_disk(path: StoragePath) -> int:
    """Return the free bytes where `path` is, or will be. Object storage counts as unlimited."""
    if isinstance(path, Url):
        return UNLIMITED_BYTES
    return shutil.disk_usage(nearest_existing(path)).free


def preallocate(path: Path) -> None:
    """Reserve the disk blocks of a memory-mapped file, or raise OSError if the disk is full.

    A write to a mapped page that has no block would crash the process.
    """
    with path.open("r+b") as file:
        code = try_preallocate(file.fileno(), path.stat().st_size)
    if code in (errno.ENOSPC, errno.EDQUOT):
        raise OSError(code, os.strerror(code), str(path))


def try_preallocate(descriptor: int, size: int) -> int:
    """Reserve a file's disk blocks, which speeds up writing. Return the error's number, or 0.

    `os.posix_fallocate` would imitate this by writing zeros where a file system lacks it.
    """
    if sys.platform == "linux" and sys.maxsize > 2**32:
        keep_size = 1
        if _libc().fallocate(descriptor, keep_size, ctypes.c_int64(0), ctypes.c_int64(size)):
            return ctypes.get_errno()
    return 0


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _temporary_path(path: Path) -> Path:
    """Return a hidden, unique path beside `path`, and create their folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    temporary = _temporary_path(path)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def path_in_errors(path: Path) -> Iterator[None]:
    """Put `path` into an error such as "No space left on device", which names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


def write_bytes(path: StoragePath, data: bytes) -> None:
    """Write a file atomically: it appears whole or not at all."""
    if isinstance(path, Url):
        path.write_bytes(data)
        return
    with path_in_errors(path), atomic_write(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically. A lone surrogate becomes a question mark."""
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: StoragePath, value: object) -> None:
    """Write a JSON file atomically."""
    write_bytes(path, _json_bytes(value))


def create_json(path: StoragePath, value: object) -> None:
    """Write a JSON file atomically, unless it exists.

    Of two writers at once the first wins, if the storage can guarantee that.
    """
    if isinstance(path, Url):
        path.create(_json_bytes(value))
        return
    temporary = _temporary_path(path)
    try:
        with path_in_errors(path):
            temporary.write_bytes(_json_bytes(value))
        with suppress(OSError):
            os.link(temporary, path)
        if not path.exists():  # a file system without hard links
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _json_bytes(value: object) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def read_json(path: StoragePath) -> dict[str, Any] | None:
    """Return the JSON object in one of our files, or None if it is absent or was cut short."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def file_info(path: StoragePath) -> FileInfo | None:
    """Return a file's size and modification time, or None if there is no such file."""
    if isinstance(path, Url):
        return path.file_info()
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.stat()
        return FileInfo(status.st_size, status.st_mtime) if stat.S_ISREG(status.st_mode) else None
    return None


def files_in(folder: StoragePath, *, deep: bool = True) -> dict[str, FileInfo]:
    """Return the files in `folder` by relative name, and with `deep` those in subfolders too.

    Symbolic links are listed, never followed.
    """
    if isinstance(folder, Url):
        return {name: entry for name, entry in folder.listing(deep=deep).items() if entry}
    found = {}
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as children:
        for child in children:
            if not child.is_dir(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    status = child.stat(follow_symlinks=False)
                    found[child.name] = FileInfo(
                        status.st_size, status.st_mtime, child.is_symlink()
                    )
            elif deep:
                below = files_in(folder / child.name)
                found |= {f"{child.name}/{name}": entry for name, entry in below.items()}
    return found
