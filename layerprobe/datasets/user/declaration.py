"""A user's TOML task file. It has the keys of ours, but needs only a few of them."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

from layerprobe.core.errors import LayerprobeError, check_choice, first_line
from layerprobe.core.textfile import read_toml
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.downstream import ColumnLayout

_NOT_KEYS = ("root", "table", "generator", "sources", "checksums")
_METRICS = {
    "regression": ["pearson", "spearman"],
    "cosine": ["spearman", "pearson"],
    "sts": [f"{r}_{how}" for r in ("spearman", "pearson") for how in ("all", "mean", "wmean")],
    "retrieval": [f"{way}_{k}" for way in ("i2t", "t2i") for k in ("r1", "r5", "r10")],
}
"""Those that can be a task's main one, the default first. For all of them, more is better."""
_SPLITS = {"train", "dev", "test"}
_SCHEMES = {
    "probing": ("split",),
    "classes": ("nested",),
    "table": ("split", "kfold", "regression", "cosine"),
    "snli": ("snli", "split"),
    "sts": ("sts",),
    "coco": ("retrieval",),
}
"""Those that suit each of SentEval's formats, the default first."""


def user_task(name: str, form: Any) -> Task:
    """With defaults. For `records` and `conll`, reading the data settles the scheme and metric."""
    return Task(name, [], [], 0, "", form, "split", "acc", 0, "", "", root=Path())


def read_declaration(path: Path) -> Task:
    """Its files are relative to its own folder."""
    content = read_toml(path)
    for key in ("sources", "checksums"):  # a copy of one of ours has them; nothing is downloaded
        content.pop(key, None)
    try:
        blank = user_task(path.stem, "records")
        for key, value in content.items():
            check_choice(
                "key", key, [each.name for each in fields(Task) if each.name not in _NOT_KEYS]
            )
            kind = {tuple: list}.get(type(getattr(blank, key)), type(getattr(blank, key)))
            if not isinstance(value, kind):
                raise TypeError(f"{key} must be of type {kind.__name__}")
            if kind is str and (choices := get_args(get_type_hints(Task)[key])):
                check_choice(key, str(value), [each for each in choices if each != "starter"])
        options = {key: str(value) for key, value in content.get("options", {}).items()}
        task = replace(blank, **{**content, "options": options, "root": path.resolve().parent})
        return _completed(task, content)
    except (TypeError, LayerprobeError) as error:
        raise LayerprobeError(
            f"{path} is not a task file: {first_line(error)}. Mend it; the manual has an example."
        ) from error


def _completed(task: Task, given: dict[str, Any]) -> Task:
    if not task.files or not all(isinstance(each, str) for each in task.files.values()):
        raise TypeError('it needs [files], such as all = "data.csv"')
    roles = {role.rpartition(".")[0] or role for role in task.files}
    if task.format not in _SCHEMES:
        if roles != {"all"} and not roles <= _SPLITS:
            raise TypeError("[files] must have all, or else train, dev and test")
        if fixed := {"scheme", "metric", "classes", "layout", "encoding", "f1"} & set(given):
            raise TypeError(f"format {task.format} takes {', '.join(sorted(fixed))} from the data")
        return task
    scheme: Any = given.get("scheme", _SCHEMES[task.format][0])
    check_choice(f"scheme for format {task.format}", scheme, _SCHEMES[task.format])
    needed = {"probing": {"all"}, "classes": roles, "sts": roles}.get(task.format, _SPLITS)
    if missing := needed - roles - ({"dev"} if scheme == "kfold" else set()):
        raise TypeError(f"[files] lacks {', '.join(sorted(missing))}")
    sides = len(ColumnLayout(**task.layout).text) if task.format == "table" else 1
    paired = sides == 2 or task.format in ("snli", "sts")
    classes = task.classes or (list(task.files) if task.format == "classes" else [])
    if task.format in ("table", "snli") and bool(classes) == (scheme in _METRICS):
        raise TypeError(f"scheme {scheme} {'takes no' if classes else 'needs a list of'} classes")
    if sides > 2 or (scheme == "cosine" and not paired):
        raise TypeError("text must list one column, or two for pairs")
    pairs = (task.pairs or "symmetric") if paired else ""
    if task.f1 and len(classes) != 2:
        raise TypeError("f1 needs a list of two classes")
    metrics = _METRICS.get(scheme, ["acc"])  # a classifier is chosen by its dev accuracy
    check_choice(f"metric for scheme {scheme}", metric := given.get("metric", metrics[0]), metrics)
    return replace(task, scheme=scheme, metric=metric, pairs=pairs, classes=classes, macro_f1=True)
