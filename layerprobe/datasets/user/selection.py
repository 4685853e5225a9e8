"""`--tasks`, where an entry may be a file, a folder or a table in memory. No data is read yet."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.lists import name_and_options, parse_list
from layerprobe.core.messages import logger
from layerprobe.datasets.catalogue import Task, select_tasks, task_names
from layerprobe.datasets.user.declaration import read_declaration, user_task
from layerprobe.datasets.user.folders import format_of
from layerprobe.datasets.user.memory import is_table

Tasks = Any
"""Names and paths in a comma list or a sequence; a table in memory, or a dict of splits."""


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
            found = [_in_memory(entry, f"table-{tables}" if tables > 1 else "table")]
        for task in found:
            earlier = chosen.setdefault(task.name, task)
            if earlier != task or earlier.table is not task.table:
                raise LayerprobeError(
                    f"Two different tasks are called {task.name}. Rename one: FILE@name=NAME."
                )
    return list(chosen.values())


def _in_memory(table: Any, default_name: str) -> Task:
    """A DataFrame may carry a `name` and `options` in its `attrs`."""
    attributes = getattr(table, "attrs", {})
    options = {key: str(value) for key, value in attributes.get("options", {}).items()}
    task = user_task(str(attributes.get("name", default_name)), "records")
    return replace(task, table=table, options=options)


def _entries(tasks: Tasks) -> list[Any]:
    if is_table(tasks) or isinstance(tasks, Task):
        return [tasks]
    if isinstance(tasks, Iterable) and not isinstance(tasks, str):
        listed = list(tasks)
        if is_table(listed):
            return [listed]
        return [entry for each in listed for entry in _entries(each)] or parse_list([], "tasks")
    if (
        isinstance(tasks, os.PathLike)
        and task_names(str(tasks))
        and local_path(str(tasks)).exists()
    ):
        return [f"./{tasks}"]  # Path("./trec") prints as trec, which is also a built-in task
    # os.path, unlike pathlib, answers False for a name that is too long to be a file's.
    whole = os.path.exists(str(tasks).partition("@")[0]) and "," not in str(tasks).partition("@")[2]  # noqa: PTH110
    return [str(tasks)] if whole and str(tasks) else parse_list(tasks, "tasks")


def _named(entry: str) -> list[Task]:
    place, pairs = name_and_options(entry)
    path = local_path(place)
    if task_names(place) and not pairs:
        if path.exists():
            logger.warning(
                f"--tasks {place} means layerprobe's built-in task or group of that name. For your "
                f"own {'folder' if path.is_dir() else 'file'}, write ./{place}"
            )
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
    form = options.pop("format", None) or format_of(path, options)
    check_choice("format", form, ("records", "conll"))
    tasks = []
    targets = options["target"].split("+") if "target" in options else [None]
    for target in targets:
        own = options | ({"target": target} if target else {})
        name = "@".join([path.name, *(f"{key}={own[key]}" for key in sorted(own))])
        task = user_task(given + f"-{target}" * (len(targets) > 1) if given else name, form)
        tasks.append(replace(task, root=path.parent, files={"all": path.name}, options=own))
    return tasks
