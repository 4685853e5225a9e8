"""Resolving the `[[sources]]` of a task's TOML file into the address of each data file.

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
    """Where one source keeps one data file, and how to make the official file from its reply."""

    url: str
    checksum: str = ""
    """The reply's checksum, where one is published and the reply is not yet the official file."""
    member: str = ""
    """The file's path within the reply, if that is a zip or tar archive."""
    preprocess: str = ""
    """A key of `PREPROCESSORS`."""


def file_sources(
    task: Task, source: Mapping[str, str | Mapping[str, str]]
) -> dict[str, FileSource]:
    """Resolve one entry of `[[sources]]` for each file of `task`, by role."""
    found = {}
    for role, path in task.files.items():
        placeholders = {"name": PurePosixPath(path).name, "part": role.rsplit(".", 1)[0]}
        found[role] = FileSource(
            **{key: _for_role(value, role).format(**placeholders) for key, value in source.items()}
        )
    return found


def _for_role(value: str | Mapping[str, str], role: str) -> str:
    """Return the string that a value of a source gives for this role, or '' if it gives none."""
    if isinstance(value, str):
        return value
    return next((text for pattern, text in value.items() if fnmatchcase(role, pattern)), "")
