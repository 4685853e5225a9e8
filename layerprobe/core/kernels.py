"""Fast linear layers (oneDNN) and a fused Adam step: every use of a private torch operator.

On AMD processors torch's default matrix product runs at well under half of oneDNN's speed; on
others the two may be level. `torch.backends.mkldnn.enabled = False` selects the plain path.
"""

from __future__ import annotations

import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from layerprobe.core.devices import cpu, free_memory
from layerprobe.core.downloads import download_folder
from layerprobe.core.files import read_json, write_json
from layerprobe.core.hashing import digest
from layerprobe.core.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor

LinearMap = Callable[["Tensor"], "Tensor"]
"""A function from (..., in) to (..., out), with its weights fixed."""


def _should_use_onednn(tensor: Tensor) -> bool:
    """Return whether oneDNN supports this tensor's device and dtype, and is the faster path."""
    usable = (
        tensor.device.type == "cpu"
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    if tensor.dtype == torch.bfloat16:
        usable = usable and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return (
        usable
        and tensor.dtype in (torch.float32, torch.bfloat16)
        and _onednn_is_faster(tensor.dtype)
    )


@cache
def _onednn_is_faster(dtype: torch.dtype) -> bool:
    """Return whether oneDNN's matrix product is faster than torch's default here.

    It is measured once for each machine and saved, so that all runs on it round alike.
    """
    machine = [platform.node(), torch.backends.cpu.get_cpu_capability(), torch.__version__]
    record = download_folder() / "kernels" / f"{digest([*machine, str(dtype)])}.json"
    seconds = read_json(record) or {}
    if set(seconds) != {"onednn", "plain"}:
        inputs, weight = (torch.full((rows, 768), 0.1, dtype=dtype) for rows in (512, 1536))
        linears = {"onednn": _onednn(weight, None), "plain": _plain(weight, None)}
        rounds = [
            {name: _seconds_to_run(linear, inputs) for name, linear in linears.items()}
            for _ in range(12)
        ]
        seconds = {name: min(timings[name] for timings in rounds) for name in linears}
        with suppress(OSError):
            write_json(record, seconds)
    return bool(seconds["onednn"] < seconds["plain"])


def _seconds_to_run(linear: LinearMap, inputs: Tensor) -> float:
    start = time.perf_counter()
    linear(inputs)
    return time.perf_counter() - start


def _plain(weight: Tensor, bias: Tensor | None) -> LinearMap:
    """Return torch's default linear function with these weights."""
    return partial(torch.nn.functional.linear, weight=weight, bias=bias)


def _onednn(weight: Tensor, bias: Tensor | None) -> LinearMap:
    """Return oneDNN's linear function, with the weight copied into its layout."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    return partial(_onednn_linear, weight=packed, bias=None if bias is None else bias.detach())


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


def packed_linear(weight: Tensor, bias: Tensor | None) -> LinearMap:
    """Return the function `x -> x @ weight.T + bias`, from (..., in) to (..., out).

    `weight` is (out, in) and `bias` is (out,). Where oneDNN is faster, the weight is copied once
    into its layout.
    """
    weight = weight.detach().contiguous()
    if _should_use_onednn(weight):
        return _onednn(weight, bias)
    return _plain(weight, bias)


def packed_bytes(size: int, dtype: torch.dtype, free: int) -> int:
    """Return the bytes that `pack_linears` adds to `size` bytes of weights, with `free` left."""
    is_packed = size <= free // 3 and _should_use_onednn(torch.empty(0, dtype=dtype, device="cpu"))
    return size if is_packed else 0


def pack_linears(model: torch.nn.Module, transposed: type[torch.nn.Module]) -> None:
    """Route a frozen model's linear layers through `packed_linear`, if memory allows a copy.

    `transposed` is a class of linear layer that keeps its weight as (in, out). The modules and
    their weights stay in place, because some models read a layer's `weight.dtype`.
    """
    linears = [
        module for module in model.modules() if type(module) in (torch.nn.Linear, transposed)
    ]
    weights = [module.get_parameter("weight") for module in linears]
    if sum(weight.nbytes for weight in weights) > free_memory(cpu()) // 3:
        return
    for module, weight in zip(linears, weights, strict=True):
        if _should_use_onednn(weight):
            bias = None if module.bias is None else module.get_parameter("bias")
            module.forward = packed_linear(weight.T if type(module) is transposed else weight, bias)


def adam_step(
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    step: Tensor,
) -> None:
    """Apply one update of torch's Adam at its default settings, in a single pass over memory.

    Args:
        parameters: The tensors to update in place, of any shapes.
        gradients: One for each parameter, of its shape.
        means: The running means of the gradients, likewise. They are updated in place.
        squares: The running means of the squared gradients, likewise.
        step: A float32 scalar on the parameters' device: the number of this update, from 1.
    """
    torch._fused_adam_(
        list(parameters),
        list(gradients),
        list(means),
        list(squares),
        [],
        [step] * len(parameters),
        lr=1e-3,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
