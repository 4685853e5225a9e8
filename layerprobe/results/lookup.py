"""Finds the labels in results.csv that match names as they are shown, or were given to `sweep`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lists import name_and_options
from layerprobe.datasets.catalogue import task_names
from layerprobe.pooling.layers import parse_layers
from layerprobe.pooling.parsing import pooling_label
from layerprobe.results.names import DisplayNames
from layerprobe.results.reading import Run


def labels_for(run: Run, column: str, value: object) -> list[str]:
    """Return the labels in a column of the run's table that `value` may stand for, if any."""
    return _matching(run, column, str(value), list(run.table[column].astype(str).unique()))


def task_label(run: Run, name: str) -> str:
    """Return the label of the run's task that `name` stands for, or raise.

    The task need have no finished cell. The rows of `--test-on` do not count as tasks here.
    """
    known = [task for task, about in run.info["tasks"].items() if "transfer" not in about]
    labels = _matching(run, "task", name, known)
    if len(labels) != 1:
        choices = shown_names(run, "task", known)
        raise unknown_choice("task", name, choices, f"These are the tasks of {run.path}.")
    return labels[0]


def shown_names(run: Run, column: str, labels: Iterable[str]) -> list[str]:
    """Return the names under which some labels of a column are shown."""
    names = DisplayNames([run.info])
    by_label = {"task": names.tasks, "encoder": names.encoders}.get(column, {})
    return [by_label.get(label, label) for label in labels]


def _matching(run: Run, column: str, text: str, known: Sequence[str]) -> list[str]:
    """Return the label that is `text`, or else is shown as it, or else those spelt another way."""
    if text in known:
        return [text]
    shown = dict(zip(known, shown_names(run, column, known), strict=True))
    if exact := [label for label in known if shown[label] == text]:
        return exact
    spellings = _SPELLINGS[column](run, text) if column in _SPELLINGS else []
    wanted = {spelling.lower() for spelling in [text, *spellings]}
    return [
        label for label in known if label.lower() in wanted or shown[label].lower() == text.lower()
    ]


def _tasks(run: Run, text: str) -> list[str]:
    """Return a task's spellings: an alias's task, or a path's file name with sorted options."""
    path, options = name_and_options(text)
    names = [option.removeprefix("name=") for option in options if option.startswith("name=")]
    if names:
        return [*names, *task_names(path)]
    return [*task_names(text), "@".join([Path(path).name, *sorted(options)])]


def _layers(run: Run, text: str) -> list[str]:
    """Return the labels of some layers. Negative numbers count from each encoder's last one."""
    labels = []
    for about in run.info["encoders"].values():
        with suppress(LayerprobeError):
            if "anatomy" in about:
                labels += [
                    choice.label for choice in parse_layers(text, LayerSpec(**about["anatomy"]))
                ]
    return labels


def _encoders(run: Run, text: str) -> list[str]:
    """Return the labels of the encoders that were opened under this name."""
    encoders = run.info["encoders"].items()
    return [label for label, about in encoders if about["options"]["name"] == text]


_SPELLINGS: dict[str, Callable[[Run, str], list[str]]] = {
    "task": _tasks,
    "layers": _layers,
    "encoder": _encoders,
    "pooling": lambda run, text: [pooling_label(text)],
}
