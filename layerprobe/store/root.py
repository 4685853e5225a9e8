"""A store's root group: its key, its provenance and its parts."""

from dataclasses import asdict, dataclass
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_format_version
from layerprobe.core.files import StoragePath, create_json, files_in, write_json
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.urls import map_concurrently
from layerprobe.store.inventory import FOLDERS
from layerprobe.store.part import Part
from layerprobe.store.records import group_attributes, group_metadata

FORMAT, FORMAT_VERSION = "layerprobe", 1


@dataclass(frozen=True)
class Header:
    """The root group's attributes."""

    key: str
    """The digest of `identity`."""
    identity: dict[str, Any]
    """All that changes the values: weights, tokeniser, options, code version, precision, dtype."""
    encoder: str
    anatomy: LayerSpec
    """Every layer that the encoder has, stored or not. The store format fixes this name."""
    created: str
    versions: dict[str, str]
    hardware: str
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    warnings: list[str] | None = None
    """What loading the encoder warned of. None in a store from a release that kept no warnings."""


def find_header(path: StoragePath, key: str | None = None) -> Header | None:
    """The header of the store at `path`, or None if the place is free for a new one.

    A folder of the cache names its key, so with that `key` a lost header can be written again.
    """
    attributes = group_attributes(path)
    if attributes is None and (path.name.endswith(f"-{key}.zarr") or _is_free(path)):
        return None
    attributes = attributes or group_attributes(path) or {}  # another run may just have made it
    if attributes.get("format") != FORMAT:
        raise LayerprobeError(
            f"{path} is not a layerprobe store, or its zarr.json is damaged. "
            "Name a store, or a new folder to extract into."
        )
    check_format_version(path, attributes.get("format_version"), FORMAT_VERSION)
    return Header(**{**attributes, "anatomy": LayerSpec(**attributes["anatomy"])})


def _is_free(path: StoragePath) -> bool:
    """Hidden files do not count, nor our own emptied folders, which some servers go on listing."""
    visible = (entry for entry in path.glob("*") if not entry.name.startswith("."))
    return not path.is_file() and not any(
        each.name not in FOLDERS or each.is_file() or files_in(each) for each in visible
    )


def read_header(path: StoragePath) -> Header:
    """The header of a store that must exist."""
    header = find_header(path)
    if header is None:
        raise LayerprobeError(f"There is no store at {path}. `layerprobe extract` makes one.")
    return header


def create_store(path: StoragePath, header: Header) -> None:
    """Write the root group, unless another run has. Its key must then be ours."""
    for write in (create_json, write_json):  # the first leaves a damaged file alone
        if find_header(path, header.key) is None:
            write(path / "zarr.json", group_metadata(asdict(header)))
    if (found := read_header(path)).key != header.key:
        raise LayerprobeError(
            f"Another run has just made {path} a store of {found.encoder}, with other weights or "
            "options. Give each its own --out."
        )


def rewrite_header(path: StoragePath, header: Header) -> None:
    """Replace the root group of an existing store, whose key must be `header`'s."""
    write_json(path / "zarr.json", group_metadata(asdict(header)))


def part_at(store: StoragePath, key: str) -> Part:
    """The part with this key, written or not."""
    return Part(store / "parts" / key)


def parts_of(store: StoragePath) -> list[Part]:
    """Every part that has been begun."""

    def begun(path: StoragePath) -> bool:
        names = ["zarr.json"] if (path / "zarr.json").is_file() else files_in(path)
        return any(not name.startswith(".") for name in names)

    paths = sorted((path for path in store.glob("parts/*") if path.name != "zarr.json"), key=str)
    found = zip(paths, map_concurrently(store, begun, paths), strict=True)
    return [Part(path) for path, is_begun in found if is_begun]
