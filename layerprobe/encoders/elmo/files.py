"""Finding, downloading and reading ELMo's options and weights files."""

from __future__ import annotations

import json
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

MODELS = {
    "elmo": "2x4096_512_2048cnn_2xhighway",
    "elmo-5.5b": "2x4096_512_2048cnn_2xhighway_5.5B",
    "elmo-medium": "2x2048_256_2048cnn_1xhighway",
    "elmo-small": "2x1024_128_2048cnn_1xhighway",
}
MIRRORS = (
    "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo",
    "https://allennlp.s3.amazonaws.com/models/elmo",
)
_OPTIONS, _WEIGHTS = "options.json", "weights.hdf5"  # how the two files' names end


def lstm_prefix(direction: int, layer: int) -> str:
    """Return the path of one LSTM's datasets in the HDF5 file. Direction 0 reads left to right."""
    return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"


@dataclass(frozen=True)
class Architecture:
    """ELMo's hyperparameters, from its options file. The fields' names enter the store's key."""

    char_width: int
    filters: tuple[tuple[int, int], ...]
    """(width, channels) of each convolution."""
    highways: int
    activation: str
    max_characters: int
    cell: int
    projection: int
    layers: int
    cell_clip: float
    projection_clip: float
    residual: bool

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the name and shape of every dataset that the weights file must hold."""
        features = sum(channels for _, channels in self.filters)
        shapes: dict[str, tuple[int, ...]] = {"char_embed": (261, self.char_width)}
        for i, (width, channels) in enumerate(self.filters):
            shapes[f"CNN/W_cnn_{i}"] = (1, width, self.char_width, channels)
            shapes[f"CNN/b_cnn_{i}"] = (channels,)
        for k in range(self.highways):
            for part in ("carry", "transform"):
                shapes[f"CNN_high_{k}/W_{part}"] = (features, features)
                shapes[f"CNN_high_{k}/b_{part}"] = (features,)
        shapes["CNN_proj/W_proj"] = (features, self.projection)
        shapes["CNN_proj/b_proj"] = (self.projection,)
        for direction in (0, 1):
            for layer in range(self.layers):
                prefix = lstm_prefix(direction, layer)
                shapes[f"{prefix}/W_0"] = (2 * self.projection, 4 * self.cell)
                shapes[f"{prefix}/B"] = (4 * self.cell,)
                shapes[f"{prefix}/W_P_0"] = (self.cell, self.projection)
        return shapes


def read_options(path: Path) -> Architecture:
    """Read the architecture from an options.json, and explain any key that is wrong or missing."""
    try:
        options = json.loads(path.read_bytes())
        cnn, lstm = options["char_cnn"], options["lstm"]
        if cnn["activation"] not in ("relu", "tanh"):
            raise ValueError(f"activation '{cnn['activation']}' is neither relu nor tanh")
        return Architecture(
            char_width=int(cnn["embedding"]["dim"]),
            filters=tuple((int(width), int(channels)) for width, channels in cnn["filters"]),
            highways=int(cnn["n_highway"]),
            activation=cnn["activation"],
            max_characters=int(cnn["max_characters_per_token"]),
            cell=int(lstm["dim"]),
            projection=int(lstm["projection_dim"]),
            layers=int(lstm["n_layers"]),
            cell_clip=float(lstm["cell_clip"] or 0),
            projection_clip=float(lstm["proj_clip"] or 0),
            residual=bool(lstm["use_skip_connections"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        problem = f"it lacks the key {error}" if isinstance(error, KeyError) else first_line(error)
        raise LayerprobeError(
            f"{path} is not an ELMo options file: {problem}. "
            "Use the options.json that came with the weights."
        ) from error


def read_weights(
    path: Path, architecture: Architecture, *, values: bool = True
) -> dict[str, Tensor]:
    """Check every dataset's name and shape, and return them by name as float32 tensors.

    With `values=False` they are only checked, and the result is empty.
    """
    weights = {}
    try:
        with h5py.File(path, "r", locking=False) as file:
            for name, shape in architecture.shapes().items():
                found = getattr(file.get(name), "shape", None)
                if found != shape:
                    problem = "is missing" if found is None else f"has shape {found}"
                    raise LayerprobeError(
                        f"{path}: dataset {name} {problem}, but the options file calls for "
                        f"{shape}. Use the options and weights of one and the same ELMo model."
                    )
                if values:
                    weights[name] = torch.from_numpy(np.asarray(file[name], np.float32))
    except (OSError, KeyError, RuntimeError) as error:
        raise LayerprobeError(
            f"{path} is truncated or not an HDF5 file ({first_line(error)}). "
            "Delete it and download it again."
        ) from error
    return weights


def untrained_weights(architecture: Architecture, seed: int) -> dict[str, Tensor]:
    """Draw random weights for `architecture`, under the names that `read_weights` gives.

    Biases are zero. Matrices are normal with variance 1 / inputs, and `char_embed` with 1.
    """
    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in architecture.shapes().items():
        is_bias = len(shape) == 1
        values = np.zeros(shape, np.float32) if is_bias else rng.standard_normal(shape, np.float32)
        inputs = 1 if name == "char_embed" else prod(shape[:-1])
        weights[name] = torch.from_numpy(values).div_(inputs**0.5)
    return weights


def locate(name: str, weights: Path | None) -> tuple[Path, Path]:
    """Return the options file and the weights file: those at `weights`, or else downloaded."""
    stem = f"elmo_{MODELS[name]}_"
    if weights is None:
        return _download(name, stem)
    if weights.is_dir():
        options = _find(weights, stem, _OPTIONS)
        return options, _find(weights, stem, _WEIGHTS)
    if not weights.is_file():
        raise LayerprobeError(
            f"--weights {weights} does not exist. Name ELMo's weights.hdf5, or the folder that "
            "holds it and options.json."
        )
    return _find(weights.parent, weights.name.removesuffix(_WEIGHTS), _OPTIONS), weights


def _find(folder: Path, stem: str, ending: str) -> Path:
    """Return the file with the official name in `folder`, or else the only one with `ending`."""
    if (folder / f"{stem}{ending}").is_file():
        return folder / f"{stem}{ending}"
    found = sorted(path for path in folder.glob(f"*{ending}") if not path.name.startswith("."))
    if len(found) != 1:
        seen = ", ".join(path.name for path in found) or "none"
        raise LayerprobeError(
            f"{folder} must hold {stem}{ending} or exactly one *{ending}; found {seen}. "
            "Put one model's options and weights in a folder, and pass that as --weights."
        )
    return found[0]


def _download(name: str, stem: str) -> tuple[Path, Path]:
    folder = download_folder() / "elmo"
    options, weights = folder / f"{stem}{_OPTIONS}", folder / f"{stem}{_WEIGHTS}"
    manual = f"Get {options.name} and {weights.name} another way, and pass --weights FOLDER."

    def urls(path: Path) -> list[str]:
        return [f"{mirror}/{MODELS[name]}/{path.name}" for mirror in MIRRORS]

    # No checksums are published for these files, so their structure is checked instead.
    architecture = read_options(fetch(urls(options), options, read_options, manual))
    fetch(urls(weights), weights, lambda new: read_weights(new, architecture, values=False), manual)
    return options, weights
