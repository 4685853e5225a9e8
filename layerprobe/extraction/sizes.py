"""What a text will take in a store, as `du` counts it, judged from a sample."""

import math
import os
import tempfile
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerprobe.core.files import StoragePath, files_in, nearest_existing
from layerprobe.core.layer_spec import SENTENCE, TOKENS, LayerSpec
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus, CorpusPlan, make_plan
from layerprobe.extraction.pipeline import OutputArrays, shape_of
from layerprobe.store.index import write_index
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.part import Part

# Runs of neighbours in sorted order, which compress, and share their beginnings, as the whole does.
_RUNS, _RUN_LENGTH, _SAMPLE_CHARACTERS = 80, 50, 500_000
_RECORD_BYTES, _METADATA_BYTES, _HEADER_BYTES = 100, 1000, 2500


class Blocks(NamedTuple):
    """How a file system rounds."""

    size: int = 1
    folder: int = 0

    @classmethod
    def at(cls, path: StoragePath) -> "Blocks":
        if not isinstance(path, Path) or not hasattr(os, "statvfs"):
            return cls()
        size = min(
            os.statvfs(nearest_existing(path)).f_frsize, 4096
        )  # NFS gives the size of a transfer
        return cls(size, min(size, 512 * nearest_existing(path).stat().st_blocks))

    def file(self, size: float) -> int:
        return math.ceil(size / self.size) * self.size

    def groups(self, count: int) -> int:
        """Folders that each hold one small zarr.json."""
        return count * (self.folder + self.file(_RECORD_BYTES))

    def store(self) -> int:
        """One without parts, and the cache's own folder."""
        return 2 * self.folder + self.file(_HEADER_BYTES) + self.groups(1)


@dataclass(frozen=True)
class TextSize:
    """A whole text's measures."""

    sample: CorpusPlan
    rows: Mapping[str, int]
    """On each axis."""
    index: Mapping[str, float]
    """The bytes of each file beside the layers."""
    vocabulary_growth: float
    """Its distinct words, over the sample's."""
    seconds: float
    """To tokenise it and write its index."""

    @property
    def tokens(self) -> int:
        return self.rows[TOKENS]

    def shrunk(self, share: float) -> "TextSize":
        """For that share of its sentences. A vocabulary may stay as it is."""
        rows = {axis: math.ceil(share * count) for axis, count in self.rows.items()}
        index = {n: size * (1 if "vocabulary" in n else share) for n, size in self.index.items()}
        return replace(self, rows=rows, index=index)


def measure_text(corpus: Corpus, encoder: Encoder) -> TextSize:
    """Tokenise a sample, write its index to a temporary folder, and scale both up."""
    text = list(corpus.rows) if encoder.stateful else sorted(set(corpus.rows))
    characters, chosen = sum(map(len, text)) + len(text), text
    if len(text) > (
        wanted := min(_RUNS * _RUN_LENGTH, len(text) * _SAMPLE_CHARACTERS / characters)
    ):
        length = math.ceil(wanted / _RUNS)
        starts = np.linspace(0, len(text) - length, math.ceil(wanted / length)).astype(int)
        chosen = [text[i] for i in np.unique(starts[:, None] + np.arange(length))]
    fixed = len(encoder.tokenize(["a"], corpus.pretokenized).tokens.vocabulary)  # also a warm-up
    began = time.perf_counter()
    sample = make_plan(Corpus("", "", chosen, corpus.pretokenized), encoder)
    scale = characters / (sum(map(len, chosen)) + len(chosen))
    tokenising, began = time.perf_counter() - began, time.perf_counter()
    order = np.random.RandomState(0).randint(len(text), size=len(corpus.rows))
    with tempfile.TemporaryDirectory(prefix="layerprobe-") as folder:
        write_index(Path(folder), sample.text, order, sample.axes)
        files = {name: entry.size for name, entry in files_in(Path(folder)).items()}
    seconds = tokenising * scale + time.perf_counter() - began

    # Heaps' law: the vocabulary grows as a power of the text, which half the sample shows.
    words = sample.tokenized.words
    half = np.repeat(np.argsort(sample.rows) // _RUN_LENGTH % 2 == 0, words.lengths)
    distinct, in_half = len(words.vocabulary) + 2, len(np.unique(words.ids[half])) + 2
    growth = scale ** min(1, math.log2(distinct / in_half))
    longer = math.log(distinct * growth) / math.log(distinct)  # so are the numbers of its words

    def grown(name: str) -> float:
        array, chunk, _ = name.partition("/c/")
        group, _, kind = array.rpartition("/")
        if not chunk or kind == "rows":
            return 1
        if kind not in ("vocabulary", "ids"):
            return scale
        if group != "words" and 2 * fixed > len(sample.tokenized.tokens.vocabulary):
            return 1 if kind == "vocabulary" else scale  # a tokeniser's own numbering
        return growth if kind == "vocabulary" else scale * longer

    rows = {axis: round(int(edges[-1]) * scale) for axis, edges in sample.edges.items()}
    index = {name: size * grown(name) for name, size in files.items()}
    return TextSize(sample, rows | {SENTENCE: len(text)}, index, growth, seconds)


def part_bytes(
    text: TextSize,
    names: OutputArrays,
    layer_spec: LayerSpec,
    dtype: str,
    wide: Collection[str],
    blocks: Blocks,
    begun: Part | None,
) -> int:
    """What these arrays add to the part `begun`, or to a new one. Layers in `wide` overflow."""
    size = 0
    if begun is None or begun.index_damage():
        folders = {folder for name in text.index for folder in Path(name).parents}
        size += sum(map(blocks.file, text.index.values())) + len(folders) * blocks.folder
        size += blocks.file(_METADATA_BYTES) + blocks.groups(5)
    fresh = set()
    for name, pooler in names.items():
        if begun and (array := begun.array(name)):
            layout, shards = array.layout, list(array.damage(deep=False))
        else:
            axis, width = shape_of(layer_spec, name.layer, pooler)
            kept = "float32" if name.layer in wide else dtype
            layout = ArrayLayout.plan(axis, text.rows[axis], width, kept)
            shards = list(range(layout.shards))
            size += 3 * blocks.folder + blocks.file(_METADATA_BYTES) + blocks.groups(1)
            fresh |= {("pooled", name.layer)} if pooler else set()
            fresh |= {("norms", name.layer)} if layer_spec.axis(name.layer) == TOKENS else set()
        for shard in shards:
            record = _RECORD_BYTES + 14 * layout.chunks_in(shard)
            size += blocks.folder + blocks.file(layout.file_bytes(shard)) + blocks.file(record)
    return size + blocks.groups(len(fresh))
