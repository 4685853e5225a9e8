"""Finds the encoders, poolings, probes and metrics that other packages declare as entry points."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from layerprobe.core.errors import LayerprobeError, first_line

Record = TypeVar("Record")


def plugins(kind: str) -> dict[str, EntryPoint]:
    """Return the entry points of the group `layerprobe.KIND`, by lower-case name, unimported."""
    return {entry.name.lower(): entry for entry in entry_points(group=f"layerprobe.{kind}")}


def origin(entry: EntryPoint) -> str:
    """Return a plugin's package, version and object. They enter the key of all it computes."""
    return f"{entry.dist.name} {entry.dist.version} {entry.value}" if entry.dist else entry.value


def load(entry: EntryPoint) -> Any:
    """Import and return the object that an entry point names."""
    try:
        return entry.load()
    except Exception as error:  # importing runs another package's code
        raise LayerprobeError(
            f"Could not load '{entry.name}' from {origin(entry)}: {first_line(error)}. "
            "Reinstall that package, or tell its authors."
        ) from error


def load_record(entry: EntryPoint, record_type: type[Record]) -> Record:
    """Import and return the object that an entry point names, which must be a `record_type`."""
    record = load(entry)
    if not isinstance(record, record_type):
        raise LayerprobeError(
            f"'{entry.name}' from {origin(entry)} is a {type(record).__name__}, but must be a "
            f"{record_type.__module__}.{record_type.__name__}. Tell that package's authors."
        )
    return record


def origins(kind: str) -> dict[str, str]:
    """Return the `origin` of each plugin of the group `layerprobe.KIND`, by name."""
    return {name: origin(entry) for name, entry in plugins(kind).items()}
