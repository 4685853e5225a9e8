"""Writing and reading one layer of BERT-base's size, against raw .npy and zarr's own writer."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from benchmarks import harness
from layerprobe.store.array import ShardedArray
from layerprobe.store.layout import Layout
from layerprobe.store.writer import ShardWriter

WIDTH, BATCH, BLOCK = 768, 2048, 10_000


def write_npy(values: NDArray[Any], out: Path) -> Path:
    np.save(out / "layer.npy", values)
    return out / "layer.npy"


def write_store(values: NDArray[Any], layout: Layout, out: Path) -> ShardedArray:
    """A batch at a time, with checksums and records."""
    array = ShardedArray.create(out, "layer", layout)
    writer = ShardWriter(array, range(layout.shards))
    for start in range(0, len(values), BATCH):
        writer.write(start, values[start : start + BATCH])
    return array


def write_zarr(values: NDArray[Any], layout: Layout, codec: Any, out: Path) -> Path:
    """A whole shard at a time, which is zarr's best case."""
    pieces: Any = {"chunks": (layout.chunk_rows, WIDTH), "shards": (layout.shard_rows, WIDTH)}
    array = zarr.create_array(out, shape=values.shape, dtype="float16", compressors=codec, **pieces)
    for start in range(0, len(values), layout.shard_rows):
        array[start : start + layout.shard_rows] = values[start : start + layout.shard_rows]
    return out


def read_blocks(read: Any, rows: int, _: Path) -> Any:
    """Every row, in blocks, as pooling reads them. Returns the last block."""
    for start in range(0, rows, BLOCK):
        block = read(start, min(start + BLOCK, rows))
    return block


def main() -> None:
    with harness.bench("store", harness.parser(__doc__).parse_args()) as bench:
        rows = bench.size(400_000, 400_000)
        values = np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32).astype("f2")
        layout = Layout.plan("tokens", rows, WIDTH, "float16")
        bench.facts |= {"rows": rows, "bytes": values.nbytes}

        def time_read(name: str, read: Any) -> None:
            last = bench.time(f"read: {name}", partial(read_blocks, read, rows), None)
            bench.agree(f"values that differ: {name}", np.sum(last != values[-len(last) :]), 0)

        def from_npy(path: Path, start: int, stop: int) -> Any:
            offset = path.stat().st_size - values[start:].nbytes
            return np.fromfile(path, "f2", (stop - start) * WIDTH, offset=offset).reshape(-1, WIDTH)

        def from_zarr(array: Any, start: int, stop: int) -> Any:
            return array[start:stop]

        bench.time("write: npy", partial(write_npy, values), None)
        time_read("npy", partial(from_npy, write_npy(values, bench.scratch)))
        bench.time("write: layerprobe", partial(write_store, values, layout), None)
        time_read("layerprobe", write_store(values, layout, bench.scratch).read)
        codecs = {"zarr": None, "zarr, blosc zstd": BloscCodec(clevel=1, shuffle="shuffle")}
        for name, codec in codecs.items():
            written = bench.time(f"write: {name}", partial(write_zarr, values, layout, codec), None)
            size = sum(path.stat().st_size for path in written.rglob("0") if path.is_file())
            bench.facts[f"size: {name}"] = round(size / values.nbytes, 3)
            time_read(
                name, partial(from_zarr, zarr.open_array(written.rename(bench.scratch / name)))
            )
        for peer in ("npy", *codecs):
            for step in ("write", "read"):
                bench.compare(f"{step}: layerprobe", f"{step}: {peer}")


if __name__ == "__main__":
    main()
