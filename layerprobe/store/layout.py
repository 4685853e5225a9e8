"""How a layer's array is cut into chunks and shards, and the Zarr metadata that says so."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec

from layerprobe.core.layer_spec import SENTENCE

CHUNK_BYTES = 1 << 20
# A shard is what an interruption loses, so small arrays get small ones. Large arrays get large
# ones, to keep files few.
MIN_SHARD_BYTES, MAX_SHARD_BYTES, SHARDS_PER_ARRAY = 16 << 20, 1 << 30, 16
CRC_BYTES = 4
_ALIGNMENT = 64  # the kernel copies a chunk half as fast again if it begins on a cache line


@dataclass(frozen=True)
class ArrayLayout:
    """A (rows, width) array."""

    axis: str
    """What a row is: 'sentence', or a token of the index with this name."""
    rows: int
    width: int
    dtype: str
    token_dtype: str
    """What the token values were rounded to, before any pooling."""
    chunk_rows: int
    shard_rows: int

    @classmethod
    def plan(cls, axis: str, rows: int, width: int, token_dtype: str) -> "ArrayLayout":
        """Choose chunks and shards. Pooled vectors are always float32."""
        dtype = "float32" if axis == SENTENCE else token_dtype
        row_bytes = width * np.dtype(dtype).itemsize
        # Zarr pads the last chunk to full size, so the rows are shared out evenly.
        in_all = max(1, -(-rows * row_bytes // CHUNK_BYTES))
        chunk_rows = max(1, -(-rows // in_all))
        target = min(max(rows * row_bytes // SHARDS_PER_ARRAY, MIN_SHARD_BYTES), MAX_SHARD_BYTES)
        chunks = max(1, min(target // (chunk_rows * row_bytes), -(-rows // chunk_rows)))
        return cls(axis, rows, width, dtype, token_dtype, chunk_rows, chunks * chunk_rows)

    @property
    def row_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize

    @property
    def chunk_bytes(self) -> int:
        """A chunk's values, without the checksum that follows them."""
        return self.chunk_rows * self.row_bytes

    @property
    def stride(self) -> int:
        """From one chunk to the next: its values, its checksum, and zeros that Zarr passes over."""
        return -(-(self.chunk_bytes + CRC_BYTES) // _ALIGNMENT) * _ALIGNMENT

    def trailer(self, checksum: int) -> bytes:
        """What follows a chunk's values."""
        return checksum.to_bytes(self.stride - self.chunk_bytes, "little")

    @property
    def shards(self) -> int:
        return -(-self.rows // self.shard_rows)

    def span(self, shard: int) -> tuple[int, int]:
        """The shard's first row, and the row after its last."""
        return shard * self.shard_rows, min((shard + 1) * self.shard_rows, self.rows)

    def chunks_in(self, shard: int) -> int:
        start, stop = self.span(shard)
        return -(-(stop - start) // self.chunk_rows)

    def shard_index(self, shard: int) -> bytes:
        """Zarr's table of each chunk's offset and size. All ones marks a chunk beyond the end."""
        index = np.full((self.shard_rows // self.chunk_rows, 2), 2**64 - 1, "<u8")
        used, size = self.chunks_in(shard), self.chunk_bytes + CRC_BYTES
        index[:used, 0], index[:used, 1] = np.arange(used) * self.stride, size
        return index.tobytes()

    def file_bytes(self, shard: int) -> int:
        """The size of a whole shard's file."""
        index_bytes = 16 * (self.shard_rows // self.chunk_rows) + CRC_BYTES
        return self.chunks_in(shard) * self.stride + index_bytes

    def zarr_metadata(self) -> dict[str, Any]:
        """The array's zarr.json, as zarr writes it."""
        files: dict[str, Any] = {}
        zarr.create_array(
            files,
            shape=(self.rows, self.width),
            dtype=self.dtype,
            chunks=(self.chunk_rows, self.width),
            shards=(self.shard_rows, self.width),
            serializer=BytesCodec(endian="little"),
            compressors=Crc32cCodec(),
            dimension_names=(self.axis, "width"),
            attributes=asdict(self),
        )
        return dict(json.loads(files["zarr.json"].to_bytes()))
