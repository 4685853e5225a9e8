"""Gives the names under which a run's encoders, tasks and classes are shown to a reader."""

from collections.abc import Mapping, Sequence
from typing import Any

from layerprobe.core.short_names import short_encoder_names, short_task_names, with_short_names
from layerprobe.datasets.catalogue import catalogue

RunInfo = Mapping[str, Any]
"""The content of a run.json."""


class DisplayNames:
    """The short names of the encoders and tasks of one or more runs.

    They also differ from those of the runs `beside`, which are in other parts of the same report.

    Attributes:
        encoders: The name of each encoder, by its label in results.csv.
        tasks: The name of each task, and of each table of `--test-on`, by its label.
        in_messages: Those of both that replace their labels in messages.
    """

    def __init__(self, runs: Sequence[RunInfo], beside: Sequence[RunInfo] = ()) -> None:
        every = [*runs, *beside]
        encoders = [label for info in every for label in info["encoders"]]
        given = _given_names(runs, beside, "encoders")
        self.encoders = short_encoder_names(encoders, given)
        tasks = {
            task: about.get("transfer") for info in every for task, about in info["tasks"].items()
        }
        transfers = {task: transfer for task, transfer in tasks.items() if transfer}
        tables = [task for task in tasks if task not in transfers]
        tables += [transfer["source"] for transfer in transfers.values()]
        # A target that is also a source takes that one's name, whatever options it was read with.
        targets = {
            transfer["target"]: transfer["target_as_source"] or transfer["target"]
            for transfer in transfers.values()
        }
        if len(set(targets.values())) < len(targets):
            targets = {target: target for target in targets}
        names = short_task_names([*tables, *targets.values()], _given_names(runs, beside, "tasks"))
        self.tasks = {target: names[table] for target, table in targets.items()} | names
        for task, transfer in transfers.items():
            source, target = self.tasks[transfer["source"]], self.tasks[transfer["target"]]
            self.tasks[task] = f"{source} -> {target}"
        self.in_messages = names_in_messages(self.tasks | self.encoders, given)

    def in_message(self, text: str) -> str:
        """Return a saved message, such as a warning, with short names in place of long labels."""
        return with_short_names(text, self.in_messages)


def names_in_messages(names: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return those `names` whose label has options or folders, or that the user has `given`.

    A file's plain name stays in a message, which may be about that file.
    """
    return {
        label: name
        for label, name in names.items()
        if label in given or any(sign in label for sign in "@/\\")
    }


def class_names(task: str, about: Mapping[str, Any]) -> Mapping[str, str]:
    """Return the names of those of a task's classes that have one, by label.

    `about` is the task's entry in run.json. Where that has none, as in an earlier release, a
    built-in task has the catalogue's.
    """
    if "class_names" in about:
        return dict(about["class_names"])
    if about["data"] != "own" and task in catalogue():
        return catalogue()[task].class_names
    return {}


def _given_names(
    runs: Sequence[RunInfo], beside: Sequence[RunInfo], section: str
) -> dict[str, str]:
    """Return the names that `@name=` gave to 'encoders' or 'tasks'. Of two, the first counts."""
    own = {label for info in runs for label in info[section]}
    entries = [entry for info in runs for entry in info[section].items()]
    entries += [entry for info in beside for entry in info[section].items() if entry[0] not in own]
    return {
        label: about["given_name"] for label, about in reversed(entries) if "given_name" in about
    }
