"""Declares tasks, and reads the built-in ones from the TOML files in `tasks/`."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from layerprobe.core.errors import closest_match, unknown_choice
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.core.ragged import Ints


@dataclass(frozen=True)
class DataRules:
    """What a kind of task requires of data in SentEval's formats. The defaults suit classes."""

    main_metrics: tuple[str, ...] = ("acc",)
    """Those that can be the task's main one, the default first. For all, more is better."""
    has_classes: bool = True
    needs_pairs: bool = False
    needs_dev: bool = True
    sorts_by_hypothesis: bool = False
    """Whether SentEval sorts by a pair's second side first, and by the label as a string."""


_MULTILABEL = DataRules(("macro_f1", "micro_f1", "average_precision"))
DATA_RULES = {
    "snli": DataRules(sorts_by_hypothesis=True),
    "kfold": DataRules(needs_dev=False),
    "regression": DataRules(("pearson", "spearman"), has_classes=False),
    "regression-folds": DataRules(("pearson", "spearman"), has_classes=False),
    "multilabel-split": _MULTILABEL,
    "multilabel-folds": _MULTILABEL,
    "multilabel-majority": _MULTILABEL,
    "cosine": DataRules(("spearman", "pearson"), has_classes=False, needs_pairs=True),
    "sts": DataRules(
        tuple(f"{r}_{how}" for r in ("spearman", "pearson") for how in ("all", "mean", "wmean")),
        has_classes=False,
    ),
    "search": DataRules(("ndcg_at_10", "mrr_at_10", "recall_at_100"), has_classes=False),
    "retrieval": DataRules(
        tuple(f"{way}_r{k}" for way in ("i2t", "t2i") for k in (1, 5, 10)), has_classes=False
    ),
}
"""The kinds whose rules differ from the defaults."""

KINDS_OF_FORMAT = {
    "probing": ("split",),
    "classes": ("nested",),
    "table": ("split", "kfold", "regression", "cosine"),
    "snli": ("snli", "split"),
    "sts": ("sts",),
    "coco": ("retrieval",),
}
"""The kinds that a task file may declare for each of SentEval's formats, the default first."""
FORMATS_WITHOUT_FILES = ("starter", "mteb")
"""Those that a user's task file cannot declare."""


@dataclass(frozen=True, eq=False)
class LabelledArrays:
    """What reading a table must know of the arrays whose rows it labels."""

    description: str
    """A clause on their size, for messages."""
    vector_ids: Ints
    """(rows,) numbers that are equal for rows with identical vectors."""
    text_needed_by: str = ""
    """An encoder or control of the sweep for which the table must have text too."""


@dataclass(frozen=True)
class Task:
    """One task's declaration. The fields are the keys of its TOML file."""

    name: str
    aliases: list[str]
    groups: list[str]
    position: int
    """Its place in tables and figures."""
    description: str
    format: Literal[
        "starter",
        "probing",
        "classes",
        "table",
        "snli",
        "sts",
        "coco",
        "records",
        "conll",
        "beir",
        "mteb",
    ]
    scheme: str
    """Its kind: how it is validated and scored. See `evaluation.kinds`."""
    metric: str
    """The one that summaries show."""
    size: int
    """Examples in the official data, over all splits."""
    citation: str
    licence: str
    files: Mapping[str, str] = field(default_factory=dict)
    """Paths within the SentEval data folder, by their role in the format."""
    checksums: Mapping[str, str] = field(default_factory=dict)
    """Of the official files, by role, as `ALGORITHM:HEX`."""
    sources: Sequence[Mapping[str, Any]] = ()
    """Where the files come from; see `datasets.fetch`."""
    encoding: Literal["utf-8", "latin-1"] = "utf-8"
    layout: Mapping[str, Any] = field(default_factory=dict)
    """For the `table` format; see `datasets.downstream.ColumnLayout`."""
    classes: Sequence[str] = ()
    """In SentEval's numbering, where that is not the sorted order."""
    pairs: Literal["", "symmetric", "directed"] = ""
    """How the two vectors of a pair become features."""
    f1: bool = False
    """Also report the F1 of class 1."""
    generator: str = ""
    linear_only: bool = False
    """SentEval probes it without a hidden layer, whatever the protocol."""
    macro_f1: bool = False
    options: Mapping[str, str] = field(default_factory=dict)
    """For the formats `records`, `conll` and `beir`; see `datasets.user`."""
    root: Path | None = None
    """For a user's own task, the folder that its files are relative to."""
    table: Any = field(default=None, compare=False)
    """Rows in memory, or an mteb task object, in place of files."""
    arrays: LabelledArrays | None = field(default=None, compare=False)
    """Set by a sweep in which the table labels activations that were made elsewhere."""
    class_names: Mapping[str, str] = field(default_factory=dict)
    """What to show in place of each label that is a code. It enters no key."""

    @property
    def rules(self) -> DataRules:
        """What its kind requires of its data."""
        return DATA_RULES.get(self.scheme, DataRules())

    @property
    def is_mteb(self) -> bool:
        """Whether the mteb package loads and scores it."""
        return self.format == "mteb"


@cache
def catalogue() -> dict[str, Task]:
    """Return every built-in task, by name."""
    package = Path(__file__).parents[1]
    folder = package / "tasks" if (package / "tasks").is_dir() else package.parent / "tasks"
    tasks = [Task(**tomllib.loads(path.read_text("utf-8"))) for path in folder.glob("*.toml")]
    return {task.name: task for task in sorted(tasks, key=lambda task: task.position)}


def task_names(name: str) -> list[str]:
    """Return the tasks, if any, that a name, alias or group stands for, in any letter case."""
    return [
        task.name
        for task in catalogue().values()
        if name.lower() in map(str.lower, [task.name, *task.aliases, *task.groups])
    ]


def select_tasks(names: CommaList) -> list[Task]:
    """Resolve `--tasks`, each task once."""
    tasks = catalogue()
    chosen: dict[str, Task] = {}
    for name in parse_list(names, "tasks"):
        if not (found := task_names(name)):
            choices = [*dict.fromkeys(g for task in tasks.values() for g in task.groups), *tasks]
            aliases = [alias for task in tasks.values() for alias in task.aliases]
            raise unknown_choice(
                "task", name, choices, guess=closest_match(name, choices + aliases)
            )
        chosen |= {task_name: tasks[task_name] for task_name in found}
    return list(chosen.values())
