"""Finds the cells that were saved before a task was renamed, so that they are not scored again.

A cell's key includes its task's name, as it always has, though no score depends on that name.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import Examples
from layerprobe.results.cell import Cell
from layerprobe.results.folder import RunFolder
from layerprobe.trained.cells import input_fields


def under_earlier_name(
    cell: Cell, examples: Examples, key_for: Callable[[str], str], folder: RunFolder
) -> Cell:
    """Return the cell with the key of a saved one that differs only in its task's name, if any.

    `key_for` gives the key that the cell would have if its task had some other name. A saved
    probe that reads other columns than `examples` came from is not taken.
    """
    if cell.task in catalogue() or folder.has_record(cell.key):
        return cell
    for name in folder.earlier_task_names:
        if name != cell.task and name not in catalogue():
            earlier = replace(cell, key=key_for(name))
            saved = folder.result(earlier) if folder.has_record(earlier.key) else None
            if saved and _reads_alike(saved.get("probe"), examples):
                return earlier
    return cell


def _reads_alike(probe: dict[str, Any] | None, examples: Examples) -> bool:
    if probe is None:
        return True
    return all(probe.get(name) == value for name, value in input_fields(examples).items())
