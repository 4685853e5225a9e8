"""The device's best matrix product, as a peer for extraction."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import harness
from layerprobe.core.kernels import packed_linear


def useful_operations(lengths: list[int]) -> float:
    """BERT-base's matrix products, attention included, for real tokens only."""
    return float(sum(12 * (24 * 768**2 * length + 4 * 768 * length**2) for length in lengths))


@torch.inference_mode()
def compare(bench: harness.Bench, ours: str, operations: float, dtype: torch.dtype) -> None:
    """Time as many operations in the fastest kind of linear layer, on BERT's fastest shape."""
    rows = 65536 if bench.on_gpu else 2048
    calls: list[tuple[float, int, Callable[[], Tensor]]] = []
    for (outputs, width), packed in product([(768, 768), (3072, 768), (768, 3072)], [True, False]):
        inputs, weight = (torch.randn(n, width).to(bench.device, dtype) for n in (rows, outputs))
        linear = (
            packed_linear(weight, None) if packed else partial(functional.linear, weight=weight)
        )
        size = 2 * rows * weight.numel()
        for _ in range(8):
            start = time.perf_counter()
            linear(inputs)[0, 0].item()  # waits for a GPU
            calls.append((size / (time.perf_counter() - start), size, partial(linear, inputs)))
    peak, size, best = max(calls, key=lambda call: call[0])
    bench.time("best GEMM", lambda _: [best().shape for _ in range(round(operations / size))], None)
    bench.compare(ours, "best GEMM")
    bench.facts["GFLOP/s"] = {
        "useful": round(operations / bench.timings[ours]["seconds"] / 1e9),
        "best GEMM, sustained": round(operations / bench.timings["best GEMM"]["seconds"] / 1e9),
        "best GEMM, fastest single call": round(peak / 1e9),
    }
