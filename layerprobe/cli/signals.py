"""Stopping a command cleanly on Ctrl-C or SIGTERM. The library leaves signals to its caller."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

_DUPLICATE_SECONDS = 1.0  # `timeout` and job schedulers may send one signal by two routes
_STOPPED = "Stopped. Finished work is kept: run the same command to go on."


class _Signal(NamedTuple):
    """A signal that has arrived, with the time on the monotonic clock."""

    number: int
    time: float


@contextmanager
def handling_stop_signals() -> Iterator[None]:
    """Turn either signal into KeyboardInterrupt, so that work is saved. A second exits at once."""
    received: _Signal | None = None
    earlier_hook = sys.unraisablehook

    def handle(number: int, _: object) -> None:
        nonlocal received
        if not received:
            received = _Signal(number, time.monotonic())
            raise KeyboardInterrupt
        if time.monotonic() - received.time > _DUPLICATE_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def send_again(lost: "sys.UnraisableHookArgs") -> None:
        """Repeat a signal whose exception Python dropped, in a destructor or a callback from C."""
        nonlocal received
        if lost.exc_type is KeyboardInterrupt and received and os.name == "posix":
            threading.Timer(0.05, os.kill, [os.getpid(), received.number]).start()
            received = None
        else:
            earlier_hook(lost)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handle))
            sys.unraisablehook = send_again
            stack.callback(setattr, sys, "unraisablehook", earlier_hook)
        try:
            yield
        except BaseException:  # Typer, an import or Numba may have made something else of it
            if not received:
                raise
        if received:
            gc.collect()  # closes any generator that was left half-way, so that it can tidy up
            with suppress(OSError):  # Ctrl-C also ends the other commands of a pipeline
                print(_STOPPED, file=sys.stderr)
            sys.exit(128 + received.number)
