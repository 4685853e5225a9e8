"""A part: one body of text, with the layers that have been extracted for it."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath, file_info, files_in
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import TOKENS
from layerprobe.core.ragged import Strings, Tokenized
from layerprobe.core.urls import map_concurrently
from layerprobe.store import index
from layerprobe.store.array import ShardedArray
from layerprobe.store.inventory import ARRAYS, kind_of, remove
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.oddities import describe_oddities, doubled_starts
from layerprobe.store.records import DamagedStore, ensure_group, group_attributes


class ArrayName(NamedTuple):
    """A layer's own values, or with `pooling` its pooled vectors."""

    layer: str
    pooling: str = ""

    @property
    def path(self) -> str:
        return f"pooled/{self.layer}/{self.pooling}" if self.pooling else f"layers/{self.layer}"


class Part:
    """It need not exist on disk yet."""

    def __init__(self, path: StoragePath) -> None:
        self.path = path
        self.key = path.name
        self._index: dict[str, NDArray[Any]] = {}

    def summary(self) -> dict[str, Any]:
        """Counts of rows, sentences, tokens and oddities; empty if nothing has been written."""
        return group_attributes(self.path) or {}

    def oddities(self, *, any_coverage: bool = True) -> list[str]:
        """What to tell the user about rows that did not go through as they stand.

        Without `any_coverage`, a vocabulary's coverage is listed only if it is low.
        """
        summary = self.summary()
        if summary and "doubled_start_rows" not in summary:  # an earlier release wrote it
            with suppress(DamagedStore):
                stored = Part(self.path)  # so that this part does not keep the index in memory
                doubled = doubled_starts(stored.tokenized(TOKENS))[stored.index("rows")]
                summary["doubled_start_rows"] = int(doubled.sum())
        return describe_oddities(summary, any_coverage=any_coverage)

    def title(self) -> str:
        """Enough to tell it from another part of the same name."""
        names = ", ".join(f"{name} ({origin})" for name, origin in self.names().items())
        if (entry := file_info(self.path / "zarr.json")) is None:
            return f"{self.key}: {names}"
        written = datetime.fromtimestamp(entry.modified)
        return f"{self.key}: {names}, written {written:%Y-%m-%d %H:%M:%S}"

    def declare(self, summary: Mapping[str, object]) -> None:
        """Make the part's group."""
        if group_attributes(store := self.path.parent.parent) is None:
            raise LayerprobeError(f"{store} was deleted as this job began. Run the command again.")
        ensure_group(self.path.parent)
        ensure_group(self.path, summary)

    def names(self) -> dict[str, str]:
        """The tasks or files whose text this is, each with its origin, such as 'synthetic'."""
        return {group["name"]: group["origin"] for group in self._groups("names")}

    def _groups(self, folder: str) -> list[dict[str, Any]]:
        paths: list[StoragePath] = sorted(self.path.glob(f"{folder}/*"), key=str)
        return [group for group in map_concurrently(self.path, group_attributes, paths) if group]

    def add_name(self, name: str, origin: str, training: NDArray[np.bool_] | None) -> None:
        """Each name is a group of its own, so that adding one rewrites nothing.

        `training` marks the input rows of the task's training split, if it has one.
        """
        about: dict[str, object] = {"name": name, "origin": origin}
        if training is not None:
            about["training"] = np.flatnonzero(np.diff(training, prepend=0, append=0)).tolist()
        ensure_group(self.path / "names")
        ensure_group(self.path / "names" / digest(name)[:8], about)

    def training(self) -> NDArray[np.bool_] | None:
        """The input rows that are training data wherever this text has a split, if it has any."""
        groups, rows = self._groups("names"), len(self.index("rows"))
        masks = [
            np.searchsorted(group["training"], np.arange(rows), "right") % 2 == 1
            for group in groups
            if "training" in group
        ]
        return np.logical_and.reduce(masks) if masks else None

    def tokenized(self, axis: str) -> Tokenized:
        """The sentences under one token index."""

        def strings(group: str) -> Strings:
            ids, offsets = self.index(f"{group}/ids"), self.index(f"{group}/offsets")
            return Strings(self.index(f"{group}/vocabulary").tolist(), ids, np.diff(offsets))

        marks = map(self.index, (f"{axis}/word", f"{axis}/special", "truncated"))
        return Tokenized(strings(axis), strings("words"), next(marks), next(marks), next(marks))

    def note_first_ratio(self, layer: str, ratio: float) -> None:
        """Record how many times the others' norm a layer's first tokens have."""
        ensure_group(self.path / "norms")
        ensure_group(self.path / "norms" / layer, {"first_ratio": ratio})

    def first_ratio(self, layer: str) -> float:
        """What was recorded, or 0."""
        return float((group_attributes(self.path / "norms" / layer) or {}).get("first_ratio", 0))

    def index(self, name: str) -> NDArray[Any]:
        """One of `index.names`, checked."""
        if name not in self._index:
            self._index[name] = index.read_index(self.path / name)
        return self._index[name]

    def index_damage(self) -> list[str]:
        """What is wrong with the summary and the arrays beside the layers."""
        summary = self.summary()
        found = [] if summary else [f"{self.path / 'zarr.json'} is missing or damaged"]
        paths = [self.path / name for name in index.names(summary.get("axes", [TOKENS]))]
        return found + [
            problem for problem in map_concurrently(self.path, index.damage, paths) if problem
        ]

    def array_names(self) -> list[ArrayName]:
        """Every array that has been begun."""
        names = {ArrayName(**group) for group in self._groups("declared")}
        names |= {ArrayName(path.parent.name) for path in self.path.glob("layers/*/zarr.json")}
        pooled = [path.parent for path in self.path.glob("pooled/*/*/zarr.json")]
        return sorted(names | {ArrayName(path.parent.name, path.name) for path in pooled})

    def array(self, name: ArrayName) -> ShardedArray | None:
        """The array, whole or not, if it has been begun."""
        return ShardedArray.open(self.path, name.path)

    def has(self, name: ArrayName, *, deep: bool = False) -> bool:
        """Whether the array is whole. `deep` reads every byte."""
        array = self.array(name)
        return array is not None and not array.damage(deep=deep)

    def create_array(self, name: ArrayName, layout: ArrayLayout) -> ShardedArray:
        """Declare an array and the groups above it."""
        for group in reversed(PurePosixPath(name.path).parents[:-1]):
            ensure_group(self.path / group)
        # Noted outside the array's own folder too, so that the loss of that folder shows.
        ensure_group(self.path / "declared")
        ensure_group(self.path / "declared" / name.path.replace("/", "-"), name._asdict())
        return ShardedArray.create(self.path, name.path, layout)

    def drop_arrays(self) -> None:
        """Free the space of its layers and pooled vectors. The text and its counts stay."""
        store = self.path.parent.parent
        files = {f"parts/{self.key}/{name}": entry for name, entry in files_in(self.path).items()}
        remove(store, [name for name, entry in files.items() if kind_of(name, entry) in ARRAYS])

    def damage(self) -> list[str]:
        """Everything that is wrong with the part, after reading all of it."""
        found = self.index_damage()
        for name in self.array_names():
            array = self.array(name)
            if array is None:
                found.append(f"{self.path / name.path / 'zarr.json'} is missing or damaged")
            else:
                found.extend(array.damage(deep=True).values())
        return found
