"""Writing and reading one layer of BERT-base's size, against raw .npy and zarr's own writer.

Other sizes of chunk and shard are timed too, for writing and for pooled reading.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from benchmarks import harness
from layerprobe.pooling.poolings import POOLINGS
from layerprobe.store.array import ReadBuffer, ShardedArray
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.writer import ShardWriter

WIDTH, BATCH, BLOCK, SENTENCE_TOKENS = 768, 2048, 10_000, 25
SIZES = {"64 KiB chunks": (1 / 16, 32), "8 MiB chunks": (8, 32)}
SIZES |= {"2 MiB shards": (1, 2), "256 MiB shards": (1, 256)}
"""Chunk and shard, in MiB."""
CODECS = {
    "zarr": None,
    "zarr, lz4": BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"),
    "zarr, zstd": BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"),
}
Read = Callable[[int, int], Any]


def write_npy(values: NDArray[Any], out: Path) -> Path:
    np.save(out / "layer.npy", values)
    return out / "layer.npy"


def npy_reader(path: Path, values: NDArray[Any]) -> Read:
    """Straight into one buffer, as the store's reader does."""
    header, buffer = path.stat().st_size - values.nbytes, ReadBuffer()

    def read(start: int, stop: int) -> Any:
        block = buffer.take(values[start:stop].nbytes)
        with path.open("rb", buffering=0) as file:
            file.seek(header + values[:start].nbytes)
            file.readinto(block.data)
        return block.view("f2").reshape(-1, WIDTH)

    return read


def write_store(values: NDArray[Any], layout: ArrayLayout, out: Path) -> ShardedArray:
    """A batch at a time, with checksums and records."""
    array = ShardedArray.create(out, "layer", layout)
    writer = ShardWriter(array, range(layout.shards))
    for start in range(0, len(values), BATCH):
        writer.write(start, values[start : start + BATCH])
    return array


def write_zarr(values: NDArray[Any], layout: ArrayLayout, codec: Any, out: Path) -> Path:
    """A whole shard at a time, which is zarr's best case."""
    pieces: Any = {"chunks": (layout.chunk_rows, WIDTH), "shards": (layout.shard_rows, WIDTH)}
    array = zarr.create_array(out, shape=values.shape, dtype="float16", compressors=codec, **pieces)
    for start in range(0, len(values), layout.shard_rows):
        array[start : start + layout.shard_rows] = values[start : start + layout.shard_rows]
    return out


def zarr_reader(path: Path, _: object) -> Read:
    array = zarr.open_array(path)
    return lambda start, stop: array[start:stop]


def read_blocks(read: Read, rows: int, pool: bool, _: Path) -> Any:
    """Every row, in blocks, as pooling reads them. Returns the last block."""
    for start in range(0, rows, BLOCK):
        block = read(start, min(start + BLOCK, rows))
        if pool:
            POOLINGS["mean"](torch.from_numpy(block).view(-1, SENTENCE_TOKENS, WIDTH))
    return block


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=3)
    with harness.bench("store", parser.parse_args()) as bench:
        rows = bench.size(400_000, 400_000) // SENTENCE_TOKENS * SENTENCE_TOKENS
        values = np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32).astype("f2")
        ours = ArrayLayout.plan("tokens", rows, WIDTH, "float16")
        bench.facts |= {"rows": rows, "bytes": values.nbytes}

        def measure(name: str, write: Callable[[Path], Any], reader: Callable[..., Read]) -> None:
            written = bench.time(f"write: {name}", write, None)
            folder = bench.keep_work()
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            bench.facts[f"size: {name}"] = round(size / values.nbytes, 3)
            for step, pool in (("read", False), ("pool", True)):
                work = partial(read_blocks, reader(written, values), rows, pool)
                last = bench.time(f"{step}: {name}", work, None)
            bench.agree(f"values that differ: {name}", np.sum(last != values[-len(last) :]), 0)
            if name != "layerprobe":
                for step in ("write", "read", "pool"):
                    bench.compare(f"{step}: layerprobe", f"{step}: {name}")

        def our_reader(array: ShardedArray, _: object) -> Read:
            return partial(array.read, buffer=ReadBuffer())

        for _ in range(3):  # in turns, since the page cache's speed drifts
            measure("layerprobe", partial(write_store, values, ours), our_reader)
            measure("npy", partial(write_npy, values), npy_reader)
        for name, (chunk, shard) in SIZES.items():
            chunk_rows = int(chunk * 2**20) // ours.row_bytes
            other = replace(ours, chunk_rows=chunk_rows, shard_rows=chunk_rows * int(shard / chunk))
            measure(name, partial(write_store, values, other), our_reader)
        for name, codec in CODECS.items():
            measure(name, partial(write_zarr, values, ours, codec), zarr_reader)


if __name__ == "__main__":
    main()
