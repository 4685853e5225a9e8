"""Finding, downloading and validating InferSent's BiLSTM and its word vectors."""

from __future__ import annotations

import pickle
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger
from layerprobe.encoders.recurrent import RecurrentWeights
from layerprobe.encoders.vectors import sources

if TYPE_CHECKING:
    from torch import Tensor

MIRROR = "https://dl.fbaipublicfiles.com/infersent"
FILES = {"infersent": "infersent1.pkl", "infersent2": "infersent2.pkl"}
TABLES = {"infersent": "glove", "infersent2": "fasttext"}
_ENDINGS = (".pkl", ".pickle", ".pt", ".pth")


def read_recurrent_weights(path: Path) -> list[RecurrentWeights]:
    """Read the forward LSTM and the backward one from a state dict."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of pickle protocols it has not seen
            state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise LayerprobeError(
            f"{path} is damaged, or holds more than tensors and so could run code. Use the "
            "authors' infersent1.pkl or infersent2.pkl, or a file saved from `state_dict()`."
        ) from error
    except (OSError, EOFError, RuntimeError, LookupError, ValueError, struct.error) as error:
        raise LayerprobeError(
            f"{path} is truncated or not a torch file ({first_line(error)}). Get it again."
        ) from error

    def tensor(key: str, *shape: int) -> Tensor:
        """Return the tensor `key`, which must have `shape`, or without one be any matrix."""
        found = state.get(key) if isinstance(state, Mapping) else None
        if not isinstance(found, torch.Tensor):
            problem = "is missing"
        elif shape and found.shape != shape:
            problem = f"has shape {tuple(found.shape)}, not {shape}"
        elif not shape and found.ndim != 2:
            problem = f"has shape {tuple(found.shape)}, not that of a matrix"
        else:
            return found.detach().float()
        raise LayerprobeError(f"{path}: {key} {problem}. Use InferSent's BiLSTM state dict.")

    inputs, size = (tensor(f"enc_lstm.weight_{kind}_l0").shape[1] for kind in ("ih", "hh"))
    shapes = [(4 * size, inputs), (4 * size, size), (4 * size,), (4 * size,)]
    parts = list(zip(RecurrentWeights._fields, shapes, strict=True))
    return [
        RecurrentWeights(*(tensor(f"enc_lstm.{name}_l0{side}", *shape) for name, shape in parts))
        for side in ("", "_reverse")
    ]


def check_width(model: Path, directions: list[RecurrentWeights], table: object, width: int) -> None:
    """Raise unless the BiLSTM takes vectors of this width."""
    if (inputs := directions[0].weight_ih.shape[1]) != width:
        raise LayerprobeError(
            f"{model} takes word vectors of width {inputs}, but {table} has width {width}. "
            "Name the vectors that it was trained with: --set vectors=FILE."
        )


def locate_model(name: str, weights: Path | None) -> Path:
    """Return the file of the state dict: the one at `weights`, or else downloaded.

    Both versions have the same shapes, so only the file's name tells them apart.
    """
    official = FILES[name]
    if weights is None:
        manual = f"Get {official} another way, and pass --weights FILE."
        target = download_folder() / "infersent" / official
        return fetch([f"{MIRROR}/{official}"], target, read_recurrent_weights, manual)
    if weights.is_file():
        if weights.name in FILES.values() and weights.name != official:
            logger.warning(
                f"By its name, {weights} holds the other version of InferSent, not {name}."
            )
        return weights
    if not weights.is_dir():
        raise LayerprobeError(f"--weights {weights} does not exist. Name {official} or its folder.")
    if (weights / official).is_file():
        return weights / official
    found = [
        path
        for path in sorted(weights.glob("[!.]*"))
        if path.suffix in _ENDINGS and path.name not in FILES.values()
    ]
    if len(found) != 1:
        raise LayerprobeError(
            f"{weights} must hold {official} or exactly one .pkl file of your own; found "
            f"{', '.join(path.name for path in found) or 'none'}. Name the file as --weights."
        )
    return found[0]


def locate_vectors(name: str, model: Path, weights: Path | None, vectors: Path | None) -> Path:
    """Return the word vectors' file: from `vectors`, else beside `weights`, else downloaded."""
    table = TABLES[name]
    source = sources.SOURCES[table]
    if vectors is None and weights is not None:
        if beside := source.within(model.parent):
            return beside
        if weights.is_dir() and sources.vector_files(weights):
            vectors = weights
        elif not source.target.is_file():  # gigabytes are not fetched for a model they cannot fit
            check_width(
                model, read_recurrent_weights(model), source.plain_name, sources.OFFICIAL_WIDTH
            )
    return sources.locate(table, vectors)
