"""Identifies a user's estimator, so that a cell is reused only if the same one scored it."""

import hashlib
import io
import pickle
import secrets
import site
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from layerprobe.core.hashing import digest
from layerprobe.core.messages import logger
from layerprobe.probes.estimator import unfitted_copy


@dataclass(frozen=True)
class UserEstimator:
    """An unfitted scikit-learn estimator, with what stands for it in keys and reports."""

    description: str
    fingerprint: str
    """Covers its parameters, and the versions of the packages that its code comes from."""
    model: Any = field(compare=False)

    @classmethod
    def of(cls, estimator: Any) -> "UserEstimator":
        """Check and copy the value of `probe=`."""
        model = unfitted_copy(estimator)
        fingerprint = _fingerprint(model)
        if fingerprint is None:
            logger.warning(
                "The probe holds code of your own, whose changes cannot be detected, so its cells "
                "are scored again at every call."
            )
        return cls(" ".join(repr(model).split()), fingerprint or secrets.token_hex(10), model)


class _PackageFinder(pickle.Pickler):
    """A pickler that notes the packages of the classes and functions that it meets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # or the bytes would depend on which equal strings are one object
        self.packages: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType):
            self.packages.add(value.__module__.partition(".")[0])
        return NotImplemented


def _fingerprint(model: Any) -> str | None:
    """Return a digest of an estimator, or None unless all its code is from installed packages."""
    pickled = io.BytesIO()
    finder = _PackageFinder(pickled)
    try:
        finder.dump(model)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):  # as for a lambda
        return None
    versions = {name: _version(name) for name in finder.packages - sys.stdlib_module_names}
    if None in versions.values():
        return None
    return digest([hashlib.sha256(pickled.getvalue()).hexdigest(), versions])


def _version(package: str) -> str | None:
    """Return a package's version, or None if it has none or is not in a site-packages folder."""
    module = sys.modules[package]
    path = Path(getattr(module, "__file__", None) or "")
    if not any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()])):
        return None
    return getattr(module, "__version__", None)
