"""The package's logger and warnings, and how the command line prints them.

| Call | Is for | Shown by default |
|---|---|---|
| `logger.debug` | details of the work | with `--verbose` |
| `logger.info` | what is being done | on the command line |
| `logger.warning` | something unexpected that was dealt with | always |
| `warn` | something that bears on how far a score can be trusted | always, and saved with the run |
"""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from layerprobe.core.errors import LayerprobeWarning
from layerprobe.core.short_names import with_short_names

logger = logging.getLogger("layerprobe")

_collected: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)
_short_names: ContextVar[dict[str, str] | None] = ContextVar("short_names", default=None)


@contextmanager
def showing_short_names() -> Iterator[None]:
    """Show the names that are passed to `show_as` in this block's logs, warnings and progress.

    Errors keep their labels, as do the warnings that are saved: a report shortens those itself.
    """
    token = _short_names.set({})
    try:
        yield
    finally:
        _short_names.reset(token)


def show_as(names: Mapping[str, str]) -> None:
    """Give these labels short names, until the end of any enclosing `showing_short_names`."""
    if (known := _short_names.get()) is not None:
        known.update(names)


def as_shown(message: str) -> str:
    """Return a message with the short names that are now in force."""
    return with_short_names(message, _short_names.get() or {})


def _shorten_record(record: logging.LogRecord) -> bool:
    if _short_names.get():
        record.msg, record.args = as_shown(record.getMessage()), ()
    return True


logger.addFilter(_shorten_record)


def warn(message: str) -> None:
    """Issue a `LayerprobeWarning`, and hand its text to any enclosing `collecting_warnings`."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
    warnings.warn(as_shown(message), LayerprobeWarning, stacklevel=2)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this thread's warnings, so that they can be saved with a run."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


class _StandardErrorHandler(logging.Handler):
    """Prints to the current `sys.stderr`, which a progress bar replaces while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def printing_messages(level: int = logging.INFO) -> Iterator[None]:
    """Print log records of at least `level`, and our warnings, as plain lines on standard error."""
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, LayerprobeWarning):
            logger.warning(f"Warning: {message}")
        else:
            show_other(message, category, *place, **more)

    earlier_handlers, earlier_level, propagated = logger.handlers, logger.level, logger.propagate
    logger.handlers = [_StandardErrorHandler()]
    logger.propagate = False  # or a library's `logging.basicConfig()` would print each line again
    logger.setLevel(level)
    try:
        with warnings.catch_warnings(action="always", category=LayerprobeWarning):
            warnings.showwarning = show
            yield
    finally:
        logger.handlers, logger.propagate = earlier_handlers, propagated
        logger.setLevel(earlier_level)
