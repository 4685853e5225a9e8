"""Releasing files that are mapped into memory, which Windows refuses to rename or delete."""

import gc
import traceback
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def run_and_unmap(work: Callable[[], Result]) -> Result:
    """Call `work`, and unmap the files that only it referred to, whether or not it raises.

    A map lasts until its last array or tensor is freed. Closing it sooner would make those crash
    the process, so this frees them instead. They linger in reference cycles and in tracebacks,
    so an error's traceback is replaced by a note with its text.
    """
    try:
        return work()
    except BaseException as error:
        _drop_tracebacks(error)
        raise
    finally:
        gc.collect()


def _drop_tracebacks(error: BaseException | None) -> None:
    """Replace the tracebacks of an error and of its causes by notes with their text."""
    if error is not None and error.__traceback__ is not None:
        error.add_note("Raised at:\n" + "".join(traceback.format_tb(error.__traceback__)))
        error.__traceback__ = None
        _drop_tracebacks(error.__cause__)
        _drop_tracebacks(error.__context__)
