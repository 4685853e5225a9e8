"""The errors with which one task fails, while the others go on."""

import torch

from layerprobe.core.errors import LayerprobeError, first_line

TASK_ERRORS = LayerprobeError, MemoryError, torch.OutOfMemoryError


def reason_for(error: BaseException) -> str:
    """What to tell the user of one of `TASK_ERRORS`."""
    if isinstance(error, LayerprobeError):
        return str(error)
    return f"Out of memory: {first_line(error)}."
