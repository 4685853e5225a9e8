"""The small arrays beside a part's layers: its text, words and tokens, and the row index."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import cpu

from layerprobe.core.files import StoragePath, read_json, write_bytes, write_json
from layerprobe.core.layer_spec import TOKENS
from layerprobe.core.ragged import Ints, Tokenized, offsets_of
from layerprobe.core.urls import map_concurrently
from layerprobe.store.records import DamagedStore, checksum, ensure_group, retries

_WORDS = ("text", "rows", "truncated", "words/vocabulary", "words/ids", "words/offsets")
_PER_AXIS = ("vocabulary", "ids", "offsets", "word", "special")
_CHUNK_ITEMS = 1 << 20


def names(axes: Iterable[str]) -> list[str]:
    """The arrays of a part that has these token indexes."""
    return [*_WORDS, *(f"{axis}/{name}" for axis in axes for name in _PER_AXIS)]


def write_index(
    part: StoragePath, text: Sequence[str], rows: Ints, axes: Mapping[str, Tokenized]
) -> None:
    """Write every array of `names(axes)`, each followed by its record."""
    strings, main = np.dtypes.StringDType(), axes[TOKENS]
    arrays: dict[str, NDArray[Any]] = {
        "text": np.array(text, strings),
        "rows": rows,
        "truncated": main.truncated,
    }
    for axis, tokenized in axes.items():
        arrays |= {f"{axis}/word": tokenized.token_word, f"{axis}/special": tokenized.special}
    for group, items in {"words": main.words, **{a: t.tokens for a, t in axes.items()}}.items():
        ensure_group(part / group)
        arrays[f"{group}/vocabulary"] = np.array(items.vocabulary, strings)
        arrays[f"{group}/ids"] = items.ids
        arrays[f"{group}/offsets"] = offsets_of(items.lengths)
    map_concurrently(part, lambda name: _write(part / name, arrays[name]), names(axes))


def _write(path: StoragePath, values: NDArray[Any]) -> None:
    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        data=values,
        chunks=(max(1, min(len(values), _CHUNK_ITEMS)),),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )
    contents = {name: buffer.to_bytes() for name, buffer in files.items()}
    for turn in retries():  # another run, with another zstd, may be writing other bytes
        if turn and not damage(path):
            return
        for name, content in contents.items():
            write_bytes(path / name, content)
        write_json(path / "record.json", {name: checksum(data) for name, data in contents.items()})
        if not damage(path):
            return


def damage(path: StoragePath) -> str | None:
    """What is wrong with one index array, if anything."""
    try:
        checked_files(path)
    except DamagedStore as error:
        return error.summary
    return None


def checked_files(path: StoragePath) -> dict[str, bytes]:
    """The files of one index array, each as its record says it should be."""
    record = read_json(path / "record.json")
    if not record:
        raise DamagedStore(path, "is unfinished: it has no record")
    files = {}
    for name, expected in record.items():
        try:
            files[name] = (path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise DamagedStore(path / name, "is missing") from None
        if checksum(files[name]) != expected:
            raise DamagedStore(path / name, "fails its checksum")
    return files


def read_index(path: StoragePath) -> NDArray[Any]:
    """One index array, whole."""
    files: Any = {name: cpu.Buffer.from_bytes(data) for name, data in checked_files(path).items()}
    return np.asarray(zarr.open_array(files, mode="r")[...])
