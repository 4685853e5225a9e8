"""Turns a user's arrays, in memory or in a file, into named layers of shape (rows, width)."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import is_tensor, torch
from layerprobe.core.messages import logger
from layerprobe.core.value_types import is_path, wrong_type
from layerprobe.encoders.arrays.files import list_arrays

_MAX_NAME_LENGTH = 100


@dataclass(frozen=True, eq=False)
class ArrayLayer:
    """One layer's (rows, width) values, which stay where they are until some rows are read."""

    array: Any
    """Anything with a shape that slices can index. It is 3-D if it holds all the layers."""
    rows_axis: int = 0
    position: int = 0
    """In a 3-D array, the layer's index along the other of the first two axes."""

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.array.shape[self.rows_axis])

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return int(self.array.shape[-1])

    def read(self, start: int, stop: int) -> NDArray[np.floating]:
        """Return rows `start` to `stop`, as float32 or, if that cannot hold them, as float64."""
        index = [slice(start, min(stop, self.rows))]
        if len(self.array.shape) == 3:
            index.insert(1 - self.rows_axis, slice(self.position, self.position + 1))
        values = self.array[tuple(index)]
        if is_tensor(values):
            values = values.detach().cpu()
            if values.is_floating_point() and values.dtype != torch.float64:
                values = values.float()  # NumPy has no bfloat16 or float8
        values = np.asanyarray(values)
        if not np.can_cast(values.dtype, np.longdouble):
            raise TypeError(f"its values are of type {values.dtype}")
        dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        filled = np.ma.filled(values.astype(dtype, copy=False), np.nan)
        return np.asarray(filled).reshape(-1, self.width)

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a worker plain values, since it may lack the file or the GPU that holds them."""
        return type(self), (self.read(0, self.rows),)


@dataclass(frozen=True, eq=False, repr=False)
class LiveArrays:
    """Activations in this process, as `from_arrays` returns them."""

    layers: Mapping[str, ArrayLayer]
    name: str | None = None

    def __str__(self) -> str:
        return self.name or "arrays"

    def __repr__(self) -> str:
        return f"<{self}: {describe_layers(self.layers)}>"


def describe_layers(layers: Mapping[str, ArrayLayer]) -> str:
    """Return a phrase such as '13 layer(s) of 500 rows'."""
    return f"{len(layers):,} layer(s) of {next(iter(layers.values())).rows:,} rows"


def layers_in_memory(arrays: Any, rows_axis: int | None, where: str) -> dict[str, ArrayLayer]:
    """Return the layers of a dict of arrays, a list of arrays, or one array."""
    if arrays is None or is_path(arrays):
        accepted = "an array, or a dict or list of arrays. A file's path goes straight to `sweep`"
        raise wrong_type("arrays", arrays, accepted)
    if isinstance(arrays, Mapping):
        named = list(arrays.items())
    elif isinstance(arrays, list | tuple) and not (arrays and _is_row(arrays[0], where)):
        named = list(enumerate(arrays))
    else:
        named = [(0, arrays)]
    found = [(str(key), _as_array(value, f"Layer {key} of {where}")) for key, value in named]
    return _layers(found, rows_axis, where)


def layers_in_file(path: Path, rows_axis: int | None) -> dict[str, ArrayLayer]:
    """Return the layers of a file. Its 1-D arrays, such as labels or ids, are passed over."""
    arrays = list_arrays(path)
    flat = [name for name, array in arrays.items() if len(array.shape) < 2]
    if flat and len(flat) < len(arrays):
        logger.warning(f"{path}: ignoring {', '.join(flat)}, as a layer must be (rows, width).")
        arrays = {name: array for name, array in arrays.items() if name not in flat}
    return _layers(list(arrays.items()), rows_axis, str(path))


def _is_row(item: Any, where: str) -> bool:
    return len(_as_array(item, f"The first item of {where}").shape) < 2


def _as_array(value: Any, what: str) -> Any:
    """Return something that slices can index, without copying what they already can."""
    if hasattr(value, "shape") and hasattr(value, "__getitem__") and not hasattr(value, "iloc"):
        return value
    try:
        if isinstance(value, list | tuple) and value and is_tensor(value[0]):
            return torch.stack(list(value))
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise LayerprobeError(
            f"{what} is not one array ({first_line(error)}). Give every row the same width."
        ) from error


def _layers(
    arrays: list[tuple[str, Any]], rows_axis: int | None, where: str
) -> dict[str, ArrayLayer]:
    """Check, name and order some arrays as layers. A lone 3-D array holds all the layers."""
    if not arrays:
        raise LayerprobeError(f"{where} holds no array. Give one of (rows, width) for each layer.")
    if len(arrays) == 1 and len(arrays[0][1].shape) == 3 and all(arrays[0][1].shape):
        layers = _unstacked(arrays[0][1], rows_axis, where)
    else:
        for key, array in arrays:
            _check_shape(tuple(array.shape), f"Layer {key} of {where}")
        if rows_axis:
            raise LayerprobeError(f"rows_axis is for one 3-D array, but {where} has 2-D ones.")
        layers = {}
        for position in _natural_order([key for key, _ in arrays]):
            key, array = arrays[position]
            name = _layer_name(key)
            if name.casefold() in map(str.casefold, layers):  # the store's folders may ignore case
                raise LayerprobeError(f"Two layers of {where} would be called {name}. Rename one.")
            layers[name] = ArrayLayer(array)
    first_name, first = next(iter(layers.items()))
    for name, layer in layers.items():
        if layer.rows != first.rows:
            raise LayerprobeError(
                f"In {where}, layer {first_name} has {first.rows:,} rows, but layer {name} has "
                f"{layer.rows:,}. Give every layer as (rows, width), with a row for each example."
            )
        try:
            layer.read(0, 1)
        except (TypeError, NotImplementedError) as error:
            raise LayerprobeError(
                f"Layer {name} of {where} is not a dense array of real numbers: "
                f"{first_line(error)}. Convert it to one."
            ) from error
    return layers


def _check_shape(shape: tuple[int, ...], what: str) -> None:
    if len(shape) == 2 and all(shape):
        return
    advice = "Give it a vector of numbers for each example."
    if len(shape) > 2:
        advice = "Pool its tokens, frames or patches to one vector for each example first."
    raise LayerprobeError(f"{what} has the shape {shape}, but must be (rows, width). {advice}")


def _unstacked(array: Any, rows_axis: int | None, where: str) -> dict[str, ArrayLayer]:
    """Return the layers of a 3-D array. By default the longer of its first two axes is the rows."""
    shape = tuple(array.shape)
    if rows_axis is None:
        if shape[0] == shape[1]:
            raise LayerprobeError(
                f"{where} has the shape {shape}, so either of its first two axes could be the "
                "rows. Give rows_axis=0 for (rows, layers, width), or rows_axis=1 for (layers, "
                "rows, width): as FILE@rows_axis=0, or as a keyword of from_arrays."
            )
        rows_axis = 0 if shape[0] > shape[1] else 1
    return {str(i): ArrayLayer(array, rows_axis, i) for i in range(shape[1 - rows_axis])}


def _natural_order(keys: list[str]) -> list[int]:
    """Return the keys' positions, with those that differ only in their numbers sorted by these.

    So layer_2 comes before layer_10, and 'embeddings' or 'final' stays where it was given.
    """
    number = re.compile("^-[0-9]+$|[0-9]+")
    alike: defaultdict[str, list[int]] = defaultdict(list)
    for position, key in enumerate(keys):
        alike[number.sub("0", key)].append(position)
    order = list(range(len(keys)))
    for positions in alike.values():
        by_number = sorted(positions, key=lambda i: [*map(int, number.findall(keys[i]))])
        for position, moved in zip(positions, by_number, strict=True):
            order[position] = moved
    return order


def _layer_name(key: str) -> str:
    """Return a name that `--layers` reads as this one layer, and that can be a folder's."""
    name = re.sub(r"[^\w.-]+", "_", key.replace("/", "."))[-_MAX_NAME_LENGTH:].strip(".")
    if name.isdecimal():
        return str(int(name))
    if re.fullmatch("-[0-9]+", name):
        return f"minus_{name[1:]}"
    if name.lower() in ("", "all") or re.fullmatch("[0-9-]+", name):
        return f"layer_{name}"
    return name
