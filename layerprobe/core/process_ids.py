"""Names that say which process made a file, so that others can tell when it has died."""

import os
import socket
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from layerprobe.core.hashing import digest

PROCESS_ID = r"[0-9a-f]{8}-\d{1,9}-[0-9a-f]{8}"
"""Matches what `new_owner` returns."""


def new_process_id() -> str:
    """This machine, this process, and a random part."""
    return f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_running(owner: str, seen: float) -> bool | None:
    """Whether the process that was last heard of at `seen` still runs. None if we cannot tell."""
    machine, pid, _ = owner.split("-")
    if machine != _machine():
        return None
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return process.create_time() <= seen + 2 or None  # or else its pid may have been reused
    except psutil.NoSuchProcess:
        return False if not psutil.pid_exists(int(pid)) else None  # /proc may hide other users
    except psutil.Error:
        return None


@cache
def _machine() -> str:
    """Containers may share a host name without seeing each other's processes."""
    marks = [socket.gethostname()]
    with suppress(OSError):
        marks.append(str(Path("/proc/self/ns/pid").readlink()))
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return digest(marks)[:8]
