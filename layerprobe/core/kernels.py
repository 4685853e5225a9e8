"""Private torch operators, kept in one place.

On AMD processors torch's default matrix product runs at well under half of oneDNN's speed; on
others the two may be level. `torch.backends.mkldnn.enabled = False` selects the plain path.
"""

import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

import torch
from torch import Tensor, nn

from layerprobe.core.devices import CPU, free_memory
from layerprobe.core.downloads import download_folder
from layerprobe.core.files import read_json, write_json
from layerprobe.core.hashing import digest

Linear = Callable[[Tensor], Tensor]


def _onednn_serves(tensor: Tensor) -> bool:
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
    """Measured once for each machine and remembered, so that all its runs round alike."""
    machine = [platform.node(), torch.backends.cpu.get_cpu_capability(), torch.__version__]
    record = download_folder() / "kernels" / f"{digest([*machine, str(dtype)])}.json"
    seconds = read_json(record) or {}
    if set(seconds) != {"onednn", "plain"}:
        inputs, weight = (torch.full((rows, 768), 0.1, dtype=dtype) for rows in (512, 1536))
        linears = {"onednn": _onednn(weight, None), "plain": _plain(weight, None)}
        rounds = [{name: _time(each, inputs) for name, each in linears.items()} for _ in range(12)]
        seconds = {name: min(each[name] for each in rounds) for name in linears}
        with suppress(OSError):
            write_json(record, seconds)
    return bool(seconds["onednn"] < seconds["plain"])


def _time(linear: Linear, inputs: Tensor) -> float:
    start = time.perf_counter()
    linear(inputs)
    return time.perf_counter() - start


def _plain(weight: Tensor, bias: Tensor | None) -> Linear:
    return partial(nn.functional.linear, weight=weight, bias=bias)


def _onednn(weight: Tensor, bias: Tensor | None) -> Linear:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    return partial(_onednn_linear, weight=packed, bias=None if bias is None else bias.detach())


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


def packed_linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """`x -> x @ weight.T + bias` for a fixed weight (out, in), laid out once for oneDNN."""
    weight = weight.detach().contiguous()
    return (_onednn if _onednn_serves(weight) else _plain)(weight, bias)


def pack_linears(model: nn.Module, transposed: type[nn.Module]) -> None:
    """Route a frozen model's linear layers through `packed_linear`, if memory allows a copy.

    `transposed` is a class of linear layer that keeps its weight as (in, out). The modules and
    their weights stay in place, because some models read a layer's `weight.dtype`.
    """
    linears = [module for module in model.modules() if type(module) in (nn.Linear, transposed)]
    weights = [module.get_parameter("weight") for module in linears]
    if sum(weight.nbytes for weight in weights) > free_memory(CPU) // 3:
        return
    for module, weight in zip(linears, weights, strict=True):
        if _onednn_serves(weight):
            bias = None if module.bias is None else module.get_parameter("bias")
            module.forward = packed_linear(weight.T if type(module) is transposed else weight, bias)


def adam_step(
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    step: Tensor,
) -> None:
    """One update of torch's Adam at its default settings, in a single pass over memory.

    `step` is a float32 scalar on the parameters' device: the number of this update, from 1.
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
