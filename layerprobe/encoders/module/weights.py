"""Copies and digests of a module's weights. The caller's module is never changed."""

import hashlib
from copy import deepcopy

import torch
from torch import nn


def weights_digest(module: nn.Module) -> str:
    """Covers every parameter and buffer, with its name, type and shape."""
    digest = hashlib.sha256()
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def frozen_copy(module: nn.Module) -> nn.Module:
    """In eval mode. It shares the weights' memory until it moves to another device or type."""
    shared = {id(each): nn.Parameter(each.detach(), False) for each in module.parameters()}
    return deepcopy(module, shared).eval()


def untrained_copy(module: nn.Module, seed: int) -> nn.Module:
    """Each submodule initialises itself again. Weights that none claims get the usual defaults."""
    twin = frozen_copy(module).cpu()
    weights = {name: each for name, each in twin.named_parameters() if each.is_floating_point()}
    for parameter in weights.values():
        parameter.data = torch.full_like(parameter, torch.nan)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        for part in reversed(list(twin.modules())):  # a parent may overrule its children
            for method in ("reset_parameters", "_reset_parameters"):
                getattr(part, method, lambda: None)()
        for name, parameter in weights.items():
            if parameter.isnan().any():
                if parameter.ndim > 1:
                    parameter.normal_(0, 0.02)
                else:
                    parameter.fill_(name.endswith(("weight", "gamma", "scale")))
    return twin
