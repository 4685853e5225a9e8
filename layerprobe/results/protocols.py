"""Reads from run.json which protocol scored each task, and sums up several protocols as one."""

from collections.abc import Iterable, Mapping
from typing import Any

SavedProtocol = Mapping[str, Any]
"""A protocol as run.json has it: its `name`, its settings, and whether it is `comparable`."""


def task_protocols(info: Mapping[str, Any]) -> dict[str, SavedProtocol]:
    """Return each task's protocol, from the content of run.json. Older runs list no `protocols`."""
    if len(info.get("protocols", ())) < 2:
        return dict.fromkeys(info["tasks"], info["protocol"])
    return {task: info["protocols"][about["protocol"]] for task, about in info["tasks"].items()}


def tasks_without_protocol(tasks: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return those of run.json's `tasks` that are the user's own and train nothing."""
    return [task for task, about in tasks.items() if about.get("ignores_protocol")]


def protocol_phrase(
    tasks: Mapping[str, Mapping[str, Any]], protocols: Mapping[str, SavedProtocol]
) -> str:
    """Return 'protocol NAME' for run.json's `tasks`, naming only protocols that have an effect."""
    left_out = tasks_without_protocol(tasks)
    used = [protocols[task] for task in tasks if task not in left_out]
    return f"protocol {protocol_summary(used)['name']}" if used else "with nothing trained"


def protocol_summary(protocols: Iterable[SavedProtocol]) -> SavedProtocol:
    """Return the only protocol, or for several their names together, and if all are comparable."""
    by_name = {protocol["name"]: protocol for protocol in protocols}
    if len(by_name) == 1:
        return next(iter(by_name.values()))
    comparable = all(protocol["comparable"] for protocol in by_name.values())
    return {"name": " and ".join(sorted(by_name)), "comparable": comparable}


def tasks_by_protocol(protocols: Mapping[str, SavedProtocol]) -> dict[str, list[str]]:
    """Return the tasks of each protocol, by its name, given each task's protocol."""
    tasks: dict[str, list[str]] = {}
    for task, protocol in protocols.items():
        tasks.setdefault(protocol["name"], []).append(task)
    return tasks
