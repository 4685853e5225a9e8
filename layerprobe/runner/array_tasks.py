"""Matches a sweep's tasks with its arrays: activations made elsewhere, which have no model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.datasets.catalogue import LabelledArrays, Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.splitting import connected_groups
from layerprobe.encoders.arrays.encoder import ArrayEncoder
from layerprobe.encoders.arrays.layers import describe_layers
from layerprobe.encoders.registry import names_arrays
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.runner.entries import EncoderEntry


def tasks_with_arrays(entries: Sequence[EncoderEntry]) -> list[Task]:
    """Return all the entries' tasks. Those that label arrays are told what they must match.

    This reads the arrays, but opens no model.
    """
    tasks = [task for entry in entries for task in entry.chosen_tasks]
    of_arrays = [entry for entry in entries if names_arrays(entry.encoder)]
    for task in (task for entry in of_arrays for task in entry.chosen_tasks):
        _check_is_table(task)
    keys: dict[str, str] = {}
    for entry in of_arrays:
        if keys.setdefault(entry.label, entry.extractor.key) != entry.extractor.key:
            raise LayerprobeError(
                f"Two different sets of arrays are called {entry.label}. Rename one: "
                "from_arrays(..., name=NAME)."
            )
        logger.info(f"{_describe(_array_encoder(entry))}.")
    matched = {}
    for name in dict.fromkeys(task.name for entry in of_arrays for task in entry.chosen_tasks):
        users = [entry for entry in entries if name in (task.name for task in entry.chosen_tasks)]
        matched[name] = _labelled_arrays(name, users)
    return [replace(task, arrays=matched.get(task.name)) for task in tasks]


def check_array_values(entry: EncoderEntry, examples: Examples) -> None:
    """Raise if the entry's arrays hold bad values in the layers and rows that are scored."""
    layers = dict.fromkeys(layer for variant in entry.variants for layer in variant.choice.layers)
    _array_encoder(entry).check_values(layers, examples.source_rows)


def _array_encoder(entry: EncoderEntry) -> ArrayEncoder:
    encoder = entry.extractor.encoder
    assert isinstance(encoder, ArrayEncoder)
    return encoder


def _check_is_table(task: Task) -> None:
    if task.format == "records":
        return
    what = "is a built-in task, with texts of its own" if task.root is None else "is not a table"
    if task.format == "conll":
        what = "labels words, not rows"
    elif task.format_rules.loaded_by:
        what = "has texts of its own"
    raise LayerprobeError(
        f"Arrays cannot be matched with {task.name}, which {what}. Give a table with a label for "
        "each row of the arrays: --tasks labels.csv"
    )


def _describe(encoder: ArrayEncoder) -> str:
    found = f"{encoder.label} has {describe_layers(encoder.layers)}"
    first = next(iter(encoder.layers.values()))
    if len(shape := tuple(first.array.shape)) == 3:
        axes = "layers, rows" if first.rows_axis else "rows, layers"
        found += f": its shape {shape} is read as ({axes}, width), or rows_axis={first.rows_axis}"
    return found


def _labelled_arrays(task: str, entries: Sequence[EncoderEntry]) -> LabelledArrays:
    """Describe the arrays among the entries that share a task, and so share its splits."""
    encoders = [_array_encoder(entry) for entry in entries if names_arrays(entry.encoder)]
    identical = [encoder.scan.first_identical for encoder in encoders]
    if len(set(map(len, identical))) > 1:
        raise LayerprobeError(
            f"{task} cannot label arrays of different lengths: "
            f"{'; '.join(map(_describe, encoders))}. Give each its own tasks."
        )
    text_users = [str(entry.encoder) for entry in entries if not names_arrays(entry.encoder)]
    for entry in entries:
        text_users += [f"control {c}" for c in entry.named_controls if CONTROLS[c].needs_text]
    return LabelledArrays(
        _describe(encoders[0]), reduce(connected_groups, identical), next(iter(text_users), "")
    )
