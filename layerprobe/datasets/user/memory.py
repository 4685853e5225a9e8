"""Reading tables given in Python: frames, data sets, dicts of columns and lists of rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.value_types import wrong_type
from layerprobe.datasets.user.splitting import split_named
from layerprobe.datasets.user.table import RawTable, table_of_records


def is_table(value: object) -> bool:
    """Return whether a value is a table or a dict of splits, and not a list of tasks."""
    if _is_frame(value) or isinstance(value, Mapping):
        return True
    first = value[0] if isinstance(value, list | tuple) and value else None
    if isinstance(first, Mapping):  # a row, not a dict of columns
        return not all(hasattr(x, "__len__") and not isinstance(x, str) for x in first.values())
    return isinstance(first, list | tuple) and bool(first) and isinstance(first[0], str)


def _is_frame(value: object) -> bool:
    """Return whether a value is like a DataFrame or a Hugging Face Dataset."""
    return hasattr(value, "columns") or hasattr(value, "column_names")


def read_memory(data: Any, name: str) -> list[tuple[str, RawTable]]:
    """Return each table in `data` with its split, which is 'all' unless it is a dict of splits."""
    if not (isinstance(data, Mapping) and data and all(map(is_table, data.values()))):
        return [("all", read_table(data, name))]
    splits = {key: split for key in data if (split := split_named(str(key)))}
    if not splits:
        return [("all", read_table(data, name))]
    if others := [str(key) for key in data if key not in splits]:
        warn(f"{name}: ignoring {', '.join(others)}, as only train, dev and test are splits.")
    return [(split, read_table(data[key], f"{name}['{key}']")) for key, split in splits.items()]


def read_table(data: Any, where: str) -> RawTable:
    """Read a frame, a dict of columns, or a list of dicts, (text, label) or (text, text, label)."""
    if hasattr(data, "to_pydict"):  # Arrow's own cells are not Python values
        data = data.to_pydict()
    if isinstance(data, Mapping):
        return _of_columns(data, list(data), where)
    if _is_frame(data):
        names = data.columns if hasattr(data, "columns") else data.column_names
        return _of_columns(data, list(names), where)
    if isinstance(data[0], Mapping):
        return table_of_records(enumerate(data), where, "row")
    header = {2: ["text", "label"], 3: ["text", "text2", "label"]}.get(len(data[0]), [])
    for number, row in enumerate(data):
        if not (header and isinstance(row, list | tuple) and len(row) == len(header)):
            raise LayerprobeError(
                f"Row {number} is {row!r:.60}. Every row must be (text, label), or every one "
                "(text, text, label)."
            )
    return RawTable(header, list(enumerate(data)), where)


def _of_columns(data: Any, names: list[Any], where: str) -> RawTable:
    if len(set(names)) < len(names):
        raise LayerprobeError(f"Two columns of {where} have the same name. Rename one.")
    for name in names:
        if isinstance(data[name], str) or not isinstance(data[name], Iterable):
            raise wrong_type(f"Column {name!r} of {where}", data[name], "a list of values")
    columns = [list(data[name]) for name in names]
    if len(set(map(len, columns))) > 1:
        sizes = ", ".join(f"{n} has {len(c)}" for n, c in zip(names, columns, strict=True))
        raise LayerprobeError(f"The columns of {where} must be equally long, but {sizes}.")
    return RawTable(names, list(enumerate(zip(*columns, strict=True))), where)
