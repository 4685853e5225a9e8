"""Comparing a model's weights with the memory at hand, and naming the options that would fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from math import ceil, inf

import torch

from layerprobe.core import cuda
from layerprobe.core.devices import PRECISIONS, cpu, free_memory
from layerprobe.core.kernels import packed_bytes
from layerprobe.core.memory import RESERVE_BYTES, memory_cap, used_memory
from layerprobe.core.messages import logger
from layerprobe.core.units import human_bytes
from layerprobe.encoders.base import ModelTooLarge
from layerprobe.encoders.huggingface.weight_sizes import WeightSizes

_WEIGHTS_SHARE = 0.9  # of a GPU's free memory; batches need the rest
_PRECISION_NAMES = {getattr(torch, dtype): name for name, dtype in PRECISIONS.items()}

_Fits = Callable[[int, torch.dtype], bool]
"""Says whether so many blocks fit at a precision."""


@dataclass(frozen=True)
class LoadRequest:
    """How much of a model to load, and where."""

    label: str
    precision: torch.dtype
    devices: Sequence[torch.device] = (cpu(),)
    blocks: int | None = None
    """How many blocks are needed, from the first. None stands for all."""
    memory: int | None = None
    """The cap that `--memory` puts on the process, in bytes."""
    whole_because: str = ""
    """Why all blocks must be loaded, whatever `blocks` says, if they must."""


def check_host(sizes: WeightSizes, request: LoadRequest, *, drawn: bool = False) -> None:
    """Raise `ModelTooLarge` if loading would take more host memory than is free.

    Weights that are mapped from their files only get a warning, since the system can drop them
    and read them again. `drawn` says that they are all drawn in float32, and not read.
    """
    device, free = request.devices[0], _free_on_host()
    room = inf if request.memory is None else request.memory - used_memory()

    def needs(blocks: int, precision: torch.dtype) -> tuple[int, int, int]:
        """Return the bytes that are copied, those that are mapped, and those of packed copies."""
        total = 0 if device.type == "cuda" else sizes.total(blocks, precision)
        mapped = sizes.mapped(blocks, precision) if device == cpu() else 0
        copied = total - mapped
        if drawn:
            copied = sizes.whole(torch.float32) + (total if precision != torch.float32 else 0)
        if request.memory is None or device != cpu():  # packing gives way, but not to a cap
            return copied, mapped, 0
        return (
            copied,
            mapped,
            packed_bytes(sizes.linear(blocks, precision), precision, free - copied),
        )

    def fits(blocks: int, precision: torch.dtype) -> bool:
        copied, mapped, packed = needs(blocks, precision)
        return copied + mapped + RESERVE_BYTES <= free and copied + packed + RESERVE_BYTES <= room

    def size(blocks: int, precision: torch.dtype) -> int:
        copied, mapped, packed = needs(blocks, precision)
        return max(copied + mapped, copied + packed)

    blocks = _blocks(sizes, request)
    copied, mapped, packed = needs(blocks, request.precision)
    if copied + mapped <= free and copied + packed <= room:
        return
    options = _smaller_loads(sizes, request, fits, size)
    if device.type != "cuda" and cuda.gpu_count() and not drawn:
        gpu_room = _gpu_room(torch.device("cuda", 0))
        if sizes.total(blocks, request.precision) <= gpu_room:
            options.append(f"--device cuda (the GPU has room for {human_bytes(gpu_room)})")
    if copied <= free and copied + packed > room:
        assert request.memory is not None
        cap = used_memory() + copied + packed + RESERVE_BYTES
        options.append(f"--memory {ceil(cap / 1e8) / 10:g}GB")
        raise ModelTooLarge(
            f"{_needs(sizes, request, copied + packed)}, but --memory is "
            f"{human_bytes(request.memory)}, of which {human_bytes(max(room, 0))} is left. "
            f"{_advice(options, request)}"
        )
    problem = f"{_needs(sizes, request, copied + mapped)}, but {human_bytes(free)} is free"
    if copied > free:
        raise ModelTooLarge(f"{problem}. {_advice(options, request)}")
    logger.warning(
        f"{problem}, so each batch will read them from the disk again. {_advice(options, request)}"
    )


def gpu_budget(
    sizes: WeightSizes, request: LoadRequest, quantised_bytes: int | None = None
) -> dict[int | str, int] | None:
    """Return None if the weights fit each GPU, or else the `max_memory` to spread them with.

    Raises `ModelTooLarge` if they cannot be spread either. A quantised model's size does not
    follow from `sizes`, and is given as `quantised_bytes`.
    """
    rooms: dict[int | str, int] = {gpu.index: _gpu_room(gpu) for gpu in request.devices}
    room, blocks, host = min(rooms.values()), _blocks(sizes, request), _free_on_host()
    needed = quantised_bytes or sizes.total(blocks, request.precision)
    if needed <= room:
        return None
    options = []
    if quantised_bytes is None:
        options = _smaller_loads(
            sizes, request, lambda *load: sizes.total(*load) <= room, sizes.total
        )
    problem = f"{_needs(sizes, request, needed)}, but a GPU has room for {human_bytes(room)}"
    whole, all_room = quantised_bytes or sizes.whole(request.precision), sum(rooms.values()) + host
    if whole > all_room:
        problem += (
            f". Spread over the GPUs and the host it would be loaded whole, as "
            f"{human_bytes(whole)}, and they have {human_bytes(all_room)}"
        )
    elif find_spec("accelerate"):
        logger.warning(
            f"{problem}; spreading all of it with device_map. "
            + (f"One GPU would do with {'; or '.join(options)}." if options else "")
        )
        return {**rooms, "cpu": host}
    else:
        options.append("`pip install accelerate`, which spreads it over the GPUs and the host")
    if needed + RESERVE_BYTES <= host:
        options.append(f"--device cpu ({human_bytes(host)} is free)")
    raise ModelTooLarge(f"{problem}. {_advice(options, request)}")


def _free_on_host() -> int:
    with memory_cap(None):
        return free_memory(cpu())


def _gpu_room(gpu: torch.device) -> int:
    return int(_WEIGHTS_SHARE * free_memory(gpu))


def _blocks(sizes: WeightSizes, request: LoadRequest) -> int:
    """Return how many blocks the request loads."""
    if request.blocks is None or request.whole_because:
        return sizes.blocks
    return min(request.blocks, sizes.blocks)


def _smaller_loads(
    sizes: WeightSizes, request: LoadRequest, fits: _Fits, size: Callable[[int, torch.dtype], int]
) -> list[str]:
    """Return the deepest `--layers` that fits at this precision and at half, each with its size."""
    wanted, options = _blocks(sizes, request), []
    half = [torch.bfloat16] if request.precision == torch.float32 else []
    for precision in [request.precision, *half]:
        flags = [] if precision == request.precision else ["--precision bf16"]
        blocks = wanted
        if not fits(wanted, precision):
            if request.whole_because or not fits(1, precision):
                continue
            blocks = next(n for n in range(2, wanted + 1) if not fits(n, precision)) - 1
            flags.append(f"--layers 0-{blocks}")
        options.append(f"{' with '.join(flags)} ({human_bytes(size(blocks, precision))})")
    return options


def _needs(sizes: WeightSizes, request: LoadRequest, size: int) -> str:
    blocks = _blocks(sizes, request)
    which = f"{blocks} of its {sizes.blocks} blocks" if blocks < sizes.blocks else "all its blocks"
    return (
        f"{request.label} needs about {human_bytes(size)} of memory for the weights of {which} in "
        f"{_PRECISION_NAMES[request.precision]}"
    )


def _advice(options: Sequence[str], request: LoadRequest) -> str:
    advice = "Use a machine with more memory, or a smaller model."
    if options:
        advice = f"It would fit with {'; or '.join(options)}."
    if request.whole_because:
        advice += f" Fewer layers would not help, since {request.whole_because}."
    return advice
