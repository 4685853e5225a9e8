"""The one formula for the bytes that an extraction adds to a store, as `du` counts them."""

import math
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.files import StoragePath, nearest_existing
from layerprobe.core.layer_spec import TOKENS
from layerprobe.cost.text_size import TextSize
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor, Work
from layerprobe.extraction.pipeline import shape_of
from layerprobe.store.layout import ArrayLayout

_SMALL_FILE = 300
"""The bytes of a typical file of metadata or checksums."""


class Blocks(NamedTuple):
    """The sizes to which a file system rounds files and folders. Object storage does not round."""

    size: int = 1
    folder: int = 0

    @classmethod
    def at(cls, path: StoragePath) -> "Blocks":
        """Return the rounding where `path` lies, or will."""
        if not isinstance(path, Path) or not hasattr(os, "statvfs"):
            return cls()
        existing = nearest_existing(path)
        size = min(os.statvfs(existing).f_frsize, 4096)  # NFS reports the size of a transfer
        return cls(size, min(size, 512 * existing.stat().st_blocks))

    def file(self, size: float) -> int:
        """Return the disk that a file of this size takes."""
        return math.ceil(size / self.size) * self.size

    @property
    def group(self) -> int:
        """The disk that a folder with one small file takes."""
        return self.folder + self.file(_SMALL_FILE)


def same_disk(one: StoragePath, other: StoragePath) -> bool:
    """Return whether two paths, which need not exist, share their free space."""
    if not (isinstance(one, Path) and isinstance(other, Path)):
        return False
    return nearest_existing(one).stat().st_dev == nearest_existing(other).stat().st_dev


def array_bytes(layout: ArrayLayout, blocks: Blocks, shards: Collection[int] | None = None) -> int:
    """Return the disk for some shards of an array, or by default for the whole array."""
    size = 0
    if shards is None:
        shards, size = range(layout.shards), 2 * blocks.group + 2 * blocks.folder
    return size + sum(blocks.file(layout.file_bytes(shard)) + blocks.group for shard in shards)


def store_bytes(
    extractor: Extractor,
    work: Work,
    size_of: Callable[[Corpus], TextSize],
    *,
    float32_layers: Collection[str] = (),
    new_dtype: str | None = None,
) -> int:
    """Return the disk that `work` adds to the extractor's store.

    Args:
        extractor: The encoder and its store.
        work: The arrays to write for each text.
        size_of: Gives a text's size, whether sampled or as an upper bound.
        float32_layers: Layers that overflow float16, and so are stored at twice the size.
        new_dtype: If given, the work is counted for a new store with this dtype.
    """
    if not work:
        return 0
    blocks, layer_spec = Blocks.at(extractor.path), extractor.layer_spec
    size = 0
    if new_dtype or not extractor.has_header:
        size += 2 * blocks.group + blocks.folder
    for corpus, names in work:
        text, part = size_of(corpus), extractor.part(corpus)
        if new_dtype or part.index_damage():
            size += _index_bytes(text, blocks)
        groups = set()
        for name, pooler in names.items():
            begun = None if new_dtype else part.array(name)
            if begun:
                size += array_bytes(begun.layout, blocks, begun.damage(deep=False))
                continue
            dtype = new_dtype or extractor.settings.dtype
            if name.layer in float32_layers:
                dtype = "float32"
            axis, width = shape_of(layer_spec, name.layer, pooler)
            size += array_bytes(ArrayLayout.plan(axis, text.rows(axis), width, dtype), blocks)
            if pooler:
                groups.add(("pooled", name.layer))
            if layer_spec.axis(name.layer) == TOKENS:
                groups.add(("norms", name.layer))
        size += len(groups) * blocks.group
    return size


def _index_bytes(text: TextSize, blocks: Blocks) -> int:
    """Return the disk for a part without its layers: the index, and the part's own groups."""
    folders = {folder for name in text.index_files for folder in Path(name).parents}
    files = sum(map(blocks.file, text.index_files.values()))
    return files + len(folders) * blocks.folder + 5 * blocks.group + blocks.file(_SMALL_FILE)
