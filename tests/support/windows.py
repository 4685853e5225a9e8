"""Windows' rule that a file in use cannot be renamed, replaced or deleted, imitated on Linux."""

import errno
import os
from pathlib import Path


def files_in_use():
    """The paths that this process has open or mapped."""
    paths = {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.is_file():
            paths.add(str(descriptor.readlink()))
    return paths


def forbid_changes_to_files_in_use(monkeypatch):
    """Make `os` refuse as Windows does. Returns the list to which refused paths are added."""
    refused = []

    def guarded(function):
        def call(*paths, **options):
            folder = options.get("dir_fd")
            base = Path() if folder is None else Path(f"/proc/self/fd/{folder}").readlink()
            in_use = files_in_use()
            for path in paths:
                full = str((base / path).resolve())
                if any(each == full or each.startswith(f"{full}/") for each in in_use):
                    refused.append(full)
                    other = paths[1] if len(paths) > 1 else None
                    raise PermissionError(errno.EACCES, "File in use", paths[0], None, other)
            return function(*paths, **options)

        return call

    for name in ("rename", "replace", "unlink", "remove"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    return refused
