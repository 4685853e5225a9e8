"""Encoders and poolings that other packages declare as entry points."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from layerprobe.core.errors import LayerprobeError, first_line


def plugins(kind: str) -> dict[str, EntryPoint]:
    """The group `layerprobe.KIND`, by lower-case name. Nothing is imported yet."""
    return {entry.name.lower(): entry for entry in entry_points(group=f"layerprobe.{kind}")}


def origin(entry: EntryPoint) -> str:
    """Its package, version and object. What it computed is kept under these."""
    return f"{entry.dist.name} {entry.dist.version} {entry.value}" if entry.dist else entry.value


def load(entry: EntryPoint) -> Any:
    """The object itself."""
    try:
        return entry.load()
    except Exception as error:  # importing runs another package's code
        raise LayerprobeError(
            f"Could not load '{entry.name}' from {origin(entry)}: {first_line(error)}. "
            "Reinstall that package, or tell its authors."
        ) from error
