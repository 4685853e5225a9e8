"""Measuring this process's memory, and what is left under `--memory` and cgroup limits.

Both limits count memory that the system cannot take back. Pages of mapped files show in the
resident size too, but they are dropped when anything else needs the space.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from layerprobe.core.errors import LayerprobeError

RESERVE_BYTES = 300 * 10**6
"""Bytes kept back from a cap for what no array accounts for: imports, read buffers, the report."""
_SIZE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) *(?:([kmgt])(i?)b?|b?)")
_MIN_CAP_BYTES = 10**6


class _CgroupFiles(NamedTuple):
    """The names that one version of cgroups gives to a group's memory limits and usage."""

    limits: tuple[str, ...]
    usage: str
    stat_prefix: str
    """The prefix of the counts in memory.stat that include the group's descendants."""


_CGROUP_V1 = _CgroupFiles(("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_")
_CGROUP_V2 = _CgroupFiles(("memory.max", "memory.high"), "memory.current", "")

_caps: list[int | None] = [None]  # not a context variable, as probes' threads must see it


def parse_memory(memory: object) -> int:
    """Convert a value of `--memory` to bytes. GB and G are powers of ten, and GiB of two."""
    size = 0.0
    if isinstance(memory, Real):
        size = float(memory)
    elif match := _SIZE.fullmatch(str(memory).strip().lower()):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not _MIN_CAP_BYTES <= size < 2**63:
        raise LayerprobeError(
            f"--memory is {memory!r}. Give a size with its unit, such as 8GB, 1.5GiB or 900MB."
        )
    return int(size)


@contextmanager
def memory_cap(memory: str | int | None) -> Iterator[None]:
    """Have `free_host_memory` keep the whole process under `memory`. None lifts an outer cap."""
    cap = None if memory is None else parse_memory(memory)
    _caps.append(cap)
    try:
        yield
    finally:
        del _caps[len(_caps) - 1 - _caps[::-1].index(cap)]  # threads may leave in any order


def used_memory() -> int:
    """Return the bytes that this process holds. On Linux only, mapped files are left out."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def free_host_memory() -> int:
    """Return the bytes still free: the least that the machine, the cgroups and the cap leave."""
    limits = [int(psutil.virtual_memory().available), *cgroup_free_memory(Path("/proc/self"))]
    if (cap := _caps[-1]) is not None:
        limits.append(cap - RESERVE_BYTES - used_memory())
    return max(0, min(limits))


def cgroup_free_memory(process: Path) -> Iterator[int]:
    """Yield the bytes left under each cgroup limit of a process, given its folder in /proc.

    The groups' ancestors count too, since SLURM puts its limit on one.
    """
    for folder, files in _cgroups(process):
        for name in files.limits:
            with suppress(OSError, ValueError, KeyError):  # no limit is "max", or no file
                if (limit := int((folder / name).read_text())) < 2**62:
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    page_cache = sum(
                        int(counts[files.stat_prefix + key])
                        for key in ("active_file", "inactive_file")
                    )
                    yield limit - int((folder / files.usage).read_text()) + page_cache


def _cgroups(process: Path) -> Iterator[tuple[Path, _CgroupFiles]]:
    """Yield the folders of a process's cgroups and their ancestors, as far as they are mounted."""
    try:
        groups = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    except (OSError, ValueError):
        return
    mounts = [fields for fields in mounts if len(fields) > 9]
    for _, controllers, path in groups:
        for _, _, _, root, mount_point, *_, kind, _, options in mounts:
            is_v1 = kind == "cgroup" and "memory" in controllers and "memory" in options
            is_v2 = kind == "cgroup2" and not controllers
            if is_v1 or is_v2:
                # A container is often shown its own cgroup as the top of the mount.
                group = PurePosixPath(path)
                below = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
                for folder in (below, *below.parents):
                    yield Path(mount_point, folder), _CGROUP_V1 if is_v1 else _CGROUP_V2


@contextmanager
def watching_memory() -> Iterator[Callable[[], int]]:
    """Sample `used_memory` during the block, and yield a function that returns its peak so far."""
    peak = used_memory()
    done = threading.Event()

    def update_peak() -> int:
        nonlocal peak
        peak = max(used_memory(), peak)
        return peak

    def watch() -> None:
        while not done.wait(0.01):
            update_peak()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield update_peak
    finally:
        done.set()
        watcher.join()
