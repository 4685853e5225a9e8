"""Resolving `--tasks` into tasks: built-in names, files, folders and tables. No data is read."""

import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.lists import name_and_options, parse_list
from layerprobe.core.messages import logger
from layerprobe.core.value_types import TASKS, is_path, wrong_type
from layerprobe.datasets.catalogue import Task, select_tasks, task_names
from layerprobe.datasets.mteb_tasks import selection as mteb_tasks
from layerprobe.datasets.user.declaration import read_declaration, user_task
from layerprobe.datasets.user.folders import format_of
from layerprobe.datasets.user.memory import is_table

Tasks = Any
"""Names and paths in a comma list or a sequence; a table in memory, or a dict of splits."""


def resolve_tasks(tasks: Tasks) -> list[Task]:
    """Return the tasks that `tasks` names or holds, in order and each once."""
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
            if task.given_name:  # as in starter,starter-tense@name=Tense
                chosen[task.name] = task
    return list(chosen.values())


def _in_memory(table: Any, default_name: str) -> Task:
    """Return a table's task. A DataFrame may carry a `name` and `options` in its `attrs`."""
    attributes = getattr(table, "attrs", {})
    options = {key: str(value) for key, value in attributes.get("options", {}).items()}
    task = user_task(str(attributes.get("name", default_name)), "records")
    return replace(task, table=table, options=options)


def _entries(tasks: Tasks) -> list[Any]:
    """Flatten `tasks` into a list of names or paths, tables in memory, and `Task` objects."""
    if mteb_tasks.is_mteb_object(tasks):  # first, since some have `column_names`, as a table has
        return [mteb_tasks.task_of_object(tasks)]
    if is_table(tasks) or isinstance(tasks, Task):
        return [tasks]
    if is_path(tasks):
        return _text_entries(tasks)
    is_array_of_rows = getattr(tasks, "ndim", 1) != 1
    if not isinstance(tasks, Iterable) or isinstance(tasks, bytes) or is_array_of_rows:
        raise wrong_type("--tasks", tasks, TASKS.description)
    listed = list(tasks)
    if is_table(listed):
        return [listed]
    if any(isinstance(item, Number) for item in listed):
        raise wrong_type("--tasks", tasks, TASKS.description)
    return [entry for item in listed for entry in _entries(item)] or parse_list([], "tasks")


def _text_entries(tasks: str | os.PathLike[str]) -> list[str]:
    """Split a comma list, unless it is the path of one file with a comma in its name."""
    text = str(tasks)
    if isinstance(tasks, os.PathLike) and task_names(text) and local_path(text).exists():
        return [f"./{text}"]  # Path("./trec") prints as trec, which is also a built-in task
    path, _, options = text.partition("@")
    # os.path, unlike pathlib, answers False for a name that is too long to be a file's.
    if os.path.exists(path) and "," not in options:  # noqa: PTH110
        return [text]
    return parse_list(text, "tasks")


def _named(entry: str) -> list[Task]:
    """Return the tasks of one entry: a built-in task or group, mteb:NAME, or PATH@KEY=VALUE."""
    if entry.lower().startswith(mteb_tasks.PREFIX):
        return [mteb_tasks.task_of_name(entry)]
    name_or_path, pairs = name_and_options(entry)
    path = local_path(name_or_path)
    if task_names(name_or_path) and not pairs:
        if path.exists():
            logger.warning(
                f"--tasks {name_or_path} means layerprobe's built-in task or group of that name. "
                f"For your own {'folder' if path.is_dir() else 'file'}, write ./{name_or_path}"
            )
        return select_tasks(name_or_path)
    if not path.exists():
        if task_names(name_or_path):
            return [_built_in_with_name(name_or_path, pairs)]
        if path.suffix or len(path.parts) > 1:
            raise LayerprobeError(
                f"--tasks {name_or_path}: there is no such file or folder. Check the path."
            )
        return select_tasks(name_or_path)
    options = dict(pair.split("=", 1) for pair in pairs)
    if declared := _task_files(path):
        for key in options:
            check_choice("task file option", key, ["name"])
        return [
            replace(task, name=options.get("name", task.name))
            for task in map(read_declaration, declared)
        ]
    return _data_file_tasks(path.resolve(), options)


def _built_in_with_name(name: str, pairs: list[str]) -> Task:
    """Return a built-in task with the name that `@name=`, its one option, gives it for display."""
    options = dict(pair.split("=", 1) for pair in pairs)
    if set(options) != {"name"}:
        raise LayerprobeError(
            f"Task {name} takes no options but @name=. The others are for your own files."
        )
    task, *others = select_tasks(name)
    if others:
        raise LayerprobeError(f"@name= names one task, but {name} is a group. List its tasks.")
    return replace(task, given_name=options["name"].strip())


def _task_files(path: Path) -> list[Path]:
    """Return the TOML task files in a folder, or the path itself if it is one."""
    if path.is_dir():
        return sorted(path.glob("*.toml"))
    return [path] if path.suffix == ".toml" else []


def _data_file_tasks(path: Path, options: dict[str, str]) -> list[Task]:
    """Return a task for each target of a table or treebank."""
    given = options.pop("name", "")
    form = options.pop("format", None) or format_of(path, options)
    check_choice("format", form, ("records", "conll", "beir"))
    tasks = []
    targets = options["target"].split("+") if "target" in options else [None]
    for target in targets:
        target_options = options | ({"target": target} if target else {})
        name = "@".join(
            [path.name, *(f"{key}={target_options[key]}" for key in sorted(target_options))]
        )
        if given:
            name = f"{given}-{target}" if len(targets) > 1 else given
        task = user_task(name, form)
        tasks.append(
            replace(task, root=path.parent, files={"all": path.name}, options=target_options)
        )
    return tasks
