"""Notices, warnings and progress bars, on standard error. Standard output is for results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

_LOG_EVERY_SECONDS = 30


class Listener(Protocol):
    """Takes the messages of a process that has no user of its own, such as a cluster's worker."""

    def notice(self, message: str) -> None:
        """Pass a notice on."""

    def saved(self) -> None:
        """Pass on that some work is safe from an interruption."""

    def advance(self, amount: float, unit: str) -> None:
        """Pass progress on. It may raise, to end work that is no longer wanted."""


_listeners: list[Listener] = []
_collected: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


@contextmanager
def relayed(listener: Listener) -> Iterator[None]:
    """Send the notices and progress of all threads to `listener` instead."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def notice(message: str) -> None:
    """Tell the user something, verbatim."""
    if _listeners:
        _listeners[-1].notice(message)
    else:
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Tell the user something that bears on how far a score can be trusted."""
    notice(f"Warning: {message}")
    if (collected := _collected.get()) is not None:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this thread's warnings, so that they can be saved with a run."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def note_saved() -> None:
    """Tell a listener, so that a worker that is pre-empted is not taken for one that fails."""
    if _listeners:
        _listeners[-1].saved()


def human_bytes(count: float) -> str:
    """A size such as '1.4 GB'."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        rate = task.completed / task.elapsed if task.elapsed else 0
        return Text(f"{rate:,.{0 if rate >= 100 else 1}f} {task.fields['unit']}/s")


@contextmanager
def progress(description: str, total: float | None, unit: str) -> Iterator[Callable[[float], None]]:
    """Show rate and time left; yields a function that advances the bar.

    A log file cannot redraw a bar, so it gets a line every half minute instead.
    """
    if _listeners:
        listener = _listeners[-1]
        yield lambda amount: listener.advance(amount, unit)
        return
    console = Console(stderr=True)
    if not console.is_terminal:
        console.width = 120
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        _Rate(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        refresh_per_second=2,
        speed_estimate_period=3600,  # a cell can take longer than the default half minute
        redirect_stdout=False,
    )
    task = bar.add_task(description, total=total, unit=unit)
    logged = bar.get_time()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        if not console.is_terminal and bar.get_time() - logged > _LOG_EVERY_SECONDS:
            logged = bar.get_time()
            console.print(bar.get_renderable())

    with bar:
        yield advance
