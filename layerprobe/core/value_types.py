"""The types of value that options and arguments accept, each with its description for errors."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.urls import Url


@dataclass(frozen=True)
class ValueType:
    """A test of a value's type, with the words for what passes it."""

    description: str
    """Completes the sentence "Make it ..."."""
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value
    """Brings an accepted value, such as one of NumPy's integers, into its plain form."""
    flag_type: Any = str
    """The type to which the command line parses it."""

    def check(self, name: str, value: Any) -> Any:
        """Return `value` in its plain form, or raise an error that calls it `name`."""
        if isinstance(value, Iterator):  # checking would use it up
            value = list(value)
        if not self.accepts(value):
            raise wrong_type(name, value, self.description)
        return self.convert(value)


def wrong_type(name: str, value: object, accepted: str) -> LayerprobeError:
    """Return the error for a value of the wrong type. `accepted` completes "Make it ..."."""
    shown = repr(value)
    if len(shown) > 40 or "\n" in shown:
        shown = f"of type {type(value).__name__}"
    return LayerprobeError(f"{name} is {shown}. Make it {accepted}.")


def is_path(value: object) -> bool:
    """Return whether a value is a string or a path object."""
    return isinstance(value, str | os.PathLike)


def is_collection(value: object) -> bool:
    """Return whether a value lists several things, unlike a string, a table or a matrix."""
    if isinstance(value, str | bytes) or hasattr(value, "columns"):
        return False
    is_sequence = hasattr(value, "__len__") and hasattr(value, "__getitem__")  # as torch's Dataset
    return (isinstance(value, Iterable) or is_sequence) and getattr(value, "ndim", 1) == 1


def _is_path_or_url(value: object) -> bool:
    return is_path(value) or isinstance(value, Url)


def _listed(value: Any) -> Any:
    """Return a collection as a list, and a single name as it is."""
    return list(value) if is_collection(value) else value


def _is_whole_number(value: Any) -> bool:
    # Unlike Integral, __index__ also covers torch's scalars. Arrays have it too, but then fail.
    is_scalar = getattr(value, "ndim", 0) == 0
    is_float = "float" in str(getattr(value, "dtype", ""))
    return hasattr(value, "__index__") and is_scalar and not (is_float or isinstance(value, bool))


def _is_name(value: object) -> bool:
    return is_path(value) or _is_whole_number(value)


def _is_from_torch(value: object) -> bool:
    """Return whether a value is one of torch's devices or dtypes, without importing torch."""
    return type(value).__module__ == "torch" and type(value).__name__ in ("device", "dtype")


def _dtype_name(value: object) -> str:
    return getattr(value, "__name__", str(value)).removeprefix("torch.")


TEXT = ValueType("text in quotes", lambda value: isinstance(value, str))
PATH = ValueType(
    "a path, as text or a pathlib.Path",
    _is_path_or_url,
    lambda value: str(value) if isinstance(value, Url) else value,
)
SCHEDULER = ValueType(
    "an address in quotes, the path of a scheduler file, or a Dask client or cluster",
    lambda value: is_path(value) or hasattr(value, "scheduler"),
    lambda value: str(value) if is_path(value) else value.scheduler.address,
)
WHOLE_NUMBER = ValueType("a whole number", _is_whole_number, int, flag_type=int)
SWITCH = ValueType(
    "True or False",
    lambda value: isinstance(value, Integral | None) or type(value).__name__ == "bool",  # NumPy's
    bool,
    flag_type=bool,
)
NAME = ValueType("a name or a whole number", _is_name)
NAMES = ValueType(
    "a name, a whole number, a comma list in quotes, or a list of those",
    lambda value: _is_name(value) or (is_collection(value) and all(map(_is_name, value))),
    _listed,
)
NAMES_OR_FALSE = ValueType(
    NAMES.description, lambda value: value is False or NAMES.accepts(value), _listed
)
PAIRS = ValueType(
    "a dict of names and values",
    lambda value: isinstance(value, Mapping) or (isinstance(value, list | tuple) and not value),
    dict,
    flag_type=list[str],
)
SIZE = ValueType(
    "a size such as '8GB', or a number of bytes", lambda value: isinstance(value, str | Real)
)
DEVICE = ValueType(
    "a device's name, such as 'cpu', or a torch.device",
    lambda value: isinstance(value, str) or _is_from_torch(value),
    str,
)
DTYPE = ValueType(
    "a name such as 'float32', or a dtype of NumPy or torch",
    lambda value: isinstance(value, str) or _dtype_name(value).startswith(("float", "bfloat")),
    _dtype_name,
)
SENTENCES = ValueType(
    "a list of strings, or the path of a file with a sentence on each line",
    lambda value: is_path(value) or is_collection(value),
)
TASKS = ValueType(
    "task names or paths, a DataFrame, a dict of columns, or a list of (text, label) rows",
    lambda value: True,  # `resolve_tasks` checks each entry as it tells tables from lists
)
