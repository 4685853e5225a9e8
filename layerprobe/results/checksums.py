"""Computes and verifies the checksums of a cell's files.

After a power cut, a file's name may be there without its data.
"""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerprobe.core.hashing import digest


class Checksums:
    """The checksums of the files in one folder. Each file is read once, unless it changes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[tuple[object, ...], int] = {}

    def add_to(self, record: Mapping[str, object], names: list[str]) -> dict[str, object]:
        """Return the record with a checksum of each named file, and one of the record itself."""
        record = {**record, "files": {name: self._checksum(name) for name in names}}
        return {**record, "checksum": digest(record)}

    def verify(self, record: Mapping[str, Any], only: str | None = None) -> bool:
        """Return whether a record and its files are as they were written.

        If `only` is given, just the file of that name is checked. An empty name checks no file.
        """
        if not record.keys() & {"files", "checksum"}:  # the format does not require them
            return "predictions" in record and (self._folder / record["predictions"]).is_file()
        rest = {key: value for key, value in record.items() if key != "checksum"}
        return record.get("checksum") == digest(rest) and all(
            self._checksum(name) == value
            for name, value in record["files"].items()
            if only in (None, name)
        )

    def _checksum(self, name: str) -> int | None:
        """Return a file's CRC-32, or None if it does not exist."""
        try:
            status = (self._folder / name).stat()
        except FileNotFoundError:
            return None
        version = name, status.st_ino, status.st_size, status.st_ctime_ns
        if version not in self._known:
            self._known[version] = zlib.crc32((self._folder / name).read_bytes())
        return self._known[version]
