"""Study files: a sweep's options in TOML, for all encoders or for one."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import parse_list
from layerprobe.core.textfile import read_toml
from layerprobe.datasets.catalogue import task_names
from layerprobe.extraction.settings import Settings
from layerprobe.runner.entries import EncoderEntry

_GRID = ("tasks", "layers", "pooling", "controls", "seeds")
_PATHS = ("weights", "data", "cache", "word_counts", "out")
_SETTINGS = [field.name for field in fields(Settings) if field.name != "options"]
_TYPES: dict[str, Any] = {
    **dict.fromkeys(_GRID, (str, int, list)),
    **dict.fromkeys(["seed", "seeds", "limit", "workers"], int),
    "set": dict,
    "encoders": list,
}
_TOP_KEYS = ("encoders", *_GRID, "protocol", "out", "set", *_SETTINGS)
_ENCODER_KEYS = ("name", *_GRID, "set", "weights", "precision", "special_tokens")


def read_config(path: Path) -> dict[str, Any]:
    """A study file's options, checked. Its relative paths start at its own folder."""
    options = _checked(read_toml(path), _TOP_KEYS, path, "")
    encoders = []
    for number, each in enumerate(options.get("encoders", []), 1):
        table = each if isinstance(each, dict) else {"name": each}
        encoders.append(_checked(table, _ENCODER_KEYS, path, f", encoder {number}"))
        if "name" not in table:
            raise LayerprobeError(f'{path}, encoder {number} has no name. Add name = "elmo".')
        if table["name"].startswith(".") or (path.parent / table["name"] / "config.json").exists():
            encoders[-1]["name"] = str((path.parent / table["name"]).absolute())
    return {**options, "encoders": encoders}


def _checked(
    table: Mapping[str, Any], keys: tuple[str, ...], path: Path, where: str
) -> dict[str, Any]:
    options = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in options.items():
        try:
            check_choice("key", key, keys)
        except LayerprobeError as error:
            raise LayerprobeError(f"{path}{where}: {error}") from None
        if isinstance(value, bool) or not isinstance(value, _TYPES.get(key, str)):
            kinds = {int: "a whole number", dict: "a table", list: "a list"}
            expected = kinds.get(_TYPES.get(key, str), "text in quotes")
            raise LayerprobeError(f"{path}{where}: {key} is {value!r:.40}. Make it {expected}.")
        if key == "tasks":
            beside = {each: str(path.parent / each) for each in parse_list(value, key)}
            options[key] = [
                place if not task_names(each) and Path(place.partition("@")[0]).exists() else each
                for each, place in beside.items()
            ]
        if key in _PATHS and "://" not in value:
            options[key] = str(path.parent / Path(value).expanduser())
    return options


def entries_of(options: Mapping[str, Any]) -> list[EncoderEntry]:
    """An entry for each of `options["encoders"]`, whose own keys override the shared ones."""
    entries = []
    for own in options["encoders"]:
        merged = {**options, **own}
        settings = Settings(
            options={**options.get("set", {}), **own.get("set", {})},
            **{name: merged[name] for name in _SETTINGS if name in merged},
        )
        grid = {name: merged[name] for name in _GRID if name in merged}
        entries.append(EncoderEntry(own["name"], settings, **grid))
    return entries
