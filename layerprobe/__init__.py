"""See what each layer of a text encoder knows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from layerprobe.core.errors import LayerprobeError, LayerprobeWarning
from layerprobe.core.version import __version__

if TYPE_CHECKING:
    from layerprobe.api import (
        Results,
        Store,
        TrainedProbe,
        dry_run,
        extract,
        from_arrays,
        load_probe,
        load_results,
        open_store,
        read_study,
        sweep,
    )
    from layerprobe.exporter.public import export

__all__ = [
    "LayerprobeError",
    "LayerprobeWarning",
    "Results",
    "Store",
    "TrainedProbe",
    "__version__",
    "dry_run",
    "export",
    "extract",
    "from_arrays",
    "load_probe",
    "load_results",
    "open_store",
    "read_study",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Import torch and the rest on first use, so that `layerprobe --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'layerprobe' has no attribute '{name}'")
    module = "layerprobe.exporter.public" if name == "export" else "layerprobe.api"
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return __all__
