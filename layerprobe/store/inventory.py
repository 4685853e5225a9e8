"""Which files in a store are layerprobe's, and deleting them in an order that is safe to cut short.

A file is ours only if its whole path is one that layerprobe writes.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from layerprobe.core.files import StoragePath
from layerprobe.core.urls import FileInfo, map_concurrently
from layerprobe.store.temporary_shards import DRAFT

HEADER, FOLDERS = "zarr.json", ("parts", "checkpoints")
ARRAYS = ("tokens", "pooled", "groups")
"""The kinds of file that hold a part's layers and pooled vectors."""

_PART, _META = r"parts/[0-9a-f]{20}", r"zarr\.json"
_ARRAY = rf"({_META}|c/\d+/0|records/\d+\.json)"
_AXIS = r"(words|tokens(-[^/]+)?)"
_INDEX = rf"(text|rows|truncated|{_AXIS}/(vocabulary|ids|offsets|word|special))"
_KINDS = {
    "tokens": rf"{_PART}/(layers/[^/]+/{_ARRAY}|declared/layers-[^/]+/{_META})",
    "pooled": rf"{_PART}/(pooled/[^/]+/([^/]+/{_ARRAY}|{_META})|declared/pooled-[^/]+/{_META})",
    "groups": rf"{_PART}/(layers|pooled|declared)/{_META}",
    "text": rf"{_PART}/({_INDEX}/({_META}|record\.json|c/\d+)"
    rf"|({_AXIS}|names|names/[0-9a-f]{{8}}|norms|norms/[^/]+)/{_META})",
    "checkpoints": r"checkpoints/.+",
    "summary": rf"({_PART}|parts)/{_META}",
    "header": _META,
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _KINDS.items()}
TEMPORARY = re.compile(r"(?<![^/])\.[0-9a-f]{8}-(?=[^/]+$)")
"""What `replacing` puts before a file's name."""


def kind_of(name: str, entry: FileInfo | None = None) -> str | None:
    """What the file at this path in a store holds: a key of `_KINDS`, 'litter', or None."""
    if entry is not None and entry.link:
        return None
    folder, _, last = name.rpartition("/")
    final = f"{folder}/0" if DRAFT.fullmatch(last) else TEMPORARY.sub("", name)
    kind = next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(final)), None)
    return "litter" if kind and final != name else kind


def remove(store: StoragePath, names: Collection[str]) -> None:
    """Delete these files, and the folders that this empties.

    What vouches for an array goes before its values. What says whose the files are goes last.
    """
    for _, alike in groupby(sorted(names, key=_stage), _stage):
        map_concurrently(store, lambda name: (store / name).unlink(missing_ok=True), alike)
    if isinstance(store, Path):
        tops = {"/".join(name.split("/")[:-1][:2]) for name in names} - {""}
        for top in (*tops, *FOLDERS) if HEADER in names else tops:
            _remove_empty_folders(store, top)


def _remove_empty_folders(store: Path, top: str) -> None:
    for folder, _, _ in () if (store / top).is_symlink() else os.walk(store / top, topdown=False):
        name = Path(folder).relative_to(store).as_posix()
        if any(kind_of(f"{name}/{file}") for file in (HEADER, "0", "0/0", "0.json")):
            with suppress(OSError):
                Path(folder).rmdir()


def _stage(name: str) -> int:
    kind = kind_of(name)
    if kind in ("tokens", "pooled"):
        return 0 if "/declared/" in name else 1 if name.endswith(".json") else 2
    return {"summary": 4, "header": 5}.get(kind or "", 3)
