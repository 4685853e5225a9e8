"""Finds the cells that were saved before a task was renamed, so that they are not scored again.

A cell's key includes its task's name, as it always has, though no score depends on that name.
"""

from collections.abc import Callable
from dataclasses import replace

from layerprobe.datasets.catalogue import catalogue
from layerprobe.results.cell import Cell
from layerprobe.results.folder import RunFolder


def under_earlier_name(cell: Cell, key_for: Callable[[str], str], folder: RunFolder) -> Cell:
    """Return the cell with the key of a saved one that differs only in its task's name, if any.

    `key_for` gives the key that the cell would have if its task had some other name.
    """
    if cell.task in catalogue() or folder.has_record(cell.key):
        return cell
    for name in folder.earlier_task_names:
        if name != cell.task and name not in catalogue():
            earlier = replace(cell, key=key_for(name))
            if folder.has_record(earlier.key) and folder.result(earlier):
                return earlier
    return cell
