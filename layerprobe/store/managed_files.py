"""Recognising the files that layerprobe writes in a store, and deleting them in a safe order.

A file is recognised only if its whole path is one that layerprobe writes, so a user's files are
never deleted.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from layerprobe.core.files import StoragePath
from layerprobe.core.process_ids import PROCESS_ID
from layerprobe.core.urls import FileInfo, map_concurrently

HEADER = "zarr.json"
FOLDERS = ("parts", "checkpoints")
ARRAYS = ("tokens", "pooled", "groups")
"""The kinds of file that hold a part's layers and pooled vectors."""

_PART = r"parts/[0-9a-f]{20}"
_META = r"zarr\.json"
_ARRAY = rf"({_META}|c/\d+/0|records/\d+\.json)"
_AXIS = r"(words|roles|spans|tokens(-[^/]+)?)"
_OF_AXIS = r"(vocabulary|ids|offsets|word|special|turn|characters|cut|rows)"
_INDEX = rf"(text|rows|truncated|{_AXIS}/{_OF_AXIS})"
_KINDS = {
    "tokens": rf"{_PART}/(layers/[^/]+/{_ARRAY}|declared/layers-[^/]+/{_META})",
    "pooled": rf"{_PART}/(pooled/[^/]+/([^/]+/{_ARRAY}|{_META})|declared/pooled-[^/]+/{_META})",
    "groups": rf"{_PART}/(layers|pooled|declared)/{_META}",
    "text": rf"{_PART}/({_INDEX}/({_META}|record\.json|c/\d+(/0)?)"
    rf"|({_AXIS}|names|names/[0-9a-f]{{8}}|norms|norms/[^/]+)/{_META})",
    "checkpoints": r"checkpoints/.+",
    "summary": rf"({_PART}|parts)/{_META}",
    "header": _META,
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _KINDS.items()}
_TEMPORARY_PREFIX = re.compile(r"(?<![^/])\.[0-9a-f]{8}-(?=[^/]+$)")
"""Matches the prefix that `atomic_write` puts before a file's name."""
TEMPORARY_SHARD = re.compile(rf"\.layerprobe-({PROCESS_ID})\.draft")
"""Matches the name of a shard that is still being written, and captures its writer's id."""


def kind_of(name: str, entry: FileInfo | None = None) -> str | None:
    """Classify a file by its path within a store.

    Returns:
        A key of `_KINDS`; 'litter' for a temporary file; or None for a symbolic link or a file that
            layerprobe did not write.
    """
    if entry is not None and entry.link:
        return None
    folder, _, file_name = name.rpartition("/")
    final_name = (
        f"{folder}/0" if TEMPORARY_SHARD.fullmatch(file_name) else _TEMPORARY_PREFIX.sub("", name)
    )
    kind = next(
        (kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(final_name)), None
    )
    return "litter" if kind and final_name != name else kind


def remove(store: StoragePath, names: Collection[str]) -> None:
    """Delete these files of a store, and the folders that this empties.

    The order is safe to interrupt. An array's metadata and records go before its values, and the
    summaries and header, which identify the remaining files, go last.
    """
    for _, same_rank in groupby(sorted(names, key=_deletion_rank), _deletion_rank):
        map_concurrently(store, lambda name: (store / name).unlink(missing_ok=True), same_rank)
    if isinstance(store, Path):
        tops = {"/".join(name.split("/")[:-1][:2]) for name in names} - {""}
        emptied = [*tops, *FOLDERS] if HEADER in names else tops
        for top in emptied:
            _remove_empty_folders(store, top)


def _remove_empty_folders(store: Path, top: str) -> None:
    """Remove the empty folders under `store / top` that layerprobe would have made."""
    if (store / top).is_symlink():
        return
    for folder, _, _ in os.walk(store / top, topdown=False):
        name = Path(folder).relative_to(store).as_posix()
        if any(kind_of(f"{name}/{file}") for file in (HEADER, "0", "0/0", "0.json")):
            with suppress(OSError):
                Path(folder).rmdir()


def _deletion_rank(name: str) -> int:
    """Return a file's rank in the order of deletion, lowest first."""
    kind = kind_of(name)
    if kind in ("tokens", "pooled"):
        if "/declared/" in name:
            return 0
        return 1 if name.endswith(".json") else 2
    return {"summary": 4, "header": 5}.get(kind or "", 3)
