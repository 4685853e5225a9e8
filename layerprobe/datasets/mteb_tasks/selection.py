"""Resolves `--tasks mteb:NAME`, and mteb's task objects, into tasks. No data is read."""

import sys
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import name_and_options
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.mteb_tasks.running import without_side_effects

PREFIX = "mteb:"
_MOST_SUGGESTIONS = 5


def is_mteb_object(value: object) -> bool:
    """Return whether a value is one of mteb's task objects, without importing mteb."""
    task_class = getattr(sys.modules.get("mteb"), "AbsTask", None)
    return task_class is not None and isinstance(value, task_class)


def task_of_object(source: Any) -> Task:
    """Return the task that an mteb task object stands for. Raise unless it is one task of text."""
    about = source.metadata
    name = PREFIX + about.name
    if source.is_aggregate:
        members = ",".join(PREFIX + member.metadata.name for member in source.tasks)
        raise LayerprobeError(f"{name} is a mean over other tasks. Sweep those: --tasks {members}")
    if others := [modality for modality in about.modalities if modality != "text"]:
        raise LayerprobeError(
            f"{name} is not a text task: it has {' and '.join(others)} inputs, and layerprobe "
            "encodes only text. Leave it out."
        )
    reference = f", {about.reference}" if about.reference else ""
    return Task(
        name,
        aliases=[],
        groups=[],
        position=0,
        description=about.description,
        format="mteb",
        scheme="mteb",
        metric=about.main_score,
        size=0,
        citation=f"MTEB (Muennighoff et al. 2023){reference}",
        licence=str(about.license or ""),
        root=Path(),
        table=source,
    )


def task_of_name(entry: str) -> Task:
    """Return the task of an entry `mteb:NAME`, which may end in `@subsets=A+B` and `@name=`."""
    name, pairs = name_and_options(entry[len(PREFIX) :])
    options = dict(pair.split("=", 1) for pair in pairs)
    for key in options:
        check_choice("option of an mteb task", key, ["subsets", "name"])
    task = task_of_object(_registered(name, options.get("subsets")))
    suffix = f"@subsets={options['subsets']}" if "subsets" in options else ""
    return replace(task, name=options.get("name", task.name + suffix), root=None)


@cache  # so that a task that is named twice is the same task
def _registered(name: str, subsets: str | None) -> Any:
    """Return mteb's object for a task, without its data."""
    with without_side_effects():
        try:
            import mteb
        except ImportError as error:
            raise LayerprobeError(
                f"--tasks {PREFIX}{name} needs the mteb package: pip install 'layerprobe[mteb]'"
            ) from error
        try:
            source = mteb.get_task(name)
        except KeyError:
            raise _unknown_task(name) from None
    if subsets is None:
        return source
    for subset in subsets.split("+"):
        check_choice(f"subset of {PREFIX}{name}", subset, source.hf_subsets)
    return source.filter_languages(None, hf_subsets=subsets.split("+"))


def _unknown_task(name: str) -> LayerprobeError:
    """Return the error for an unknown name, with the names that begin alike or are close to it."""
    from mteb.get_tasks import _TASKS_REGISTRY  # `get_tasks()` would build each of the tasks

    known = {known.lower(): known for known in _TASKS_REGISTRY}
    close = sorted((key for key in known if name and key.startswith(name.lower())), key=len)
    close += get_close_matches(name.lower(), known, _MOST_SUGGESTIONS)
    listed = ", ".join(PREFIX + known[key] for key in [*dict.fromkeys(close)][:_MOST_SUGGESTIONS])
    hint = f" Close matches: {listed}." if listed else ""
    return LayerprobeError(f"Unknown mteb task '{name}'.{hint} `mteb available-tasks` lists all.")
