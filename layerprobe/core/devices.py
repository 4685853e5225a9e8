"""Choosing the device to compute on, querying it, and keeping its arithmetic in full precision."""

import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from layerprobe.core import cuda
from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.core.memory import free_host_memory

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CPU = torch.device("cpu")


def choose_devices(names: str) -> tuple[torch.device, ...]:
    """Resolve `--device`: 'auto' (CUDA, else MPS, else the CPU) or a comma list."""
    if names.strip().lower() == "auto":
        if cuda.gpu_count():
            names = "cuda"
        elif torch.mps.is_available():
            names = "mps"
        else:
            names = "cpu"
    devices = tuple(_parse_device(name.strip().lower()) for name in names.split(","))
    if len({device.type for device in devices}) > 1:
        raise LayerprobeError(f"--device {names} mixes kinds of device. List one kind only.")
    return devices


def probe_device(names: str) -> torch.device:
    """Return the device on which probes train: the first CUDA GPU, or else the CPU.

    Their steps are too small to gain from MPS.
    """
    device = choose_devices(names)[0]
    return device if device.type == "cuda" else CPU


def _parse_device(name: str) -> torch.device:
    """Return the device with this name, or raise if it is unknown or unavailable."""
    if name == "cpu" or (name == "mps" and torch.mps.is_available()):
        return torch.device(name)
    gpu = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if gpu and int(gpu[1] or 0) < cuda.gpu_count():
        return torch.device("cuda", int(gpu[1] or 0))
    if gpu or name == "mps":
        raise LayerprobeError(
            f"Device '{name}' is not available: torch {torch.__version__} sees "
            f"{cuda.gpu_count()} CUDA GPU(s) here. Use --device auto or --device cpu."
        )
    raise unknown_choice("device", name, ["auto", "cpu", "cuda", "cuda:0", "mps"])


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
