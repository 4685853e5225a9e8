"""Finds the labels in results.csv that match names as they were given to `sweep`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lists import name_and_options
from layerprobe.datasets.catalogue import task_names
from layerprobe.pooling.layers import parse_layers
from layerprobe.pooling.parsing import pooling_label
from layerprobe.results.reading import Run


def labels_for(run: Run, column: str, value: object) -> list[str]:
    """Return the labels in a column of the run's table that `value` may stand for, if any."""
    text, known = str(value), list(run.table[column].astype(str).unique())
    if text in known:
        return [text]
    spellings = _SPELLINGS[column](run, text) if column in _SPELLINGS else []
    wanted = {spelling.lower() for spelling in [text, *spellings]}
    return [label for label in known if label.lower() in wanted]


def _tasks(run: Run, text: str) -> list[str]:
    """Return a task's spellings: an alias's task, or a path's file name with sorted options."""
    path, options = name_and_options(text)
    names = [option.removeprefix("name=") for option in options if option.startswith("name=")]
    return names or [*task_names(text), "@".join([Path(path).name, *sorted(options)])]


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
