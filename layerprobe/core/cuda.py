"""Every line that only CUDA can run. Each helper that takes a tensor also serves other devices."""

import gc
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

Key = TypeVar("Key", bound=Hashable)


def gpu_count() -> int:
    """The number of usable CUDA GPUs."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_name(device: torch.device) -> str:
    """The GPU's model."""
    return torch.cuda.get_device_name(device)


def free_memory(device: torch.device) -> int:
    """Free bytes on a GPU, counting what torch has reserved but does not use."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def use_gpu(device: torch.device) -> None:
    """Make `device` this thread's GPU, so that the process claims no memory on any other."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def release_memory() -> None:
    """Hand the memory of dropped models back, so that other processes can have it."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@cache
def _side_stream(device: torch.device) -> "torch.cuda.Stream":
    return torch.cuda.Stream(device)


@contextmanager
def exact_cudnn() -> Iterator[None]:
    """By default, cuDNN's convolutions and RNNs round float32 to TF32."""
    backend: Any = torch.backends.cudnn
    before = backend.conv.fp32_precision, backend.rnn.fp32_precision
    backend.conv.fp32_precision = backend.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        backend.conv.fp32_precision, backend.rnn.fp32_precision = before


def to_device(array: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Send a small host array to `device` without waiting for the work queued there."""
    tensor = torch.as_tensor(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class HostCopy(Generic[Key]):
    """Tensors on their way to the host, in pinned buffers on a stream of their own."""

    def __init__(self, tensors: Mapping[Key, Tensor], device: torch.device) -> None:
        self._done: torch.cuda.Event | None = None
        if device.type != "cuda":
            self._host = {key: tensor.cpu() for key, tensor in tensors.items()}
            return
        stream = _side_stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        self._host = {}
        with torch.cuda.stream(stream):
            for key, tensor in tensors.items():
                pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
                self._host[key] = pinned.copy_(tensor, non_blocking=True)
                tensor.record_stream(stream)  # or the next batch could reuse it mid-copy
        self._done = torch.cuda.Event(blocking=True)
        self._done.record(stream)

    def wait(self) -> dict[Key, Tensor]:
        """The host copies. Only the calling thread waits; the GPU keeps computing."""
        if self._done is not None:
            self._done.synchronize()
        return self._host


def graphed(step: Callable[[Tensor], None], device: torch.device) -> Callable[[Tensor], None]:
    """Replay `step` as a CUDA graph, one for each shape of its argument.

    `step` must update its state in place and never read a value back to the host. Its first call
    with a shape runs eagerly, which doubles as the warm-up that capturing needs.
    """
    if device.type != "cuda":
        return step
    seen: set[torch.Size] = set()
    graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(argument: Tensor) -> None:
        if argument.shape not in seen:
            seen.add(argument.shape)
            step(argument)
            return
        if argument.shape not in graphs:
            graph, static = torch.cuda.CUDAGraph(), argument.clone()
            # torch.cuda.graph() would also synchronise and empty the allocator's cache each time.
            with torch.cuda.stream(_side_stream(device)):
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    step(static)
                finally:
                    graph.capture_end()
            graphs[argument.shape] = graph, static
        graph, static = graphs[argument.shape]
        static.copy_(argument)
        graph.replay()

    return run
