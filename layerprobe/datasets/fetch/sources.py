"""The `[[sources]]` of a task's TOML file, resolved to one origin per file.

A source's keys are the fields of `FileSource`. A value is one string for all the files, or a
table of strings by role, where `*` matches anything. In a string, `{name}` is the name of the file
and `{part}` is its role up to the last dot: `train` in both `train` and `train.s1`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from layerprobe.datasets.catalogue import Task


@dataclass(frozen=True)
class FileSource:
    """How one source provides one file."""

    url: str
    checksum: str = ""
    """Of the reply, where one is published and the reply is not yet the official file."""
    member: str = ""
    """The file's path within the reply, if that is a zip or tar archive."""
    preprocess: str = ""
    """A key of `RECIPES`."""


def file_sources(
    task: Task, source: Mapping[str, str | Mapping[str, str]]
) -> dict[str, FileSource]:
    """What `source` says about each file of `task`, by role."""
    found = {}
    for role, path in task.files.items():
        words = {"name": PurePosixPath(path).name, "part": role.rsplit(".", 1)[0]}
        found[role] = FileSource(
            **{key: _for_role(value, role).format(**words) for key, value in source.items()}
        )
    return found


def _for_role(value: str | Mapping[str, str], role: str) -> str:
    if isinstance(value, str):
        return value
    return next((text for pattern, text in value.items() if fnmatchcase(role, pattern)), "")
