"""Finding, downloading and validating Skip-Thought's dictionary, tables and GRUs."""

from __future__ import annotations

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import torch
from layerprobe.core.pickles import load_plain_data
from layerprobe.core.textfile import decode_lines, read_bytes
from layerprobe.encoders.recurrent import RecurrentWeights
from layerprobe.encoders.vectors.readers import VectorBlock

MIRRORS = (
    "http://www.cs.toronto.edu/~rkiros/models",
    "http://mirror.nubenum.de/www.cs.toronto.edu/~rkiros/models",
)
DICTIONARY, UNKNOWN, END = "dictionary.txt", "UNK", "<eos>"
TABLES = {"uni": "utable.npy", "bi": "btable.npy"}
GRUS = {"uni": "uni_skip.npz", "bi": "bi_skip.npz"}
_PREFIXES = {"uni": ["encoder"], "bi": ["encoder", "encoder_r"]}
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
)
_BLOCK_ROWS = 4096


def locate(models: Sequence[str], weights: Path | None) -> Path:
    """Return the folder with the files of these models: that of `weights`, or else downloaded."""
    checks: dict[str, Callable[[Path], object]] = {DICTIONARY: read_dictionary}
    for model in models:
        checks[GRUS[model]] = partial(read_recurrent_weights, model=model)
        checks[TABLES[model]] = _check_array
    if weights is None:
        folder = download_folder() / "skipthought"
        manual = f"Get {', '.join(checks)} another way, and pass --weights FOLDER."
        for name, check in checks.items():
            fetch([f"{mirror}/{name}" for mirror in MIRRORS], folder / name, check, manual)
        return folder
    folder = weights.parent if weights.is_file() and weights.name in checks else weights
    if missing := [name for name in checks if not (folder / name).is_file()]:
        raise LayerprobeError(
            f"--weights {weights} is not a folder with {', '.join(missing)}. Name one that holds "
            "Skip-Thought's files under their official names; --set model=uni or bi needs fewer."
        )
    return folder


def read_dictionary(path: Path) -> list[str]:
    """Return the word of each table entry. Blank lines and repeats count, as for the authors."""
    words = [line.strip() for line in decode_lines(read_bytes(path), path)]
    if UNKNOWN not in words:
        raise LayerprobeError(
            f"{path} has no line '{UNKNOWN}', which stands for unknown words. "
            f"Use the {DICTIONARY} that came with the tables: one word on each line."
        )
    return words


def _check_array(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            raise LayerprobeError(f"{path} is not a .npy file. Get it again.")


def _read_array(path: Path) -> Any:
    """Read a .npy file. An array of objects goes through an unpickler that runs no code."""
    with path.open("rb") as file:
        if npy.read_magic(file) == (1, 0):
            _, _, dtype = npy.read_array_header_1_0(file)
        else:
            _, _, dtype = npy.read_array_header_2_0(file)
        return load_plain_data(file) if dtype.hasobject else np.load(path, mmap_mode="r")


def read_embeddings(path: Path, dictionary: Path, width: int) -> Iterator[VectorBlock]:
    """Yield a table's words and vectors, (words, width), in blocks.

    `path` holds a pickled array of vectors or a plain matrix, and `dictionary` the word of each.
    """
    words = read_dictionary(dictionary)
    try:
        entries = _read_array(path)
        while len(words) > len(entries) and not words[-1]:
            words.pop()
        if len(words) != len(entries):
            raise LayerprobeError(
                f"{dictionary} has {len(words):,} lines, but {path} has {len(entries):,} vectors. "
                "Each line names one vector, so use the two files unedited and from one model."
            )
        for start in range(0, len(words), _BLOCK_ROWS):
            rows = [np.asarray(e, np.float32).ravel() for e in entries[start : start + _BLOCK_ROWS]]
            for number, row in enumerate(rows, start + 1):
                if len(row) != width or not np.isfinite(row).all():
                    raise LayerprobeError(
                        f"{path}: vector {number} ('{words[number - 1]}') is not the {width} "
                        "finite numbers that the GRU takes. Use the files of one model."
                    )
            yield words[start : start + _BLOCK_ROWS], np.stack(rows)
    except _UNREADABLE as error:
        raise LayerprobeError(
            f"{path} is truncated or not an array of vectors ({first_line(error)}). Get it again."
        ) from error


def read_recurrent_weights(path: Path, model: str) -> list[RecurrentWeights]:
    """Read the forward GRU and, for bi-skip, the backward one, in torch's layout."""
    try:
        with path.open("rb") as file, NpzFile(file) as archive:
            inputs, size = archive["encoder_Wx"].shape
            return [_convert_gru(archive, prefix, inputs, size) for prefix in _PREFIXES[model]]
    except _UNREADABLE as error:
        problem = error.args[0] if isinstance(error, KeyError) else first_line(error)
        raise LayerprobeError(
            f"{path} is truncated or not Skip-Thought's {GRUS[model]}: {problem}. Get it again."
        ) from error


def _convert_gru(archive: Any, prefix: str, inputs: int, size: int) -> RecurrentWeights:
    """Convert one GRU from the authors' layout to torch's."""

    def joined(name: str, *rows: int) -> torch.Tensor:
        """Concatenate the two gates' weights and the candidate's, as (3 * size, *rows)."""
        parts = []
        for key, shape in {name: (*rows, 2 * size), f"{name}x": (*rows, size)}.items():
            parts.append(archive[f"{prefix}_{key}"].astype(np.float32))
            if parts[-1].shape != shape:
                raise ValueError(f"{prefix}_{key} has shape {parts[-1].shape}, not {shape}")
        return torch.from_numpy(np.concatenate(parts, -1).T)

    return RecurrentWeights(
        joined("W", inputs), joined("U", size), joined("b"), torch.zeros(3 * size)
    )
