"""Dividing a layer's array into chunks and shards: their sizes, byte offsets and Zarr metadata."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from layerprobe.core.layer_spec import SENTENCE, SPANS

CHUNK_BYTES = 1 << 20
# A shard is what an interruption loses, so small arrays get small ones. Large arrays get large
# ones, to keep files few.
MIN_SHARD_BYTES = 16 << 20
MAX_SHARD_BYTES = 1 << 30
SHARDS_PER_ARRAY = 16
CRC_BYTES = 4
_ALIGNMENT = 64  # the kernel copies a chunk half as fast again if it begins on a cache line


@dataclass(frozen=True)
class ArrayLayout:
    """The shape and dtype of a (rows, width) array, and how its rows are divided on disk.

    A chunk is a run of rows with one checksum. A shard is a file of consecutive chunks.
    """

    axis: str
    """What a row is: 'sentence', 'span', or a token of the index with this name."""
    rows: int
    width: int
    dtype: str
    token_dtype: str
    """What the token values were rounded to, before any pooling."""
    chunk_rows: int
    shard_rows: int

    @classmethod
    def plan(cls, axis: str, rows: int, width: int, token_dtype: str) -> "ArrayLayout":
        """Choose chunk and shard sizes for a (rows, width) array.

        Pooled vectors are always float32.
        """
        dtype = "float32" if axis in (SENTENCE, SPANS) else token_dtype
        row_bytes = width * np.dtype(dtype).itemsize
        # Zarr pads the last chunk to full size, so the rows are shared out evenly.
        total_chunks = max(1, -(-rows * row_bytes // CHUNK_BYTES))
        chunk_rows = max(1, -(-rows // total_chunks))
        shard_bytes = min(
            max(rows * row_bytes // SHARDS_PER_ARRAY, MIN_SHARD_BYTES), MAX_SHARD_BYTES
        )
        chunks_per_shard = max(
            1, min(shard_bytes // (chunk_rows * row_bytes), -(-rows // chunk_rows))
        )
        return cls(axis, rows, width, dtype, token_dtype, chunk_rows, chunks_per_shard * chunk_rows)

    @cached_property
    def row_bytes(self) -> int:
        """Return the size of one row in bytes."""
        return self.width * np.dtype(self.dtype).itemsize

    @cached_property
    def chunk_bytes(self) -> int:
        """Return the size of a chunk's values, without the checksum that follows them."""
        return self.chunk_rows * self.row_bytes

    @cached_property
    def stride(self) -> int:
        """Return the bytes from one chunk to the next: its values, its checksum and padding.

        The padding is zeros, which Zarr skips.
        """
        return -(-(self.chunk_bytes + CRC_BYTES) // _ALIGNMENT) * _ALIGNMENT

    def trailer(self, checksum: int) -> bytes:
        """Return the bytes that follow a chunk's values: its checksum, and the padding."""
        return checksum.to_bytes(self.stride - self.chunk_bytes, "little")

    @property
    def shards(self) -> int:
        """Return the number of shards."""
        return -(-self.rows // self.shard_rows)

    def span(self, shard: int) -> tuple[int, int]:
        """Return the shard's first row, and the row after its last."""
        return shard * self.shard_rows, min((shard + 1) * self.shard_rows, self.rows)

    def chunks_in(self, shard: int) -> int:
        """Return the number of chunks in a shard. The last shard may have fewer than the others."""
        start, stop = self.span(shard)
        return -(-(stop - start) // self.chunk_rows)

    def shard_index(self, shard: int) -> bytes:
        """Return Zarr's table of each chunk's offset and size, as bytes.

        All bits are set for a chunk beyond the array's end.
        """
        index = np.full((self.shard_rows // self.chunk_rows, 2), 2**64 - 1, "<u8")
        used = self.chunks_in(shard)
        index[:used, 0] = np.arange(used) * self.stride
        index[:used, 1] = self.chunk_bytes + CRC_BYTES
        return index.tobytes()

    def file_bytes(self, shard: int) -> int:
        """Return the size of a complete shard's file."""
        index_bytes = 16 * (self.shard_rows // self.chunk_rows) + CRC_BYTES
        return self.chunks_in(shard) * self.stride + index_bytes

    def zarr_metadata(self) -> dict[str, Any]:
        """Return the array's zarr.json, as zarr writes it."""
        return dict(json.loads(_zarr_json(self)))


@lru_cache(maxsize=64)
def _zarr_json(layout: ArrayLayout) -> bytes:
    """Have zarr write an array's metadata. That is slow, and most layers have the same."""
    import zarr  # which is slow to import, and not needed to check a store
    from zarr.codecs import BytesCodec, Crc32cCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=(layout.rows, layout.width),
        dtype=layout.dtype,
        chunks=(layout.chunk_rows, layout.width),
        shards=(layout.shard_rows, layout.width),
        serializer=BytesCodec(endian="little"),
        compressors=Crc32cCodec(),
        dimension_names=(layout.axis, "width"),
        attributes=asdict(layout),
    )
    return bytes(files["zarr.json"].to_bytes())
