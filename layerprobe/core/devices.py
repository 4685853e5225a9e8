"""Choosing the device to compute on, querying it, and keeping its arithmetic in full precision."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from layerprobe.core import cuda
from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.core.lazy import is_torch_imported, torch
from layerprobe.core.memory import free_host_memory

PRECISIONS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
"""The name in torch of each value of `--precision`."""
_DEVICE_NAME = re.compile(r"cpu|mps|cuda(:[0-9]+)?")


@dataclass(frozen=True)
class Hardware:
    """Where an encoder computes, and in what precision: the values of those two options.

    Reading `devices` or `dtype` imports torch, so an encoder reads them only to load its weights.
    """

    device_names: str = "auto"
    precision: str = "fp32"

    def __post_init__(self) -> None:
        if self.device_names.strip().lower() != "auto":
            _device_names(self.device_names)

    @cached_property
    def devices(self) -> tuple[torch.device, ...]:
        """The devices, each of which gets a copy of the weights."""
        return choose_devices(self.device_names)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights and of the arithmetic."""
        dtype: torch.dtype = getattr(torch, PRECISIONS[self.precision])
        return dtype


def cpu() -> torch.device:
    """Return the CPU as a device."""
    return torch.device("cpu")


def choose_devices(names: str) -> tuple[torch.device, ...]:
    """Resolve `--device`: 'auto' (CUDA, else MPS, else the CPU) or a comma list."""
    if names.strip().lower() == "auto":
        if cuda.gpu_count():
            names = "cuda"
        elif torch.mps.is_available():
            names = "mps"
        else:
            names = "cpu"
    devices = tuple(_available_device(name) for name in _device_names(names))
    if len({device.type for device in devices}) > 1:
        raise LayerprobeError(f"--device {names} mixes kinds of device. List one kind only.")
    return devices


def probe_device(names: str) -> torch.device:
    """Return the device on which probes train: the first CUDA GPU, or else the CPU.

    Their steps are too small to gain from MPS.
    """
    device = choose_devices(names)[0]
    return device if device.type == "cuda" else cpu()


def _device_names(names: str) -> list[str]:
    """Split a comma list of devices, or raise if one of them is no device's name."""
    found = [name.strip().lower() for name in names.split(",")]
    for name in found:
        if not _DEVICE_NAME.fullmatch(name):
            raise unknown_choice("device", name, ["auto", "cpu", "cuda", "cuda:0", "mps"])
    return found


def _available_device(name: str) -> torch.device:
    """Return the device with this name, or raise if this machine lacks it."""
    kind, _, number = name.partition(":")
    if kind == "cpu" or (kind == "mps" and torch.mps.is_available()):
        return torch.device(kind)
    if kind == "cuda" and int(number or 0) < cuda.gpu_count():
        return torch.device("cuda", int(number or 0))
    raise LayerprobeError(
        f"Device '{name}' is not available: torch {torch.__version__} sees "
        f"{cuda.gpu_count()} CUDA GPU(s) here. Use --device auto or --device cpu."
    )


def free_memory(device: torch.device) -> int:
    """Return the bytes that new tensors on `device` can take.

    On the host, `--memory` and cgroup limits count.
    """
    if device.type == "cuda":
        return cuda.free_gpu_memory(device)
    return free_host_memory()


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Suspend a caller's TF32 or autocast, which would put other values under an fp32 key."""
    if not (is_torch_imported() or "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" in os.environ):
        yield  # torch has its defaults, which are exact
        return
    uses_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    with ExitStack() as stack:
        if uses_tf32:
            torch.set_float32_matmul_precision("highest")
            stack.callback(torch.set_float32_matmul_precision, "high")
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def describe_device(device: torch.device) -> str:
    """Return the hardware's name, as recorded in stores and runs."""
    if device.type == "cuda":
        return cuda.gpu_name(device)
    if device.type == "mps":
        return "Apple MPS"
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({capability}), {torch.get_num_threads()} threads"


def device_for(names: str, slot: int, gpus: int) -> str:
    """Return the device of a machine's worker number `slot`. Workers take the GPUs in turn."""
    choices = [name.strip().lower() for name in names.split(",")]
    if gpus and choices in (["auto"], ["cuda"]):
        choices = [f"cuda:{gpu}" for gpu in range(gpus)]
    return choices[slot % len(choices)]
