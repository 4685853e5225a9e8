"""Turns the `encoders` argument of the Python API into an `EncoderEntry` for each encoder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lazy import is_torch_module
from layerprobe.core.value_types import is_collection, is_path, wrong_type
from layerprobe.datasets.user.array_labels import labels_as_table
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.encoders.arrays.layers import LiveArrays
from layerprobe.encoders.registry import names_arrays
from layerprobe.encoders.request import EncoderName, LiveModule
from layerprobe.extraction.settings import Settings
from layerprobe.options import OPTIONS, SweepOptions, flag_of, option_names
from layerprobe.runner.entries import EncoderEntry

_PER_ENCODER = [name for name, option in OPTIONS.items() if option.per_encoder]
_FOR_ARRAYS = {"precision": "fp32", "dtype": "float32", "special_tokens": "keep"}
"""Arrays are never rounded and have no tokens, whatever a sweep sets for its models."""
_ENCODER_TYPES = "a model's name or folder, a torch module, or layerprobe.from_arrays(...)"


def encoder_names(encoders: Iterable[Any], tokenizer: Any) -> list[EncoderName]:
    """Check each encoder's type, and pair each live module with the tokeniser."""
    names: list[EncoderName] = []
    unnamed: dict[LiveArrays, LiveArrays] = {}
    for encoder in encoders:
        if is_torch_module(encoder):
            names.append(LiveModule(encoder, tokenizer))
        elif isinstance(encoder, LiveArrays) and encoder.name is None:
            name = f"arrays-{len(unnamed) + 1}" if unnamed else "arrays"
            names.append(unnamed.setdefault(encoder, replace(encoder, name=name)))
        elif is_path(encoder) or isinstance(encoder, LiveArrays):
            names.append(encoder)
        else:
            raise wrong_type("The encoder", encoder, _ENCODER_TYPES)
    if tokenizer is not None and not any(isinstance(name, LiveModule) for name in names):
        raise LayerprobeError("tokenizer= goes with a live module. A named encoder has its own.")
    return names


def encoder_entries(keywords: Mapping[str, Any]) -> list[EncoderEntry]:
    """Return an entry for each of `keywords["encoders"]`, whose own options override the shared.

    `keywords` are arguments of `sweep`. Those that are missing take their defaults.
    """
    encoders = keywords["encoders"]
    is_one_table = isinstance(encoders, Mapping) and bool(encoders.keys() & {"name", *_PER_ENCODER})
    values = encoders.values() if isinstance(encoders, Mapping) else ()
    if not is_one_table and any(hasattr(value, "shape") for value in values):
        raise wrong_type("The encoder", encoders, _ENCODER_TYPES)
    if is_one_table or is_torch_module(encoders) or not is_collection(encoders):
        encoders = [encoders]
    tables = [_as_table(encoder) for encoder in encoders]
    names = encoder_names([table["name"] for table in tables], keywords.get("tokenizer"))
    shared = {
        name: option.check(flag_of(name), keywords.get(name, option.default))
        for name, option in OPTIONS.items()
    }
    for name, table in zip(names, tables, strict=True):
        if names_arrays(name):
            table |= _FOR_ARRAYS
            has_tasks = table if "tasks" in table else shared
            has_tasks["tasks"] = labels_as_table(has_tasks["tasks"])
    if any("tasks" not in table for table in tables):
        shared["tasks"] = resolve_tasks(shared["tasks"])  # once, so that entries share their tasks
    entries = []
    for name, table in zip(names, tables, strict=True):
        merged = shared | table
        merged["options"] = {**(shared["options"] or {}), **(table.get("options") or {})}
        merged["controls"] = merged["controls"] or None
        grid = {key: merged[key] for key in option_names(SweepOptions) if key in _PER_ENCODER}
        entries.append(EncoderEntry(name, Settings.from_keywords(merged), **grid))
    return entries


def _as_table(encoder: Any) -> dict[str, Any]:
    """Return an encoder as a dict of its `name` and its own options, checked."""
    if not isinstance(encoder, Mapping):
        return {"name": encoder}
    if "name" not in encoder:
        raise LayerprobeError('An encoder that is a dict needs a name, as in {"name": "elmo"}.')
    table = {"name": encoder["name"]}
    for key, value in encoder.items():
        if key != "name":
            check_choice("encoder key", str(key), ["name", *_PER_ENCODER])
            table[key] = OPTIONS[key].check(flag_of(key), value)
    return table
