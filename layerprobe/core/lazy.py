"""Defines a stand-in for the `torch` module, which imports it when an attribute is first read.

Importing torch takes seconds, which a report or a finished sweep should not pay. So a module that
those need takes `torch` from here, does not use it at import time, and postpones its annotations.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeGuard

__all__ = [
    "inference_mode",
    "is_tensor",
    "is_torch_imported",
    "is_torch_module",
    "no_grad",
    "torch",
]


class _LazyTorch:
    """Imports torch when one of its attributes is asked for, and returns that."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":  # as `inspect` and `pickle` ask for
            raise AttributeError(name)
        return getattr(import_module("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _LazyTorch()


def is_torch_imported() -> bool:
    """Return whether anything has imported torch. Until then, no tensor or module can exist."""
    return "torch" in sys.modules


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    """Return whether `value` is a tensor, without importing torch."""
    return is_torch_imported() and isinstance(value, torch.Tensor)


def is_torch_module(value: object) -> TypeGuard["torch.nn.Module"]:
    """Return whether `value` is a torch module, without importing torch."""
    return is_torch_imported() and isinstance(value, torch.nn.Module)


@contextmanager
def no_grad() -> Iterator[None]:
    """Act as `torch.no_grad`, but as a decorator import nothing until the function is called."""
    with torch.no_grad():
        yield


@contextmanager
def inference_mode() -> Iterator[None]:
    """Act as `torch.inference_mode`, but as a decorator import nothing until the call."""
    with torch.inference_mode():
        yield
