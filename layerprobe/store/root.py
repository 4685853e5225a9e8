"""A store's root group: its key, its provenance and its parts."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from layerprobe.core.anatomy import Anatomy
from layerprobe.core.errors import LayerprobeError
from layerprobe.store.part import Part
from layerprobe.store.records import ensure_group, group_attributes

FORMAT, FORMAT_VERSION = "layerprobe", 1


@dataclass(frozen=True)
class Header:
    """The root group's attributes."""

    key: str
    """The digest of `identity`."""
    identity: dict[str, Any]
    """All that changes the values: weights, tokeniser, options, code version, precision, dtype."""
    encoder: str
    anatomy: Anatomy
    """Every layer that the encoder has, stored or not."""
    created: str
    versions: dict[str, str]
    hardware: str
    format: str = FORMAT
    format_version: int = FORMAT_VERSION


def find_header(path: Path) -> Header | None:
    """The header of the store at `path`, or None if the place is free for a new one."""
    attributes = group_attributes(path) or {}
    if attributes.get("format") != FORMAT:
        if path.is_file() or any(not entry.name.startswith(".") for entry in path.glob("*")):
            raise LayerprobeError(
                f"{path} is not a layerprobe store, or its zarr.json is damaged. "
                "Name a store, or a new folder to extract into."
            )
        return None
    if attributes.get("format_version") != FORMAT_VERSION:
        raise LayerprobeError(
            f"{path} has format version {attributes.get('format_version')}, but this layerprobe "
            f"reads version {FORMAT_VERSION}. Upgrade layerprobe."
        )
    return Header(**{**attributes, "anatomy": Anatomy(**attributes["anatomy"])})


def read_header(path: Path) -> Header:
    """The header of a store that must exist."""
    header = find_header(path)
    if header is None:
        raise LayerprobeError(f"There is no store at {path}. `layerprobe extract` makes one.")
    return header


def create_store(path: Path, header: Header) -> None:
    """Write the root group."""
    ensure_group(path, asdict(header))


def part_at(store: Path, key: str) -> Part:
    """The part with this key, written or not."""
    return Part(store / "parts" / key)


def parts_of(store: Path) -> list[Part]:
    """Every part that has been begun."""
    return [Part(path) for path in sorted(store.glob("parts/*")) if path.is_dir()]
