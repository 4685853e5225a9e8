"""Deleting stores, token arrays or leftover files from a cache, for `layerprobe cache prune`.

Stores that are in use, and files that layerprobe did not write, are never deleted.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.errors import LayerprobeError, first_line, unknown_choice
from layerprobe.core.files import StoragePath
from layerprobe.core.layer_spec import SENTENCE
from layerprobe.core.urls import Url
from layerprobe.store.leases import leasing
from layerprobe.store.managed_files import HEADER, kind_of, remove
from layerprobe.store.scan import StoreContents, scan_store, stores_in
from layerprobe.store.zarr_groups import group_attributes

_SECONDS = {"h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class PruneSelection:
    """The options of `cache prune`. With none set, only leftover files ('litter') are deleted."""

    names: Sequence[str] = ()
    older_than: str | None = None
    tokens: bool = False
    everything: bool = False

    def __post_init__(self) -> None:
        if self.everything and (self.names or self.older_than):
            raise LayerprobeError("--all means every store. Leave it out to choose among them.")
        self.latest_use()  # raises if --older-than is malformed

    def latest_use(self) -> float:
        """Return the cut-off time of `--older-than`: stores used after it are kept."""
        if self.older_than is None:
            return float("inf")
        if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([hdw])", self.older_than)):
            raise LayerprobeError(
                f"--older-than is '{self.older_than}'. Give hours, days or weeks: 12h, 30d, 2w."
            )
        return time.time() - float(match[1]) * _SECONDS[match[2]]

    def what(self, store: StoreContents) -> str:
        """Return what to delete from a store: the whole 'store', its 'tokens', or only 'litter'."""
        chosen = self.names or self.older_than or self.tokens or self.everything
        if not chosen or store.last_use > self.latest_use():
            return "litter"
        return "tokens" if self.tokens else "store"


class PruneResult(NamedTuple):
    """What pruning deleted from one store, or why it left the store alone."""

    name: str
    what: str
    """'store', 'tokens' or 'litter', as `PruneSelection.what` returns."""
    files: int = 0
    size: int = 0
    kept_because: str = ""
    foreign: int = 0
    """The number of files in the store that layerprobe did not write."""


def prune(cache: StoragePath, selection: PruneSelection, *, dry_run: bool) -> Iterator[PruneResult]:
    """Prune each selected store, and yield a result for those with deletions or a reason for none.

    With `dry_run`, the results say what would be deleted.
    """
    for store in _select_stores(stores_in(cache), selection.names):
        try:
            outcome = _prune_store(store, selection, dry_run=True)
            if outcome.files and not dry_run:
                with leasing(store.path, "prune") as our_lease:
                    # A job may have begun since the first scan.
                    if (rescanned := scan_store(store.path, our_lease)) is None:
                        continue
                    outcome = _prune_store(rescanned, selection, dry_run=False)
                if isinstance(store.path, Path):
                    with suppress(OSError):
                        store.path.rmdir()
        except OSError as error:  # someone else's store, say
            why = f"deleting failed: {first_line(error)}"
            outcome = PruneResult(store.path.name, "store", kept_because=why)
        if outcome.files or (outcome.kept_because and outcome.what != "litter"):
            yield outcome


def _select_stores(stores: list[StoreContents], names: Sequence[str]) -> list[StoreContents]:
    """Return the stores with these names, or all if there are no names.

    Names must be exact, and all are checked before anything is deleted.
    """
    chosen = {}
    for name in names:
        found = [
            store for store in stores if name.rstrip("/") in (store.path.name, str(store.path))
        ]
        if not found:
            choices = [store.path.name for store in stores] or ["none"]
            raise unknown_choice("store", name, choices, "If it is in another cache, give --cache.")
        chosen[found[0].path.name] = found[0]
    return list(chosen.values()) if names else stores


def _prune_store(store: StoreContents, selection: PruneSelection, *, dry_run: bool) -> PruneResult:
    """Prune one store, unless it is protected or in use."""
    path = store.path
    what = selection.what(store)
    if store.protected_because or store.holders:
        why = store.protected_because or f"it is held by {', '.join(store.holders)}"
        return PruneResult(path.name, what, kept_because=why)
    names = _files_to_delete(store, what)
    foreign = sum(kind is None for kind in store.kinds.values())
    if foreign and HEADER in names:  # without it, the folder could not be used as a store again
        names.remove(HEADER)
    uploads = path.unfinished_uploads() if isinstance(path, Url) else []
    uploads = [(name, upload) for name, upload in uploads if kind_of(name)]
    if not dry_run:
        if isinstance(path, Url):
            for name, upload in uploads:
                (path / name).abort_upload(upload)
        remove(path, names)
    size = sum(store.files[name].size for name in names)
    return PruneResult(path.name, what, len(names) + len(uploads), size, "", foreign)


def _files_to_delete(store: StoreContents, what: str) -> set[str]:
    """Return the names of the files that pruning `what` deletes from a store."""
    if what == "store":
        return {name for name, kind in store.kinds.items() if kind}
    names = {name for name, kind in store.kinds.items() if kind == "litter"}
    if what == "tokens":
        arrays: dict[str, set[str]] = {}
        for name in (name for name, kind in store.kinds.items() if kind == "tokens"):
            array = "/".join(name.replace("/declared/layers-", "/layers/").split("/")[:4])
            arrays.setdefault(array, set()).add(name)
        for array, files in arrays.items():
            if (group_attributes(store.path / array) or {}).get("axis") != SENTENCE:
                names |= files
    return names
