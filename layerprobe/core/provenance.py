"""What produced a store or a run."""

import platform
from datetime import UTC, datetime
from importlib import metadata

from layerprobe.core.version import __version__


def versions() -> dict[str, str]:
    """Versions of everything that takes part in the numbers."""
    libraries = ("torch", "transformers", "tokenizers", "numpy", "zarr")
    return {
        "layerprobe": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in libraries},
    }


def now() -> str:
    """The time in ISO 8601, UTC."""
    return datetime.now(UTC).isoformat(timespec="seconds")
