"""Small file helpers: portable names, whole-or-nothing writes and folders."""

import ctypes
import json
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError


def slug(text: str, limit: int = 48) -> str:
    """A readable piece of a file name, legal on Windows too. It is not unique."""
    return re.sub(r"[^A-Za-z0-9.+-]+", "-", text)[-limit:].strip("-.") or "x"


def local_path(path: str | Path) -> Path:
    """A path that the user gave. A URL would silently become a folder named 's3:'."""
    if "://" in str(path):
        raise LayerprobeError(f"'{path}' is a URL. Give a path on a local or mounted disk.")
    return Path(path).expanduser()


def free_disk(path: Path) -> int:
    """Bytes free where `path` is, or will be."""
    place = path.absolute()
    return shutil.disk_usage(next(each for each in (place, *place.parents) if each.exists())).free


def reserve(descriptor: int, size: int) -> None:
    """Set a file's blocks aside, which speeds up writing. Failure is harmless.

    `os.posix_fallocate` would imitate this by writing zeros where a file system lacks it.
    """
    if sys.platform == "linux" and sys.maxsize > 2**32:
        keep_size = 1
        _libc().fallocate(descriptor, keep_size, ctypes.c_int64(0), ctypes.c_int64(size))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Write a JSON file whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any] | None:
    """The JSON object in a file of ours, or None if it is absent or was cut short."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return value if isinstance(value, dict) else None
