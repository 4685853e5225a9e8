"""Keeping an unfinished download on disk, so that a later attempt or command can resume it.

Its name says all that is needed to resume: what is downloaded, from where, and in which version.
While a process writes to it, the name also has that process's id. A process takes the file over
by renaming it, so two never write to one file, and no lock is needed.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.hashing import digest
from layerprobe.core.process_ids import PROCESS_ID, is_running, new_process_id

_NAME = re.compile(
    rf"\.download-\w+-(?P<url>\w+)-(?P<size>\d+)-(?P<tag>\w*)"
    rf"(?:-(?P<owner>{PROCESS_ID}))?\.part"
)
_IDLE_SECONDS = 3600  # after this, a writer on another machine is taken to be dead


class FileVersion(NamedTuple):
    """The size and tag that a server reports for a file, which change when the file does."""

    size: int = 0
    """In bytes, or 0 if it is not known."""
    tag: str = ""
    """A digest of the ETag or the modification time. It is empty if the server sent neither."""


class PartialFile:
    """The bytes of `url` that have arrived so far, in a hidden file beside `target`.

    Creating it takes over what an earlier command left, if there is any.
    """

    def __init__(self, url: str, target: Path) -> None:
        self._folder = target.parent
        self._owner = new_process_id()
        self._stem = f".download-{_short_digest(target.name)}-{_short_digest(url)}"
        self.version = FileVersion()
        for path, name in _abandoned(target):
            if name["url"] == _short_digest(url):
                version = FileVersion(int(name["size"]), name["tag"])
                with suppress(OSError):  # another process was quicker, or it is another user's
                    os.utime(path)
                    path.rename(self._path(version, self._owner))
                    self.version = version
                    break

    @property
    def path(self) -> Path:
        """Return the file's path while this process works on it."""
        return self._path(self.version, self._owner)

    @property
    def size(self) -> int:
        """Return the number of bytes that have arrived."""
        return self.path.stat().st_size if self.path.exists() else 0

    def restart(self, version: FileVersion) -> None:
        """Delete the bytes, to make way for those of `version`."""
        self.path.unlink(missing_ok=True)
        self.version = version

    def release(self) -> None:
        """Leave the bytes for a later command."""
        self.path.replace(self._path(self.version, None))

    def _path(self, version: FileVersion, owner: str | None) -> Path:
        name = f"{self._stem}-{version.size}-{version.tag}"
        return self._folder / (f"{name}-{owner}.part" if owner else f"{name}.part")


def delete_partial_files(target: Path) -> None:
    """Delete the unfinished downloads of `target`, from any address, that no process is writing."""
    for path, _ in _abandoned(target):
        with suppress(OSError):
            path.unlink()


def _abandoned(target: Path) -> Iterator[tuple[Path, re.Match[str]]]:
    """Yield each partial file of `target` that no process is writing, with its parsed name."""
    for path in sorted(target.parent.glob(f".download-{_short_digest(target.name)}-*.part")):
        name = _NAME.fullmatch(path.name)
        if name and not (name["owner"] and _in_use(path, name["owner"])):
            yield path, name


def _in_use(path: Path, owner: str) -> bool:
    """Return whether the process with the id `owner` may still be writing to `path`."""
    try:
        written = path.stat().st_mtime
    except FileNotFoundError:  # another process has just taken it over
        return True
    running = is_running(owner, written)
    if running is None:
        return time.time() - written < _IDLE_SECONDS
    return running


def _short_digest(text: str) -> str:
    return digest(text)[:10]
