"""`--tasks`, where an entry may be a file, a folder or a table in memory. No data is read yet."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.lists import items, name_and_options
from layerprobe.datasets.catalogue import Task, select_tasks, task_names
from layerprobe.datasets.own.declaration import own_task, read_declaration
from layerprobe.datasets.own.folders import WORD_SUFFIXES, files_by_split, holds_table

Tasks = Any
"""Names and paths in a comma list or a sequence; a DataFrame, a dict of columns or rows."""


def resolve_tasks(tasks: Tasks) -> list[Task]:
    """Each task once."""
    chosen: dict[str, Task] = {}
    tables = 0
    for entry in _entries(tasks):
        if isinstance(entry, str):
            found = _named(entry)
        elif isinstance(entry, Task):
            found = [entry]
        else:
            tables += 1
            name = getattr(entry, "attrs", {}).get("name", "table" + f"-{tables}" * (tables > 1))
            found = [replace(own_task(str(name), "records"), table=entry)]
        for task in found:
            earlier = chosen.setdefault(task.name, task)
            if earlier != task or earlier.table is not task.table:
                raise LayerprobeError(
                    f"Two different tasks are called {task.name}. Rename one: FILE@name=NAME."
                )
    return list(chosen.values())


def _is_table(value: object) -> bool:
    if hasattr(value, "columns") or isinstance(value, Mapping):
        return True
    first = value[0] if isinstance(value, list | tuple) and value else None
    if isinstance(first, Mapping):  # a row, not a dict of columns
        return not all(hasattr(x, "__len__") and not isinstance(x, str) for x in first.values())
    return isinstance(first, list | tuple) and bool(first) and isinstance(first[0], str)


def _entries(tasks: Tasks) -> list[Any]:
    if _is_table(tasks) or isinstance(tasks, Task):
        return [tasks]
    if isinstance(tasks, Iterable) and not isinstance(tasks, str):
        listed = list(tasks)
        if _is_table(listed):
            return [listed]
        return [entry for each in listed for entry in _entries(each)] or items([], "tasks")
    # os.path, unlike pathlib, answers False for a name that is too long to be a file's.
    whole = os.path.exists(str(tasks).partition("@")[0]) and "," not in str(tasks).partition("@")[2]  # noqa: PTH110
    return [str(tasks)] if whole and str(tasks) else items(tasks, "tasks")


def _named(entry: str) -> list[Task]:
    place, pairs = name_and_options(entry)
    path = local_path(place)
    if task_names(place) and not pairs:
        return select_tasks(place)
    if not path.exists():
        if task_names(place):
            raise LayerprobeError(f"Task {place} takes no options. They are for your own files.")
        if path.suffix or len(path.parts) > 1:
            raise LayerprobeError(
                f"--tasks {place}: there is no such file or folder. Check the path."
            )
        return select_tasks(place)
    options = dict(pair.split("=", 1) for pair in pairs)
    declared = sorted(path.glob("*.toml")) if path.is_dir() else [path] * (path.suffix == ".toml")
    if declared:
        for key in options:
            check_choice("task file option", key, ["name"])
        return [
            replace(task, name=options.get("name", task.name))
            for task in map(read_declaration, declared)
        ]
    given, path = options.pop("name", ""), path.resolve()
    found = files_by_split(path)
    first = next(iter(found.values()))[0]
    table = (
        holds_table(first, options) if path.is_dir() else path.suffix.lower() not in WORD_SUFFIXES
    )
    check_choice(
        "format",
        form := options.pop("format", "records" if table else "conll"),
        ("records", "conll"),
    )
    files = {"all": path.name}
    if path.is_dir() and form == "records":
        if any(len(paths) > 1 for paths in found.values()):
            raise LayerprobeError(f"{path} has several tables for one split. Keep one of each.")
        files = {split: f"{path.name}/{paths[0].name}" for split, paths in found.items()}
    tasks = []
    targets = options["target"].split("+") if "target" in options else [None]
    for target in targets:
        own = options | ({"target": target} if target else {})
        name = "@".join([path.name, *(f"{key}={own[key]}" for key in sorted(own))])
        task = own_task(given + f"-{target}" * (len(targets) > 1) if given else name, form)
        tasks.append(replace(task, root=path.parent, files=files, options=own))
    return tasks
