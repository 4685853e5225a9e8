"""Copying, re-initialising and hashing a user's module, which is itself never changed."""

import hashlib
import inspect
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from typing import Any

import torch
from torch import Tensor, nn

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.messages import logger


def weights_digest(module: nn.Module) -> str:
    """Return a hash of every parameter and buffer, with its name, type and shape."""
    digest = hashlib.sha256()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def structure(module: nn.Module) -> list[str]:
    """Return a line for each submodule with its code and settings, as far as Python can tell."""
    lines, ignored = [], vars(nn.Module())
    sources = {kind: _source(kind) for kind in set(map(type, module.modules()))}
    for name, submodule in module.named_modules():
        settings = {
            key: _setting(value) for key, value in vars(submodule).items() if key not in ignored
        }
        lines.append(f"{name} {sources[type(submodule)]} {sorted(settings.items())}")
    return lines


def _source(code: Any) -> str:
    """Return a hash of a class's or function's source, or its name if it has no source."""
    with suppress(OSError, TypeError):
        return hashlib.sha256(inspect.getsource(code).encode()).hexdigest()
    return str(getattr(code, "__qualname__", ""))


def _setting(value: Any, depth: int = 4) -> str:
    """Describe an attribute's value, never by its address in memory, which differs in each run."""
    if value is None or isinstance(value, str | int | float | Enum | torch.dtype):
        return repr(value)
    if inspect.isroutine(value) or inspect.isclass(value):
        return _source(getattr(value, "__func__", value))
    if not depth or isinstance(value, Tensor | nn.Module):
        return ""
    if isinstance(value, list | tuple):
        return repr([_setting(item, depth - 1) for item in value])
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return repr(sorted((str(key), _setting(item, depth - 1)) for key, item in fields.items()))


def frozen_copy(module: nn.Module) -> nn.Module:
    """Return a copy of `module` in eval mode, without gradients.

    It shares the weights' memory until it moves to another device or type.
    """
    shared: dict[int, Any] = {
        id(value): value.detach()  # what a forward pass left behind cannot be copied
        for submodule in module.modules()
        for value in vars(submodule).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    shared |= {id(weight): nn.Parameter(weight.detach(), False) for weight in module.parameters()}
    try:
        if any(isinstance(submodule, torch.jit.ScriptModule) for submodule in module.modules()):
            raise TypeError("TorchScript takes no hooks")
        return deepcopy(module, shared).eval()
    except (RuntimeError, TypeError) as error:
        raise LayerprobeError(
            f"Cannot work on a copy of {type(module).__name__}: {first_line(error)}. Pass a plain, "
            "freshly loaded module."
        ) from error


def untrained_copy(module: nn.Module, seed: int) -> nn.Module:
    """Return a copy of `module` with random weights, drawn from `seed`.

    Each submodule initialises itself again. Weights that none of them resets get the usual
    defaults.
    """
    copy = frozen_copy(module).cpu()
    weights = {
        name: tensor for name, tensor in copy.named_parameters() if tensor.is_floating_point()
    }
    for parameter in weights.values():
        parameter.data = torch.full_like(parameter, torch.nan)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        for submodule in reversed(list(copy.modules())):  # a parent may overrule its children
            for method in ("reset_parameters", "_reset_parameters"):
                if hasattr(submodule, method):
                    getattr(submodule, method)()
        for name, parameter in weights.items():
            if parameter.isnan().any():
                if parameter.ndim > 1:
                    parameter.normal_(0, 0.02)
                elif name.endswith(("weight", "gamma", "scale")):  # a norm's gain
                    parameter.fill_(1)
                else:
                    parameter.zero_()
    tables = [
        name
        for name, tensor in copy.named_buffers()
        if tensor.is_floating_point() and tensor.ndim > 1
    ]
    if weights_digest(copy) == weights_digest(module):
        raise LayerprobeError(
            f"random_init leaves {type(module).__name__} as it is. Keep its trained values in "
            "parameters, not buffers; or if it is untrained already, use another init_seed."
        )
    if tables:
        logger.warning(f"The untrained copy keeps the buffers {', '.join(tables)}.")
    return copy
