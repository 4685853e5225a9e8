"""How much memory this process may still take: under `--memory`, and under a cgroup's limit.

Both count memory that the system cannot take back. Pages of mapped files show in the resident size
too, but they are dropped when anything else needs the room.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path, PurePosixPath

import psutil

from layerprobe.core.errors import LayerprobeError

RESERVE = 300 * 10**6
"""Kept back from a cap for what no array accounts for: late imports, read buffers, the report."""
_SIZE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) *(?:([kmgt])(i?)b?|b?)")
_SMALLEST = 10**6
# The files with a cgroup's limits and its usage, and the prefix of its counts, by version.
_CGROUP_V1 = ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"
_CGROUP_V2 = ("memory.max", "memory.high"), "memory.current", ""

_caps: list[int | None] = [None]  # not a context variable, as probes' threads must see it


def parse_memory(memory: object) -> int:
    """`--memory` in bytes. GB and G are powers of ten, and GiB of two."""
    size = 0.0
    if isinstance(memory, Real):
        size = float(memory)
    elif match := _SIZE.fullmatch(str(memory).strip().lower()):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not _SMALLEST <= size < 2**63:
        raise LayerprobeError(
            f"--memory is {memory!r}. Give a size with its unit, such as 8GB, 1.5GiB or 900MB."
        )
    return int(size)


@contextmanager
def memory_cap(memory: str | int | None) -> Iterator[None]:
    """Have `spare_memory` keep the whole process under `memory`. None lifts an outer cap."""
    cap = None if memory is None else parse_memory(memory)
    _caps.append(cap)
    try:
        yield
    finally:
        del _caps[len(_caps) - 1 - _caps[::-1].index(cap)]  # threads may leave in any order


def used_memory() -> int:
    """Bytes that this process holds. Only Linux tells mapped files apart."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def spare_memory() -> int:
    """The least of what the machine, this process's cgroups and the cap leave."""
    limits = [int(psutil.virtual_memory().available), *cgroup_free_memory(Path("/proc/self"))]
    if (cap := _caps[-1]) is not None:
        limits.append(cap - RESERVE - used_memory())
    return max(0, min(limits))


def cgroup_free_memory(process: Path) -> Iterator[int]:
    """What each limit on a process leaves, given its folder in /proc. SLURM limits an ancestor."""
    for folder, (limits, usage, prefix) in _cgroups(process):
        for name in limits:
            with suppress(OSError, ValueError, KeyError):  # no limit is "max", or no file
                if (limit := int((folder / name).read_text())) < 2**62:
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    cache = sum(int(counts[f"{prefix}{age}active_file"]) for age in ("", "in"))
                    yield limit - int((folder / usage).read_text()) + cache


def _cgroups(process: Path) -> Iterator[tuple[Path, tuple[tuple[str, ...], str, str]]]:
    """The process's cgroups and their ancestors, as far as they are mounted."""
    try:
        groups = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    except (OSError, ValueError):
        return
    for _, controllers, path in groups:
        for _, _, _, root, place, *_, kind, _, options in (m for m in mounts if len(m) > 9):
            first = kind == "cgroup" and "memory" in controllers and "memory" in options
            if first or (kind == "cgroup2" and not controllers):
                # A container is often shown its own cgroup as the top of the mount.
                own = PurePosixPath(path)
                below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
                for each in (below, *below.parents):
                    yield Path(place, each), _CGROUP_V1 if first else _CGROUP_V2


@contextmanager
def watching_memory() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the most that `used_memory` has been inside the block."""
    peak, done = used_memory(), threading.Event()

    def look() -> int:
        nonlocal peak
        peak = max(used_memory(), peak)
        return peak

    def watch() -> None:
        while not done.wait(0.01):
            look()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield look
    finally:
        done.set()
        watcher.join()
