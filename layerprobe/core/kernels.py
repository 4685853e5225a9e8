"""Private torch operators, kept in one place.

On AMD processors torch's default matrix product runs at well under half of oneDNN's speed.
`torch.backends.mkldnn.enabled = False` selects the plain path.
"""

import platform
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from layerprobe.core.devices import CPU, free_memory


def _onednn_serves(tensor: Tensor) -> bool:
    usable = (
        tensor.device.type == "cpu"
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    if usable and tensor.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return usable and tensor.dtype == torch.float32


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


def packed_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """`x -> x @ weight.T + bias` for a fixed weight (out, in), laid out once for oneDNN."""
    weight = weight.detach().contiguous()
    if not _onednn_serves(weight):
        return partial(nn.functional.linear, weight=weight, bias=bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    return partial(_onednn_linear, weight=packed, bias=None if bias is None else bias.detach())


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
