"""Freeing space in a cache: only what was chosen, is ours, and is not in use."""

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
from layerprobe.store.contents import StoreContents, scan_store, stores_in
from layerprobe.store.inventory import HEADER, kind_of, remove
from layerprobe.store.leases import leasing
from layerprobe.store.records import group_attributes

_SECONDS = {"h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True)
class PruneSelection:
    """The options of `cache prune`. With none of them, only litter goes."""

    names: Sequence[str] = ()
    older_than: str | None = None
    tokens: bool = False
    everything: bool = False

    def __post_init__(self) -> None:
        if self.everything and (self.names or self.older_than):
            raise LayerprobeError("--all means every store. Leave it out to choose among them.")
        self.latest_use()

    def latest_use(self) -> float:
        """Stores used since this time are spared."""
        if self.older_than is None:
            return float("inf")
        if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([hdw])", self.older_than)):
            raise LayerprobeError(
                f"--older-than is '{self.older_than}'. Give hours, days or weeks: 12h, 30d, 2w."
            )
        return time.time() - float(match[1]) * _SECONDS[match[2]]

    def what(self, store: StoreContents) -> str:
        """'store', 'tokens' or 'litter'."""
        chosen = self.names or self.older_than or self.tokens or self.everything
        if not chosen or store.last_use > self.latest_use():
            return "litter"
        return "tokens" if self.tokens else "store"


class PruneResult(NamedTuple):
    """What became of one store."""

    name: str
    what: str
    files: int = 0
    size: int = 0
    kept_because: str = ""
    foreign: int = 0
    """Files in it that layerprobe did not write."""


def prune(cache: StoragePath, selection: PruneSelection, *, dry_run: bool) -> Iterator[PruneResult]:
    """Prune store after store. Those with nothing to delete or to say are left out."""
    for store in _named(stores_in(cache), selection.names):
        try:
            outcome = _prune(store, selection, dry_run=True)
            if outcome.files and not dry_run:
                with leasing(store.path, "prune") as own:  # then look again: a job may have begun
                    if (fresh := scan_store(store.path, own)) is None:
                        continue
                    outcome = _prune(fresh, selection, dry_run=False)
                if isinstance(store.path, Path):
                    with suppress(OSError):
                        store.path.rmdir()
        except OSError as error:  # someone else's store, say
            why = f"deleting failed: {first_line(error)}"
            outcome = PruneResult(store.path.name, "store", kept_because=why)
        if outcome.files or (outcome.kept_because and outcome.what != "litter"):
            yield outcome


def _named(stores: list[StoreContents], names: Sequence[str]) -> list[StoreContents]:
    """Names must be exact, and all are checked before anything is deleted."""
    chosen = {}
    for name in names:
        found = [each for each in stores if name.rstrip("/") in (each.path.name, str(each.path))]
        if not found:
            choices = [each.path.name for each in stores] or ["none"]
            raise unknown_choice("store", name, choices, "If it is in another cache, give --cache.")
        chosen[found[0].path.name] = found[0]
    return list(chosen.values()) if names else stores


def _prune(store: StoreContents, selection: PruneSelection, *, dry_run: bool) -> PruneResult:
    path, what = store.path, selection.what(store)
    if store.off_limits or store.holders:
        why = store.off_limits or f"it is held by {', '.join(store.holders)}"
        return PruneResult(path.name, what, kept_because=why)
    names, foreign = _doomed(store, what), sum(kind is None for kind in store.kinds.values())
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


def _doomed(store: StoreContents, what: str) -> set[str]:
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
