"""Restoring the constants, such as ALiBi slopes or rotary tables, of a model with custom code.

transformers builds a model on the meta device, where tensors have no values, and then reads the
checkpoint into it. A buffer that the checkpoint does not hold is left as uninitialised memory,
unless the model's `_init_weights` fills it in, which most code outside the library does not.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.encoders.random_init import seeded

_INITIALISED = "_is_hf_initialized"  # transformers sets it on each tensor that it reads
_NOT_READ = "_layerprobe_not_read"


@contextmanager
def mark_unset_buffers() -> Iterator[None]:
    """While a model loads, fill its uninitialised buffers with a value that shows them as such."""

    def mark(module: nn.Module, name: str, buffer: Tensor | None) -> None:
        before = module._buffers.get(name)
        if buffer is None or before is None or buffer.is_meta or not before.is_meta:
            return
        if name in module._non_persistent_buffers_set:
            buffer.fill_(_mark_for(buffer))
        elif not getattr(buffer, _INITIALISED, False):
            setattr(buffer, _NOT_READ, True)
        # Otherwise `_init_weights` runs on the module, and may overwrite its trained weights.
        setattr(buffer, _INITIALISED, True)

    with register_module_buffer_registration_hook(mark):
        yield


def restore_buffers(source: str, model: Any, missing: Collection[str]) -> None:
    """Give each tensor that loading left unset the value that the model's constructor computes.

    The model must have been loaded under `mark_unset_buffers`, and `missing` names what the load
    report found lacking. A value that is random, or that depends on the weights,
    cannot be restored, and is an error.
    """
    unset = _unset_tensors(model, missing)
    if not unset:
        return

    def refusal(name: str, reason: str) -> LayerprobeError:
        return LayerprobeError(
            f"transformers leaves {name} of {source} uninitialised, and it cannot be computed "
            f"again: {reason}. Change the model's code to save it with the weights "
            "(register_buffer with persistent=True), or choose another model."
        )

    try:
        copies = [_without_weights(model, seed) for seed in (0, 1)]
    except Exception as error:  # the model's own code may raise anything
        raise refusal(next(iter(unset)), f"its constructor failed ({first_line(error)})") from error
    for name, old in unset.items():
        owner, _, attribute = name.rpartition(".")
        first, second = (getattr(copy.get_submodule(owner), attribute, None) for copy in copies)
        if first is None or second is None or first.is_meta:
            raise refusal(name, "it depends on the weights")
        if not torch.equal(first, second):
            raise refusal(name, "it is drawn at random")
        device = first.device if old.is_meta else old.device
        setattr(model.get_submodule(owner), attribute, first.to(device, old.dtype))


def _mark_for(buffer: Tensor) -> float | int:
    """Return the value that marks a buffer of this type as uninitialised."""
    if buffer.is_floating_point() or buffer.is_complex():
        return torch.nan
    return True if buffer.dtype == torch.bool else torch.iinfo(buffer.dtype).max


def _is_marked(buffer: Tensor) -> bool:
    if buffer.is_floating_point() or buffer.is_complex():
        return bool(buffer.isnan().any())
    return bool((buffer == _mark_for(buffer)).all())


def _unset_tensors(model: Any, missing: Collection[str]) -> dict[str, Tensor]:
    """Return by name the marked buffers, constants that the checkpoint lacks, and meta tensors."""
    unset = {}
    optional = model._keys_to_ignore_on_load_missing or ()
    for path, module in model.named_modules():
        prefix = f"{path}." if path else ""
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            if name in module._non_persistent_buffers_set:
                is_unset = buffer.is_meta or _is_marked(buffer)
            elif prefix + name in missing:  # others may be trained, and count as missing weights
                is_unset = not buffer.is_floating_point()
            else:
                is_optional = any(re.search(pattern, prefix + name) for pattern in optional)
                is_unset = is_optional and hasattr(buffer, _NOT_READ)
            if is_unset:
                unset[prefix + name] = buffer
        for name, value in vars(module).items():
            if isinstance(value, Tensor) and value.is_meta:
                unset[prefix + name] = value
    return unset


def _without_weights(model: Any, seed: int) -> nn.Module:
    """Build a new model of the same kind, with real buffers, whose parameters take no memory."""

    def to_meta(_: nn.Module, __: str, parameter: nn.Parameter) -> nn.Parameter:
        if parameter.is_meta:
            return parameter
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    hook: Any = to_meta  # torch uses its result, although its annotation says None
    with register_module_parameter_registration_hook(hook), seeded(seed):
        fresh: nn.Module = type(model)(deepcopy(model.config))
    return fresh
