"""The warnings that a run keeps in run.json, to be shown wherever its scores are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class SavedWarning(NamedTuple):
    """A sentence or two about some scores. An empty task or encoder means all of them."""

    task: str
    encoder: str
    text: str


def saved_warnings(info: Mapping[str, Any]) -> list[SavedWarning]:
    """Those in a run.json. The format does not require any."""
    return [SavedWarning(**each) for each in info.get("warnings", [])]


def pointer_to_warnings(warnings: Sequence[SavedWarning], file: str) -> list[str]:
    """A footnote for a table or figure that has no room for the warnings, if there are any."""
    if not warnings:
        return []
    return [f"{len(warnings)} warning(s) apply to these scores; see {file}."]
