"""Reads the warnings that are saved in run.json, to be shown wherever the scores are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from layerprobe.results.names import DisplayNames


class SavedWarning(NamedTuple):
    """A warning about some of a run's scores. An empty task or encoder means all of them."""

    task: str
    encoder: str
    text: str


def saved_warnings(
    info: Mapping[str, Any], names: DisplayNames | None = None
) -> list[SavedWarning]:
    """Return the warnings in the content of a run.json, which need not have any.

    Their texts use the short `names`, by default those of this run alone.
    """
    names = names or DisplayNames([info])
    saved = [SavedWarning(**fields) for fields in info.get("warnings", [])]
    return [warning._replace(text=names.in_message(warning.text)) for warning in saved]


def pointer_to_warnings(warnings: Sequence[SavedWarning], file: str) -> list[str]:
    """Return a footnote that refers to the warnings in `file`, or nothing if there are none."""
    if not warnings:
        return []
    return [f"{len(warnings)} warning(s) apply to these scores; see {file}."]
