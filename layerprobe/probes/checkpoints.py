"""Saves the training progress of unfinished cells to files, so that a later run resumes them.

A cell has one file: a SHA-256 of its key and of what follows, and then named lists of arrays.
"""

from __future__ import annotations

import hashlib
import io
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import first_line
from layerprobe.core.files import StoragePath, files_in, write_bytes
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger
from layerprobe.core.urls import StorageError

if TYPE_CHECKING:
    pass

SAVE_SECONDS = 30.0
SAVING_SHARE = 0.03  # of the time, at most
_SUFFIX, _CHECKSUM_BYTES = ".state", 32
_VERSION = 1  # raise it when the meaning of any entry changes

Arrays = Sequence[NDArray[Any]]


class Checkpoints:
    """The checkpoint files of a group of variants, whose cells have `keys`.

    Without keys, nothing is kept. Files go to the first of `folders` that takes them. Any thread
    may call any method.
    """

    def __init__(self, keys: Sequence[str] = (), folders: Sequence[StoragePath] = ()) -> None:
        self._keys, self._folders, self._warned = keys, folders, False
        self._cells: dict[int, dict[str, Sequence[Any]]] = {}
        for variant, key in enumerate(keys):
            self._cells[variant] = self._read(key)
        self._changed: set[int] = set()
        self._lock, self._thread = threading.RLock(), threading.local()
        self._deadline = time.monotonic() + SAVE_SECONDS
        self.trainers: list[Callable[[], None]] = []
        """Functions that `close` calls. Each stops some threads, and waits for their state."""

    def get(self, variant: int, name: str) -> Arrays | None:
        """Return what was last put under this name, here or in an earlier process."""
        entry = self._cells.get(variant, {}).get(name)
        return None if entry is None else list(map(_array, entry))

    def put(self, variant: int, name: str, values: Sequence[Any]) -> None:
        """Keep numbers, arrays or tensors for the next save. They must not change afterwards."""
        with self._lock:
            if variant in self._cells:
                self._cells[variant][name] = values
                self._changed.add(variant)

    def once(self, variant: int, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the result of a fit that cannot be cut short, computing it unless it was saved."""
        if (found := self.get(variant, name)) is None:
            self.put(variant, name, found := compute())
            if self.due():
                self.save()
        return found

    def due(self) -> bool:
        """Return whether this thread should put its state and save. Each has its own clock."""
        deadline: float = vars(self._thread).setdefault("deadline", self._deadline)
        return bool(self._keys) and time.monotonic() >= deadline

    def save(self, since: float | None = None) -> None:
        """Write the cells that have changed. `since` is when the caller paused its work."""
        began = since or time.monotonic()
        with self._lock:
            for variant in sorted(self._changed):
                self._write(self._keys[variant], self._cells[variant])
                self._changed.discard(variant)
            now = time.monotonic()
            pause = max(SAVE_SECONDS, (now - began) / SAVING_SHARE)
            self._thread.deadline = self._deadline = now + pause

    def forget(self, variant: int) -> None:
        """Delete a variant's progress, once its cell is saved."""
        with self._lock:
            self._cells.pop(variant, None)
            self._changed.discard(variant)
            self.remove([self._keys[variant]])

    def remove(self, keys: Collection[str]) -> None:
        """Delete these cells' files, and what killed writers left of them."""
        if not keys:
            return
        endings = tuple(key + _SUFFIX for key in keys)
        for folder in self._folders:
            with suppress(OSError):
                names = [name for name in files_in(folder, deep=False) if name.endswith(endings)]
                for name in names:
                    (folder / name).unlink(missing_ok=True)
                if names and isinstance(folder, Path):
                    folder.rmdir()

    def close(self) -> None:
        """Stop any training, and save what the unfinished cells have reached."""
        for stop in list(self.trainers):
            stop()
        self.save()

    def _read(self, key: str) -> dict[str, Sequence[Any]]:
        for folder in reversed(self._folders):  # a fallback's file is the newer
            try:
                data = (folder / (key + _SUFFIX)).read_bytes()
            except StorageError:  # it may well be there, and the next save would overwrite it
                raise
            except OSError:
                continue
            if data[:_CHECKSUM_BYTES] != _checksum(key, payload := data[_CHECKSUM_BYTES:]):
                logger.warning(
                    f"Ignoring {folder / (key + _SUFFIX)}: it is damaged, or of another kind."
                )
                continue
            entries: dict[str, Any] = {}
            with np.load(io.BytesIO(payload), allow_pickle=False) as saved:
                for name in saved:
                    entries.setdefault(name.rpartition("/")[0], []).append(saved[name])
            return entries
        return {}

    def _write(self, key: str, entries: dict[str, Sequence[Any]]) -> None:
        """Write one cell's file. A failure only warns, since training can go on without it."""
        buffer = io.BytesIO()
        arrays = {
            f"{name}/{i}": _array(value)
            for name, values in entries.items()
            for i, value in enumerate(values)
        }
        np.savez(buffer, allow_pickle=False, **arrays)
        data, failure = _checksum(key, buffer.getbuffer()) + buffer.getbuffer(), None
        for index, folder in enumerate(self._folders):
            try:
                write_bytes(folder / (key + _SUFFIX), data)
            except OSError as error:
                failure = first_line(error)
                continue
            for fallback in self._folders[index + 1 :]:
                with suppress(OSError):
                    (fallback / (key + _SUFFIX)).unlink(missing_ok=True)
            return
        if not self._warned:
            self._warned = True
            logger.warning(f"Cannot save the progress of unfinished cells: {failure}.")


def _array(value: Any) -> NDArray[Any]:
    return np.asarray(value.cpu() if isinstance(value, torch.Tensor) else value)


def _checksum(key: str, payload: bytes | memoryview) -> bytes:
    checksum = hashlib.sha256(f"{_VERSION} {key}".encode())
    checksum.update(payload)
    return checksum.digest()
