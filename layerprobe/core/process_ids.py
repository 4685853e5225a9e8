"""Ids that say which process made a file, so that others can tell when that process has died."""

import os
import socket
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from layerprobe.core.hashing import digest

PROCESS_ID = r"[0-9a-f]{8}-\d{1,9}-[0-9a-f]{8}"
"""Matches what `new_process_id` returns."""


def new_process_id() -> str:
    """Return a fresh id, made of this machine's id, this process's pid and a random part."""
    return f"{_machine_id()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_running(process_id: str, last_seen: float) -> bool | None:
    """Return whether a process still runs, or None if that cannot be told from here.

    Args:
        process_id: What `new_process_id` returned in that process.
        last_seen: A time at which it was running, such as the modification time of its file.
    """
    machine, pid, _ = process_id.split("-")
    if machine != _machine_id():
        return None
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        if process.create_time() > last_seen + 2:  # its pid may have been reused
            return None
        return True
    except psutil.NoSuchProcess:
        return False if not psutil.pid_exists(int(pid)) else None  # /proc may hide other users
    except psutil.Error:
        return None


@cache
def _machine_id() -> str:
    """Return a digest of the host name, the pid namespace and the boot id.

    Containers may share a host name without seeing each other's processes.
    """
    identifiers = [socket.gethostname()]
    with suppress(OSError):
        identifiers.append(str(Path("/proc/self/ns/pid").readlink()))
        identifiers.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return digest(identifiers)[:8]
