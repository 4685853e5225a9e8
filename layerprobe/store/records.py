"""What every kind of stored array shares: groups, checksums and the error for damage."""

import random
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from fastcrc import crc32

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import StoragePath, read_json, write_json


class DamagedStore(LayerprobeError):
    """Stored data is missing, or is not what its record says."""

    def __init__(self, path: StoragePath, problem: str) -> None:
        super().__init__(
            f"{path} {problem}. Run the extract or sweep command that made this store again; "
            "it recomputes only what is lost."
        )
        self.path, self.problem, self.summary = path, problem, f"{path} {problem}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.problem)


def checksum(data: Any, running: int = 0) -> int:
    """CRC-32C of a contiguous buffer, continuing from `running`. zarr's own is half as fast."""
    view: Any = np.frombuffer(data, np.uint8).data
    return int(crc32.iscsi(view, running))


def retries(count: int = 8) -> Iterator[int]:
    """Tries at something that another run is changing too, with growing random pauses between."""
    for turn in range(count):
        if turn:
            time.sleep(random.SystemRandom().uniform(0.5, 1) * 0.02 * 2**turn)
        yield turn


def group_attributes(path: StoragePath) -> dict[str, Any] | None:
    """A Zarr group's attributes, or None if there is no readable group."""
    metadata = read_json(path / "zarr.json")
    return None if metadata is None else dict(metadata.get("attributes", {}))


def ensure_group(path: StoragePath, attributes: Mapping[str, object] | None = None) -> None:
    """Make `path` a Zarr group, unless it already is just that. Stores may be read-only."""
    wanted = dict(attributes or {})
    if group_attributes(path) != wanted:
        write_json(path / "zarr.json", group_metadata(wanted))


def group_metadata(attributes: Mapping[str, object]) -> dict[str, object]:
    """A group's zarr.json."""
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
