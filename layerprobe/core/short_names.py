"""Shortens the labels of encoders and tasks, such as `tickets.csv@label=intent`, for display.

A label identifies its encoder or task in results.csv and in keys. A short name is only shown. It
has what tells its label from the others that are shown with it, and little else.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from layerprobe.core.lists import name_and_options

_DATA_SUFFIX = re.compile(
    r"(?<=.)\.(csv|tsv|txt|json|jsonl|ndjson|parquet|xlsx|conllu?|iob2?|bio|bmes|bioes|iobes)"
    r"(\.(gz|bz2|xz|zip))?\Z",
    re.IGNORECASE,
)
_TASK_OPTIONS_SHOWN = ("target", "subsets")
"""They say what is predicted, which the name of a treebank or of an mteb task does not."""
_ENCODER_OPTIONS_SHOWN = ("name", "model", "version", "revision", "vectors")
"""They choose among models, so that the encoder's name alone would stand for another one."""
_SHOWN_WITHOUT_KEY = ("label", "target", "subsets")
_LONGEST_VALUE = 24
_UNOFFICIAL = "unofficial-"


@dataclass
class _ShortName:
    """A short name in the making: `base`, and in brackets the marks and the options `shown`."""

    label: str
    base: str
    options: Mapping[str, str]
    shown: list[str]
    marks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        options = [_option_text(key, self.options[key]) for key in self.shown]
        details = "; ".join([*self.marks, *options])  # a comma would split it in `--tasks`
        return f"{self.base} ({details})" if details else self.base


def short_task_names(
    labels: Iterable[str], given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return a different name for each task's label: `tickets`, or `tickets (intent)` if need be.

    `given` has the names that the user chose, by label.
    """
    names = _drafts(labels, given or {}, _file_spellings, _TASK_OPTIONS_SHOWN)
    return _made_unique(names)


def short_encoder_names(
    labels: Iterable[str], given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return a different name for each encoder's label, without its folders or organisation.

    `given` has the names that the user chose, by label. Even those get the marks of random and of
    unofficial weights.
    """
    names = _drafts(labels, given or {}, _path_spellings, _ENCODER_OPTIONS_SHOWN)
    for name in names:
        if name.options.get("random_init", "").lower() == "true":
            name.marks.append("random weights")
        unofficial = [key for key, value in name.options.items() if value.startswith(_UNOFFICIAL)]
        name.marks += [f"unofficial {key}" for key in unofficial]
        name.shown = [key for key in name.shown if key not in unofficial]
    return _made_unique(names)


def with_short_names(text: str, names: Mapping[str, str]) -> str:
    """Return a message with the short name in place of each label that `names` has.

    A label that is part of a longer path or label, or an option's value, stays.
    """
    found = sorted((label for label in names if label in text), key=len, reverse=True)
    if not found:
        return text
    labels = "|".join(map(re.escape, found))
    pattern = rf"(?<![\w/\\.=@`-])({labels})(?![\w/\\+-]|\.\w|@(?!limit=))"
    return re.sub(pattern, lambda match: names[match[1]], text)


def _file_spellings(name: str) -> list[str]:
    return [_DATA_SUFFIX.sub("", name), name]


def _path_spellings(path: str) -> list[str]:
    """Return the endings of a path or of a name on the hub, the shortest first."""
    trimmed = path.rstrip("/\\")
    starts = [match.end() for match in re.finditer(r"[/\\]", trimmed)]
    return [*(trimmed[start:] for start in reversed(starts)), path]


def _drafts(
    labels: Iterable[str],
    given: Mapping[str, str],
    spellings: Callable[[str], list[str]],
    always_shown: Sequence[str],
) -> list[_ShortName]:
    """Start each label's name with the first of its `spellings` that no other has."""
    parsed = {label: name_and_options(label) for label in labels}
    spelt = {path: spellings(path) for label, (path, _) in parsed.items() if label not in given}
    users = Counter(text for texts in spelt.values() for text in set(map(str.lower, texts)))
    users.update({given[label].lower() for label in parsed if label in given})
    names = []
    for label, (path, pairs) in parsed.items():
        options = dict(pair.split("=", 1) for pair in pairs)
        if label in given:
            names.append(_ShortName(label, given[label], options, []))
        else:
            base = next((text for text in spelt[path] if users[text.lower()] == 1), path)
            shown = [key for key in always_shown if key in options]
            names.append(_ShortName(label, base, options, shown))
    return names


def _made_unique(names: Sequence[_ShortName]) -> dict[str, str]:
    """Tell equal names apart by their options. Those that are still equal become their labels."""
    _show_differences(names, set())
    short = {name.label: str(name) for name in names}
    while True:
        users = Counter([*short.values(), *(label for label in short if short[label] != label)])
        clashing = [label for label, name in short.items() if name != label and users[name] > 1]
        if not clashing:
            return short
        short |= {label: label for label in clashing}


def _show_differences(names: Sequence[_ShortName], tried: set[str]) -> None:
    """Show one more option in each group of equal names, and so on until they differ."""
    groups: dict[str, list[_ShortName]] = defaultdict(list)
    for name in names:
        groups[str(name)].append(name)
    for group in groups.values():
        keys = {key for name in group for key in name.options} - tried
        differing = [key for key in keys if len({name.options.get(key) for name in group}) > 1]
        if not differing:
            continue
        # A column of labels says most to a reader, and a live module's hash least.
        key = min(differing, key=lambda key: (key != "label", key == "id", key))
        for name in group:
            if key in name.options and key not in name.shown:
                name.shown.append(key)
        _show_differences(group, tried | {key})


def _option_text(key: str, value: str) -> str:
    if key in _SHOWN_WITHOUT_KEY:
        return value
    if value.startswith(_UNOFFICIAL):  # a mark has said so
        return value.removeprefix(_UNOFFICIAL)
    value = " ".join(value.split())
    if len(value) > _LONGEST_VALUE:
        value = f"{value[:7]}…{value[8 - _LONGEST_VALUE :]}"
    return f"{key}={value}"
