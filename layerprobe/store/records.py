"""What every kind of stored array shares: groups, checksums and the error for damage."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from fastcrc import crc32

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import read_json, write_json


class DamagedStore(LayerprobeError):
    """Stored data is missing, or is not what its record says."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(
            f"{path} {problem}. Run the extract or sweep command that made this store again; "
            "it recomputes only what is lost."
        )
        self.summary = f"{path} {problem}"


def checksum(data: Any, running: int = 0) -> int:
    """CRC-32C of a contiguous buffer, continuing from `running`. zarr's own is half as fast."""
    view: Any = np.frombuffer(data, np.uint8).data
    return int(crc32.iscsi(view, running))


def group_attributes(path: Path) -> dict[str, Any] | None:
    """A Zarr group's attributes, or None if there is no readable group."""
    metadata = read_json(path / "zarr.json")
    return None if metadata is None else dict(metadata.get("attributes", {}))


def ensure_group(path: Path, attributes: Mapping[str, object] | None = None) -> None:
    """Make `path` a Zarr group, unless it already is just that. Stores may be read-only."""
    wanted = dict(attributes or {})
    if group_attributes(path) != wanted:
        write_json(
            path / "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": wanted}
        )
