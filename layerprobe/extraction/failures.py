"""Sorts errors by how much they end: one task, all tasks of an encoder, or the whole command."""

from __future__ import annotations

from collections.abc import Mapping

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import torch


def task_errors() -> tuple[type[Exception], ...]:
    """Return the errors with which one task fails while the others go on, but for the next two."""
    return LayerprobeError, MemoryError, torch.OutOfMemoryError


class CannotLoad(LayerprobeError):
    """The encoder's weights did not load, so all of its tasks fail."""


class ClusterError(LayerprobeError):
    """The cluster is set up wrongly, or has gone. This ends the whole command."""


class TextsFailed(LayerprobeError):
    """Some texts could not be extracted. The others are finished."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__("\n".join(dict.fromkeys(reasons.values())))
        self.reasons = reasons
        """Why each text failed, by the key of its part."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.reasons,)


def reason_for(error: BaseException) -> str:
    """Return what to tell the user about one of `task_errors`."""
    if isinstance(error, LayerprobeError):
        return str(error)
    return f"Out of memory: {first_line(error)}."
