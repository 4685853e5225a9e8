"""Writing and reading a corpus's text, words, tokens and offsets: the small arrays of a part."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.files import StoragePath, read_json, write_bytes, write_json
from layerprobe.core.layer_spec import TOKENS
from layerprobe.core.ragged import Ints, Strings, Tokenized, offsets_of
from layerprobe.core.urls import map_concurrently
from layerprobe.store.integrity import DamagedStore, checksum, retries
from layerprobe.store.zarr_groups import ensure_group

_PER_PART = ("text", "rows", "truncated", "words/vocabulary", "words/ids", "words/offsets")
_PER_AXIS = ("vocabulary", "ids", "offsets", "word", "special")
_CHUNK_ITEMS = 1 << 20
_STRINGS = np.dtypes.StringDType()


def names(axes: Iterable[str]) -> list[str]:
    """Return the names of the index arrays that every part with these token axes has."""
    return [*_PER_PART, *(f"{axis}/{name}" for axis in axes for name in _PER_AXIS)]


def optional_arrays(axes: Mapping[str, Tokenized]) -> dict[str, NDArray[Any]]:
    """Return the index arrays that only some texts have, by name. The part's summary lists them."""
    arrays: dict[str, NDArray[Any]] = {}
    for axis, tokenized in axes.items():
        if tokenized.turn is not None:
            arrays[f"{axis}/turn"] = tokenized.turn
        if tokenized.characters is not None:
            arrays[f"{axis}/characters"] = tokenized.characters
    if (roles := axes[TOKENS].roles) is not None:
        arrays |= _arrays_of("roles", roles)
    if (spans := axes[TOKENS].spans) is not None:
        arrays |= {f"spans/{name}": values for name, values in vars(spans).items()}
    return arrays


def _arrays_of(group: str, items: Strings) -> dict[str, NDArray[Any]]:
    return {
        f"{group}/vocabulary": np.array(items.vocabulary, _STRINGS),
        f"{group}/ids": items.ids,
        f"{group}/offsets": offsets_of(items.lengths),
    }


def write_index(
    part: StoragePath, text: Sequence[str], rows: Ints, axes: Mapping[str, Tokenized]
) -> None:
    """Write the arrays of `names` and `optional_arrays`, each followed by its checksums.

    Args:
        part: The part's folder.
        text: The distinct sentences, in stored order.
        rows: (input rows,) the position in `text` of each input row's sentence.
        axes: The tokenisation of `text` on each token axis. It must include `TOKENS`.
    """
    main = axes[TOKENS]
    arrays: dict[str, NDArray[Any]] = {
        "text": np.array(text, _STRINGS),
        "rows": rows,
        "truncated": main.truncated,
    }
    for axis, tokenized in axes.items():
        arrays |= {f"{axis}/word": tokenized.token_word, f"{axis}/special": tokenized.special}
        arrays |= _arrays_of(axis, tokenized.tokens)
    arrays |= _arrays_of("words", main.words) | optional_arrays(axes)
    for group in {name.partition("/")[0] for name in arrays if "/" in name}:
        ensure_group(part / group)
    map_concurrently(part, lambda name: _write(part / name, arrays[name]), list(arrays))


def _write(path: StoragePath, values: NDArray[Any]) -> None:
    """Write one compressed array and its record, retrying until the two agree."""
    import zarr  # which is slow to import, and not needed to check a store
    from zarr.codecs import Crc32cCodec, ZstdCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        data=values,
        chunks=(max(1, min(len(values), _CHUNK_ITEMS)), *values.shape[1:]),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )
    contents = {name: buffer.to_bytes() for name, buffer in files.items()}
    for attempt in retries():  # another run, with another zstd, may be writing other bytes
        if attempt > 0 and not damage(path):
            return
        for name, content in contents.items():
            write_bytes(path / name, content)
        write_json(path / "record.json", {name: checksum(data) for name, data in contents.items()})
        if not damage(path):
            return


def damage(path: StoragePath) -> str | None:
    """Return a description of what is wrong with one index array, or None if it is intact."""
    try:
        checked_files(path)
    except DamagedStore as error:
        return error.summary
    return None


def checked_files(path: StoragePath) -> dict[str, bytes]:
    """Return the content of one index array's files by name, verified against its record."""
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
    """Read all of one index array, verifying its checksums."""
    import zarr
    from zarr.core.buffer import cpu

    files: Any = {name: cpu.Buffer.from_bytes(data) for name, data in checked_files(path).items()}
    return np.asarray(zarr.open_array(files, mode="r")[...])
