"""Reading and writing the attributes of Zarr groups, which hold all of a store's metadata."""

from collections.abc import Mapping
from typing import Any

from layerprobe.core.files import StoragePath, read_json, write_json


def group_attributes(path: StoragePath) -> dict[str, Any] | None:
    """Return a Zarr node's attributes, or None if its zarr.json is absent or unreadable."""
    metadata = read_json(path / "zarr.json")
    return None if metadata is None else dict(metadata.get("attributes", {}))


def ensure_group(path: StoragePath, attributes: Mapping[str, object] | None = None) -> None:
    """Make `path` a Zarr group with these attributes.

    Nothing is written if it already is one, since stores may be read-only.
    """
    wanted = dict(attributes or {})
    if group_attributes(path) != wanted:
        write_json(path / "zarr.json", group_metadata(wanted))


def group_metadata(attributes: Mapping[str, object]) -> dict[str, object]:
    """Return the content of the zarr.json of a group with these attributes."""
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
