"""Ctrl-C and SIGTERM. Only the command line handles them: a library leaves that to its caller."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_ECHO_SECONDS = 1.0  # `timeout` and job schedulers may send one signal by two routes
_STOPPED = "Stopped. Finished work is kept: run the same command to go on."


@contextmanager
def stopping_calmly() -> Iterator[None]:
    """Either signal unwinds the command, which saves what it has. A second ends it at once."""
    received: list[tuple[int, float]] = []
    earlier_hook = sys.unraisablehook

    def handle(number: int, _: object) -> None:
        if not received:
            received.append((number, time.monotonic()))
            raise KeyboardInterrupt
        if time.monotonic() - received[0][1] > _ECHO_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def send_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that lands in a destructor, or in a callback from C."""
        if lost.exc_type is KeyboardInterrupt and received and os.name == "posix":
            threading.Timer(0.05, os.kill, [os.getpid(), received.pop()[0]]).start()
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
            sys.exit(128 + received[0][0])
