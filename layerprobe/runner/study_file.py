"""Reads a study file: a sweep's options in TOML, for all its encoders or for one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from layerprobe.core import value_types
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import parse_list
from layerprobe.core.textfile import read_toml
from layerprobe.core.value_types import wrong_type
from layerprobe.datasets.catalogue import task_names
from layerprobe.encoders.registry import names_arrays
from layerprobe.options import OPTIONS

_KEYWORDS = {option.flag_name or keyword: keyword for keyword, option in OPTIONS.items()}
"""The keyword of `sweep` for each key of a study file."""


def read_study_file(path: Path) -> dict[str, Any]:
    """Return a study file's options, checked, as keywords for `sweep`.

    Relative paths start at the file's own folder. `encoders` is a list of dicts, maybe empty.
    """
    table = read_toml(path)
    encoders = table.get("encoders", [])
    if not isinstance(encoders, list):
        raise wrong_type(f"{path}: encoders", encoders, "a list")
    keywords = _read_options(table, "encoders", _KEYWORDS, path.parent, str(path))
    keywords["encoders"] = [
        _read_encoder(encoder, path.parent, f"{path}, encoder {number}")
        for number, encoder in enumerate(encoders, 1)
    ]
    return keywords


def _read_encoder(entry: Any, folder: Path, where: str) -> dict[str, Any]:
    """Read one entry of `encoders`: a name, or a table with a name and options."""
    table = entry if isinstance(entry, dict) else {"name": entry}
    keys = [key for key, keyword in _KEYWORDS.items() if OPTIONS[keyword].per_encoder]
    keywords = _read_options(table, "name", keys, folder, where)
    if "name" not in table:
        raise LayerprobeError(f'{where} has no name. Add name = "elmo".')
    name = value_types.TEXT.check(f"{where}: name", table["name"])
    if name.startswith(".") or (folder / name / "config.json").exists():
        name = str((folder / name).absolute())
    elif names_arrays(name) and "://" not in name:
        name = str((folder / Path(name).expanduser()).absolute())
    return {"name": name, **keywords}


def _read_options(
    table: Mapping[str, Any], other_key: str, keys: Iterable[str], folder: Path, where: str
) -> dict[str, Any]:
    """Check a table that may hold `keys`, and `other_key`, which is left to the caller."""
    keywords = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key == other_key:
            continue
        try:
            check_choice("key", key, [other_key, *keys])
            keywords[_KEYWORDS[key]] = _read_value(key, value, folder)
        except LayerprobeError as error:
            raise LayerprobeError(f"{where}: {error}") from None
    return keywords


def _read_value(key: str, value: Any, folder: Path) -> Any:
    option = OPTIONS[_KEYWORDS[key]]
    if option.type is value_types.TASKS:
        names = parse_list(value_types.NAMES.check(key, value), key)
        return [_task_beside(name, folder) for name in names]
    value = option.check(key, value)
    if option.type is value_types.PATH and "://" not in value:
        return str(folder / Path(value).expanduser())
    return value


def _task_beside(entry: str, folder: Path) -> str:
    """Return the path of a task's file in `folder`, or the entry itself if it names none there."""
    path = str(folder / entry)
    if not task_names(entry) and Path(path.partition("@")[0]).exists():
        return path
    return entry
