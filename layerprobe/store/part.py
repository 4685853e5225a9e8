"""One corpus within a store (a part): access to its text index, metadata and layer arrays."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from functools import cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath, file_info, files_in
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import TOKENS
from layerprobe.core.ragged import Spans, Strings, Tokenized
from layerprobe.core.urls import map_concurrently
from layerprobe.store import index
from layerprobe.store.array import ShardedArray
from layerprobe.store.integrity import DamagedStore
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.managed_files import ARRAYS, kind_of, remove
from layerprobe.store.text_warnings import describe_text_problems, doubled_starts
from layerprobe.store.zarr_groups import ensure_group, group_attributes


class ArrayName(NamedTuple):
    """Identifies an array in a part: a layer's unpooled values or, with `pooling`, pooled ones."""

    layer: str
    pooling: str = ""

    @property
    def path(self) -> str:
        """Return the array's path relative to the part."""
        return f"pooled/{self.layer}/{self.pooling}" if self.pooling else f"layers/{self.layer}"


class WholeText(NamedTuple):
    """The text from which a part's rows were selected. The store may or may not have it."""

    name: str
    key: str


class Part:
    """One corpus in a store: its token index and one array per layer. Creating it does no I/O."""

    def __init__(self, path: StoragePath) -> None:
        self.path = path
        self.key = path.name
        self._index: dict[str, NDArray[Any]] = {}

    def summary(self) -> dict[str, Any]:
        """Return the counts of rows, sentences, tokens and text problems, or {} if absent."""
        return group_attributes(self.path) or {}

    def text_warnings(
        self, *, any_coverage: bool = True, place: Callable[[int], str] = "row {}".format
    ) -> list[str]:
        """Return warnings about rows that were empty, truncated or otherwise not encoded as given.

        Without `any_coverage`, a vocabulary's coverage is listed only if it is low. `place` names
        an input row.
        """
        summary = self.summary()
        if summary and "doubled_start_rows" not in summary:  # an earlier release wrote it
            with suppress(DamagedStore):
                summary["doubled_start_rows"] = _count_doubled_start_rows(self.path)
        return describe_text_problems(summary, any_coverage=any_coverage, place=place)

    def title(self) -> str:
        """Return the key, names and time of writing, which tell apart parts of the same name."""
        names = ", ".join(f"{name} ({origin})" for name, origin in self.names().items())
        if (entry := file_info(self.path / "zarr.json")) is None:
            return f"{self.key}: {names}"
        written = datetime.fromtimestamp(entry.modified)
        return f"{self.key}: {names}, written {written:%Y-%m-%d %H:%M:%S}"

    def declare(self, summary: Mapping[str, object]) -> None:
        """Create the part's Zarr group, with `summary` as its attributes."""
        if group_attributes(store := self.path.parent.parent) is None:
            raise LayerprobeError(f"{store} was deleted as this job began. Run the command again.")
        ensure_group(self.path.parent)
        ensure_group(self.path, summary)

    def names(self) -> dict[str, str]:
        """Return the tasks or files that have this text, each with the origin of its data."""
        return {group["name"]: group["origin"] for group in self._groups("names")}

    def _groups(self, folder: str) -> list[dict[str, Any]]:
        """Return the attributes of each readable Zarr group in one of the part's folders."""
        paths: list[StoragePath] = sorted(self.path.glob(f"{folder}/*"), key=str)
        return [group for group in map_concurrently(self.path, group_attributes, paths) if group]

    def whole_texts(self) -> dict[str, WholeText]:
        """Return the whole text behind each of its `names` that stands for a selection of rows."""
        groups = self._groups("names")
        return {group["name"]: WholeText(**group["whole"]) for group in groups if "whole" in group}

    def add_name(
        self,
        name: str,
        origin: str,
        training: NDArray[np.bool_] | None,
        whole: WholeText | None = None,
    ) -> None:
        """Record that a task or file has this part's text.

        Each name is a separate Zarr group, so that adding one rewrites nothing.

        Args:
            name: The task's or file's name.
            origin: Where its data came from, such as 'synthetic'.
            training: (input rows,) mask of the task's training split, or None if it has none.
            whole: The task's text, if this part has only some of its rows.
        """
        attributes: dict[str, object] = {"name": name, "origin": origin}
        if whole is not None:
            attributes["whole"] = whole._asdict()
        if training is not None:
            # Stored as the rows at which the mask switches on or off.
            attributes["training"] = np.flatnonzero(np.diff(training, prepend=0, append=0)).tolist()
        ensure_group(self.path / "names")
        ensure_group(self.path / "names" / digest(name)[:8], attributes)

    def training(self) -> NDArray[np.bool_] | None:
        """Return an (input rows,) mask of the rows that every task with a split trains on.

        The result is None if no task with this text has a training split.
        """
        groups = self._groups("names")
        rows = len(self.index("rows"))
        masks = [
            np.searchsorted(group["training"], np.arange(rows), "right") % 2 == 1
            for group in groups
            if "training" in group
        ]
        return np.logical_and.reduce(masks) if masks else None

    def tokenized(self, axis: str) -> Tokenized:
        """Read the sentences' words and tokens on one token axis."""

        def strings(group: str) -> Strings:
            ids = self.index(f"{group}/ids")
            offsets = self.index(f"{group}/offsets")
            return Strings(self.index(f"{group}/vocabulary").tolist(), ids, np.diff(offsets))

        def if_stored(name: str) -> NDArray[Any] | None:
            return self.index(name) if name in optional else None

        optional = self.summary().get("optional_index", ())
        return Tokenized(
            tokens=strings(axis),
            words=strings("words"),
            token_word=self.index(f"{axis}/word"),
            special=self.index(f"{axis}/special"),
            truncated=self.index("truncated"),
            turn=if_stored(f"{axis}/turn"),
            roles=strings("roles") if "roles/ids" in optional else None,
            characters=if_stored(f"{axis}/characters"),
            spans=self.spans() if "spans/rows" in optional else None,
        )

    def spans(self) -> Spans | None:
        """Read the spans of the input's rows, if the part has any."""
        if "spans/rows" not in self.summary().get("optional_index", ()):
            return None
        return Spans(*(self.index(f"spans/{field.name}") for field in fields(Spans)))

    def note_first_ratio(self, layer: str, ratio: float) -> None:
        """Record the ratio of the first tokens' norm to the other tokens' norm in a layer."""
        ensure_group(self.path / "norms")
        ensure_group(self.path / "norms" / layer, {"first_ratio": ratio})

    def first_ratio(self, layer: str) -> float:
        """Return the ratio that `note_first_ratio` recorded for a layer, or 0 if there is none."""
        return float((group_attributes(self.path / "norms" / layer) or {}).get("first_ratio", 0))

    def index(self, name: str) -> NDArray[Any]:
        """Return one of the arrays in `index.names`, which is verified once and then kept."""
        if name not in self._index:
            self._index[name] = index.read_index(self.path / name)
        return self._index[name]

    def index_damage(self) -> list[str]:
        """Return a description of each problem with the summary or the index arrays."""
        summary = self.summary()
        found = [] if summary else [f"{self.path / 'zarr.json'} is missing or damaged"]
        names = [*index.names(summary.get("axes", [TOKENS])), *summary.get("optional_index", ())]
        paths = [self.path / name for name in names]
        problems = map_concurrently(self.path, index.damage, paths)
        return found + [problem for problem in problems if problem]

    def array_names(self) -> list[ArrayName]:
        """Return the name of every array that has been started, complete or not."""
        names = {ArrayName(**group) for group in self._groups("declared")}
        names |= {ArrayName(path.parent.name) for path in self.path.glob("layers/*/zarr.json")}
        pooled = [path.parent for path in self.path.glob("pooled/*/*/zarr.json")]
        return sorted(names | {ArrayName(path.parent.name, path.name) for path in pooled})

    def array(self, name: ArrayName) -> ShardedArray | None:
        """Return an array, complete or not, or None if it has not been started."""
        return ShardedArray.open(self.path, name.path)

    def has(self, name: ArrayName, *, deep: bool = False) -> bool:
        """Return whether an array is complete. With `deep`, every byte is verified."""
        array = self.array(name)
        return array is not None and not array.damage(deep=deep)

    def create_array(self, name: ArrayName, layout: ArrayLayout) -> ShardedArray:
        """Create the metadata of an array and of the groups above it, and return the array."""
        for group in reversed(PurePosixPath(name.path).parents[:-1]):
            ensure_group(self.path / group)
        # Noted outside the array's own folder too, so that the loss of that folder shows.
        ensure_group(self.path / "declared")
        ensure_group(self.path / "declared" / name.path.replace("/", "-"), name._asdict())
        return ShardedArray.create(self.path, name.path, layout)

    def drop_arrays(self) -> None:
        """Delete the part's layers and pooled vectors. The text and its counts stay."""
        store = self.path.parent.parent
        files = {f"parts/{self.key}/{name}": entry for name, entry in files_in(self.path).items()}
        remove(store, [name for name, entry in files.items() if kind_of(name, entry) in ARRAYS])

    def damage(self) -> list[str]:
        """Read all of the part, and return a description of each problem found."""
        found = self.index_damage()
        for name in self.array_names():
            array = self.array(name)
            if array is None:
                found.append(f"{self.path / name.path / 'zarr.json'} is missing or damaged")
            else:
                found.extend(array.damage(deep=True).values())
        return found


@cache  # a part's path is a digest of its encoder and its text, so the count cannot change
def _count_doubled_start_rows(path: StoragePath) -> int:
    """Count, from a part's index, the input rows that repeat the start token added to them."""
    part = Part(path)
    return int(doubled_starts(part.tokenized(TOKENS))[part.index("rows")].sum())
