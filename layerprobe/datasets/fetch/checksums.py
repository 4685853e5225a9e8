"""Checking that data files are the official ones, on which published scores were measured."""

import hashlib
from pathlib import Path

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.datasets.catalogue import Task


def is_official(task: Task, root: Path) -> bool:
    """Return whether all files of `task` are in the data folder `root`, with official checksums."""
    return all(
        role in task.checksums
        and (root / name).is_file()
        and checksum(root / name, like=task.checksums[role]) == task.checksums[role]
        for role, name in task.files.items()
    )


def checksum(path: Path, like: str) -> str:
    """Return a file's checksum as `ALGORITHM:HEX`, by the algorithm of the checksum `like`."""
    algorithm = like.partition(":")[0]
    check_choice("checksum algorithm", algorithm, ("sha256", "sha1", "git"))
    digest = hashlib.new("sha1" if algorithm == "git" else algorithm, usedforsecurity=False)
    if algorithm == "git":
        digest.update(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        return f"{algorithm}:{hashlib.file_digest(file, lambda: digest).hexdigest()}"


def verify(path: Path, expected: str, what: str) -> None:
    """Raise unless the file has the checksum `expected`. `what` names it in the message."""
    if (actual := checksum(path, like=expected)) != expected:
        raise LayerprobeError(f"{what} has the checksum {actual}, not {expected}")
