"""Filling one part's missing shards, with computing, copying and writing overlapped."""

import os
from collections import deque
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.console import notice, progress
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.batching import batch_bounds, batch_limits
from layerprobe.extraction.compute import RANGES, Computed, Worker
from layerprobe.extraction.corpus import Plan
from layerprobe.store.layout import Layout
from layerprobe.store.part import ArrayName, Part
from layerprobe.store.writer import ShardWriter

_ROUNDS_TO_INFINITY = 65520  # in float16
_MAX_WRITERS = 8


class _Overflow(Exception):
    def __init__(self, names: list[ArrayName]) -> None:
        self.names = names


def fill_part(
    part: Part, plan: Plan, encoder: Encoder, names: Collection[ArrayName], dtype: str, title: str
) -> None:
    """Make the arrays `names` whole, computing only the batches that their missing shards need."""

    def declare(name: ArrayName, token_dtype: str) -> None:
        axis, rows = ("sentence", len(plan.text)) if name.pooling else ("tokens", plan.offsets[-1])
        part.create_array(
            name, Layout.plan(axis, int(rows), encoder.widths[name.layer], token_dtype)
        )

    for name in names:
        if part.array(name) is None:
            declare(name, dtype)
    while True:
        with ExitStack() as stack:
            writers = {}
            for name in names:
                array = part.array(name)
                assert array is not None
                if missing := array.damage(deep=True):
                    writers[name] = stack.enter_context(closing(ShardWriter(array, missing)))
            try:
                if writers:
                    _run(plan, encoder, writers, title)
                return
            except _Overflow as overflow:
                too_large = overflow.names
        layers = ", ".join(dict.fromkeys(name.layer for name in too_large))
        notice(f"{title}: layer {layers} overflows float16; writing it again as float32.")
        for name in too_large:
            declare(name, "float32")


def _batches_for(writer: ShardWriter, edges: Ints) -> NDArray[np.bool_]:
    """Which batches hold rows of the writer's shards; batch i has rows edges[i] to edges[i + 1]."""
    needed = np.zeros(len(edges) - 1, bool)
    for shard in writer.shards:
        first, last = writer.array.layout.span(shard)
        needed |= (edges[:-1] < last) & (edges[1:] > first)
    return needed


@torch.inference_mode()
def _run(
    plan: Plan, encoder: Encoder, writers: Mapping[ArrayName, ShardWriter], title: str
) -> None:
    networks = encoder.networks
    limits = batch_limits(networks, encoder.widths, all(name.pooling for name in writers))
    bounds = batch_bounds(plan.tokenized.tokens.lengths, *limits)
    needs = {
        name: _batches_for(writer, bounds if name.pooling else plan.offsets[bounds])
        for name, writer in writers.items()
    }
    batches = np.flatnonzero(np.any(list(needs.values()), axis=0))
    if encoder.stateful:  # the only way to a state is through all the text before it
        batches = np.arange(batches[-1] + 1)
    tokens = np.diff(plan.offsets[bounds])
    # On the CPU, more writers would only take cores from the model.
    threads = 1 if networks[0].device.type == "cpu" else min(_MAX_WRITERS, os.cpu_count() or 1)
    with (
        progress(f"Extracting {title}", int(tokens[batches].sum()), "tokens") as advance,
        ThreadPoolExecutor(threads) as files,
        ThreadPoolExecutor(1) as in_order,
    ):
        failed = False

        def save(batch: Computed) -> None:
            nonlocal failed
            if not failed:  # later batches would leave a gap in their shards
                failed = True
                _save(batch, plan, writers, files)
                advance(int(plan.offsets[batch.stop] - plan.offsets[batch.start]))
                failed = False

        workers = [Worker(network, plan, encoder.widths, encoder.stateful) for network in networks]
        saving: deque[Future[None]] = deque()
        for turn, batch in enumerate(batches):
            wanted = {
                name: writer.array.layout.token_dtype
                for name, writer in writers.items()
                if needs[name][batch] or encoder.stateful
            }
            worker = workers[turn % len(workers)]
            for computed in worker.run(int(bounds[batch]), int(bounds[batch + 1]), wanted):
                saving.append(in_order.submit(save, computed))
                while saving and (len(saving) > 2 * len(workers) or saving[0].done()):
                    saving.popleft().result()
        for future in saving:
            future.result()


def _save(
    batch: Computed, plan: Plan, writers: Mapping[ArrayName, ShardWriter], files: ThreadPoolExecutor
) -> None:
    outputs = {name: values.numpy() for name, values in batch.outputs.wait().items()}
    ranges = outputs.pop(RANGES, np.empty(0)).reshape(-1, 2)
    peaks = dict(zip(batch.layers, np.abs(ranges).max(1), strict=True))
    for layer, peak in peaks.items():
        if not np.isfinite(peak):
            raise LayerprobeError(
                f"Layer {layer} gave NaN or infinite values in the batch that begins with "
                f"{plan.text[batch.start]!r:.80}; they were not stored. With --precision fp16, use "
                "bf16 or fp32 instead. Otherwise the weights are damaged: get them again."
            )
    too_large = [
        name
        for name, writer in writers.items()
        if peaks.get(name.layer, 0) >= _ROUNDS_TO_INFINITY
        and writer.array.layout.token_dtype == "float16"
    ]
    if too_large:
        raise _Overflow(too_large)

    def write(name: ArrayName) -> None:
        start = batch.start if name.pooling else int(plan.offsets[batch.start])
        writers[name].write(start, outputs[name])

    list(files.map(write, outputs))
