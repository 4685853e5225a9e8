"""Reads a user's TOML task file, which has the keys of ours but needs only a few of them."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

from layerprobe.core.errors import LayerprobeError, check_choice, first_line
from layerprobe.core.textfile import read_toml
from layerprobe.datasets.catalogue import FORMATS_WITHOUT_FILES, KINDS_OF_FORMAT, Task
from layerprobe.datasets.downstream import ColumnLayout

_NOT_KEYS = ("root", "table", "arrays", "generator", "sources", "checksums", "given_name")
_SPLITS = {"train", "dev", "test"}


def user_task(name: str, form: Any) -> Task:
    """Return a task with defaults. For tables and treebanks, the data settles kind and metric."""
    return Task(name, [], [], 0, "", form, "split", "acc", 0, "", "", root=Path())


def read_declaration(path: Path) -> Task:
    """Return the task that a TOML file declares. Its files are relative to that file's folder."""
    content = read_toml(path)
    for key in ("sources", "checksums"):  # a copy of one of ours has them; nothing is downloaded
        content.pop(key, None)
    try:
        blank = user_task(path.stem, "records")
        for key, value in content.items():
            check_choice(
                "key", key, [field.name for field in fields(Task) if field.name not in _NOT_KEYS]
            )
            kind = {tuple: list}.get(type(getattr(blank, key)), type(getattr(blank, key)))
            if not isinstance(value, kind):
                raise TypeError(f"{key} must be of type {kind.__name__}")
            if kind is str and (choices := get_args(get_type_hints(Task)[key])):
                valid = [name for name in choices if name not in FORMATS_WITHOUT_FILES]
                check_choice(key, str(value), valid)
        options = {key: str(value) for key, value in content.get("options", {}).items()}
        task = replace(blank, **{**content, "options": options, "root": path.resolve().parent})
        return _completed(task, content)
    except (TypeError, LayerprobeError) as error:
        raise LayerprobeError(
            f"{path} is not a task file: {first_line(error)}. Mend it; the manual has an example."
        ) from error


def _completed(task: Task, given: dict[str, Any]) -> Task:
    """Check a declared task against the rules of its format and kind, and fill in defaults."""
    if not task.files or not all(isinstance(name, str) for name in task.files.values()):
        raise TypeError('it needs [files], such as all = "data.csv"')
    if not all(isinstance(name, str) and name.strip() for name in task.class_names.values()):
        raise TypeError('[class_names] must give each label a name, such as 0 = "negative"')
    if len(set(task.class_names.values())) < len(task.class_names):
        raise TypeError("[class_names] gives two labels the same name")
    roles = {role.rpartition(".")[0] or role for role in task.files}
    if task.format not in KINDS_OF_FORMAT:
        if roles != {"all"} and not roles <= _SPLITS:
            raise TypeError("[files] must have all, or else train, dev and test")
        if fixed := {"scheme", "metric", "classes", "layout", "encoding", "f1"} & set(given):
            raise TypeError(f"format {task.format} takes {', '.join(sorted(fixed))} from the data")
        return task
    scheme = given.get("scheme", KINDS_OF_FORMAT[task.format][0])
    check_choice(f"scheme for format {task.format}", scheme, KINDS_OF_FORMAT[task.format])
    task = replace(task, scheme=scheme)
    needed = {"probing": {"all"}, "classes": roles, "sts": roles}.get(task.format, _SPLITS)
    if missing := needed - roles - (set() if task.rules.needs_dev else {"dev"}):
        raise TypeError(f"[files] lacks {', '.join(sorted(missing))}")
    sides = len(ColumnLayout(**task.layout).text) if task.format == "table" else 1
    paired = sides == 2 or task.format in ("snli", "sts")
    classes = task.classes or (list(task.files) if task.format == "classes" else [])
    if task.format in ("table", "snli") and bool(classes) != task.rules.has_classes:
        raise TypeError(f"scheme {scheme} {'takes no' if classes else 'needs a list of'} classes")
    if sides > 2 or (task.rules.needs_pairs and not paired):
        raise TypeError("text must list one column, or two for pairs")
    pairs = (task.pairs or "symmetric") if paired else ""
    if task.f1 and len(classes) != 2:
        raise TypeError("f1 needs a list of two classes")
    metrics = task.rules.main_metrics
    check_choice(f"metric for scheme {scheme}", metric := given.get("metric", metrics[0]), metrics)
    return replace(task, metric=metric, pairs=pairs, classes=classes, macro_f1=True)
