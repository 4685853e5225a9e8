"""All code that only CUDA can run: GPU queries, asynchronous copies and CUDA graphs.

Each helper that takes a tensor also works on other devices.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from numpy.typing import NDArray

from layerprobe.core.lazy import is_torch_imported, torch

if TYPE_CHECKING:
    from torch import Tensor

Key = TypeVar("Key", bound=Hashable)


def gpu_count() -> int:
    """Return the number of usable CUDA GPUs."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_name(device: torch.device) -> str:
    """Return the GPU's model name."""
    return torch.cuda.get_device_name(device)


def free_gpu_memory(device: torch.device) -> int:
    """Return the free bytes on a GPU, counting what torch has reserved but does not use."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def use_gpu(device: torch.device) -> None:
    """Make `device` this thread's GPU, so that the process claims no memory on any other."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def release_memory() -> None:
    """Free the memory of models that are no longer used, so that other processes can have it."""
    gc.collect()
    if is_torch_imported() and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream that copies and graph captures use, beside the one that computes."""
    return torch.cuda.Stream(device)


@contextmanager
def exact_cudnn() -> Iterator[None]:
    """Keep cuDNN's convolutions and RNNs in float32 during the block. By default they use TF32."""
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
    """An asynchronous copy of tensors from a device to the host. Creating it starts the copy.

    On CUDA, it goes into pinned buffers on a separate stream.
    """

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
        """Return the host tensors once they have arrived. The GPU keeps computing meanwhile."""
        if self._done is not None:
            self._done.synchronize()
        return self._host


def as_cuda_graph(step: Callable[[Tensor], None], device: torch.device) -> Callable[[Tensor], None]:
    """Return a function that replays `step` as a CUDA graph, one for each shape of its argument.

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
            graph = torch.cuda.CUDAGraph()
            static = argument.clone()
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
