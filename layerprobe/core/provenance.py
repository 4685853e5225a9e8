"""The library versions and the time that are recorded in each store and run."""

import platform
from datetime import UTC, datetime
from importlib import metadata

from layerprobe.core.version import __version__


def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that affect the numbers, by name."""
    libraries = ("torch", "transformers", "tokenizers", "numpy", "zarr")
    return {
        "layerprobe": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in libraries},
    }


def now() -> str:
    """Return the current time in ISO 8601, UTC."""
    return datetime.now(UTC).isoformat(timespec="seconds")
