"""Creates a store's top-level folder, reads its header (key, encoder), and lists its parts."""

from dataclasses import asdict, dataclass
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_format_version
from layerprobe.core.files import StoragePath, create_json, files_in, write_json
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.urls import map_concurrently
from layerprobe.store.managed_files import FOLDERS
from layerprobe.store.part import Part
from layerprobe.store.zarr_groups import group_attributes, group_metadata

FORMAT = "layerprobe"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Header:
    """What made a store's values, and when and where.

    It is saved as the root group's attributes.
    """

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

    @property
    def is_incomplete(self) -> bool:
        """Whether it lacks the warnings or the attention heads, as an earlier release's does."""
        return self.warnings is None or self.anatomy.head_counts is None


def find_header(path: StoragePath, key: str | None = None) -> Header | None:
    """Return the header of the store at `path`, or None if a new store can be created there.

    Raises if `path` holds anything else. A cached store has its key in its folder's name, so if
    `key` matches that, a lost header gives None and can be written again.
    """
    attributes = group_attributes(path)
    if attributes is None and (path.name.endswith(f"-{key}.zarr") or _is_empty(path)):
        return None
    attributes = attributes or group_attributes(path) or {}  # another run may just have made it
    if attributes.get("format") != FORMAT:
        raise LayerprobeError(
            f"{path} is not a layerprobe store, or its zarr.json is damaged. "
            "Name a store, or a new folder to extract into."
        )
    check_format_version(path, attributes.get("format_version"), FORMAT_VERSION)
    return Header(**{**attributes, "anatomy": LayerSpec(**attributes["anatomy"])})


def _is_empty(path: StoragePath) -> bool:
    """Return whether nothing is at `path`, or only an empty folder.

    Hidden files do not count, nor a store's emptied folders, which some servers go on listing.
    """
    visible = (entry for entry in path.glob("*") if not entry.name.startswith("."))
    return not path.is_file() and not any(
        entry.name not in FOLDERS or entry.is_file() or files_in(entry) for entry in visible
    )


def read_header(path: StoragePath) -> Header:
    """Return the header of the store at `path`, or raise if there is none."""
    header = find_header(path)
    if header is None:
        raise LayerprobeError(f"There is no store at {path}. `layerprobe extract` makes one.")
    return header


def create_store(path: StoragePath, header: Header) -> None:
    """Write a store's header unless another run has, and raise if that one has another key."""
    for write in (create_json, write_json):  # the first leaves a damaged file alone
        if find_header(path, header.key) is None:
            write(path / "zarr.json", group_metadata(asdict(header)))
    if (found := read_header(path)).key != header.key:
        raise LayerprobeError(
            f"Another run has just made {path} a store of {found.encoder}, with other weights or "
            "options. Give each its own --out."
        )


def rewrite_header(path: StoragePath, header: Header) -> None:
    """Replace the header of an existing store, which must have the same key as `header`."""
    write_json(path / "zarr.json", group_metadata(asdict(header)))


def part_at(store: StoragePath, key: str) -> Part:
    """Return the store's part with this key, whether or not it has been written."""
    return Part(store / "parts" / key)


def parts_of(store: StoragePath) -> list[Part]:
    """Return every part of a store that has been started, complete or not."""

    def has_files(path: StoragePath) -> bool:
        names = ["zarr.json"] if (path / "zarr.json").is_file() else files_in(path)
        return any(not name.startswith(".") for name in names)

    paths = sorted((path for path in store.glob("parts/*") if path.name != "zarr.json"), key=str)
    found = zip(paths, map_concurrently(store, has_files, paths), strict=True)
    return [Part(path) for path, started in found if started]
