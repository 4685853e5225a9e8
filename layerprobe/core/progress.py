"""Draws progress bars on standard error."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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

from layerprobe.core.messages import as_shown, logger

_LOG_EVERY_SECONDS = 30

_hidden = False


@contextmanager
def showing_progress(show: bool) -> Iterator[None]:
    """Hide every progress bar inside this block unless `show`, Hugging Face's included."""
    global _hidden
    if show or _hidden:
        yield
        return
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled

    had_bars = not are_progress_bars_disabled()
    _hidden = True
    _switch_hugging_face_bars(False)
    try:
        yield
    finally:
        _hidden = False
        _switch_hugging_face_bars(had_bars)


def _switch_hugging_face_bars(on: bool) -> None:
    """Switch the hub's bars, and transformers', which copies the hub's setting on import."""
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    transformers = sys.modules.get("transformers.utils.logging")
    if transformers is None:
        switch = enable_progress_bars if on else disable_progress_bars
    else:  # these switch the hub's too
        switch = transformers.enable_progress_bar if on else transformers.disable_progress_bar
    with warnings.catch_warnings(action="ignore"):  # it warns if an environment variable overrides
        switch()


class _Rate(ProgressColumn):
    """A bar's column that shows the units done per second."""

    def render(self, task: Task) -> Text:
        rate = task.completed / task.elapsed if task.elapsed else 0
        return Text(f"{rate:,.{0 if rate >= 100 else 1}f} {task.fields['unit']}/s")


@contextmanager
def progress(
    description: str, total: float | None, unit: str, *, show: bool = True
) -> Iterator[Callable[[float], None]]:
    """Show a bar with the rate and the time left, and yield a function that advances it.

    A log file cannot redraw a bar, so it gets a line every half minute instead. Nothing is shown
    without `show`, under `showing_progress(False)`, or if the logger is set to WARNING or above.
    """
    if not show or _hidden or logger.level > logging.INFO:
        yield lambda amount: None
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
    task = bar.add_task(as_shown(description), total=total, unit=unit)
    logged = bar.get_time()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        if not console.is_terminal and bar.get_time() - logged > _LOG_EVERY_SECONDS:
            logged = bar.get_time()
            console.print(bar.get_renderable())

    with bar:
        yield advance
