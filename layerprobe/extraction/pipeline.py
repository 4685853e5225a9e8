"""Runs the batches that some shards need and writes those shards, overlapping the two."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lazy import inference_mode
from layerprobe.core.progress import progress
from layerprobe.core.ragged import Ints
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.batching import batch_bounds, batch_limits
from layerprobe.extraction.compute import NORMS, RANGES, BatchOutputs, BatchRunner, OutputSpec
from layerprobe.extraction.corpus_plan import CorpusPlan
from layerprobe.extraction.sharing import PrefixSharing
from layerprobe.pooling.dominance import first_ratio
from layerprobe.pooling.pooler import Pooler
from layerprobe.store.array import ShardedArray
from layerprobe.store.integrity import DamagedStore
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.part import ArrayName, Part
from layerprobe.store.writer import ShardWriter

_ROUNDS_TO_INFINITY = 65520  # in float16
_MAX_WRITERS = 16  # so that the 13 layers of a base-size model are written at once

OutputArrays = Mapping[ArrayName, Pooler | None]
"""Arrays to extract, each with its pooler if it has one."""
Shards = Mapping[ArrayName, Collection[int]]
"""Some shards of each array."""


class Float16Overflow(Exception):
    """The values of the arrays `names` do not fit float16."""

    def __init__(self, names: list[ArrayName]) -> None:
        super().__init__(names)
        self.names = names


def shape_of(layer_spec: LayerSpec, layer: str, pooler: Pooler | None) -> tuple[str, int]:
    """Return the axis and width of a layer's array, or of its pooled vectors."""
    width = layer_spec.widths[layer]
    return (pooler.axis, pooler.width(width)) if pooler else (layer_spec.axis(layer), width)


def layout_for(
    plan: CorpusPlan, layer_spec: LayerSpec, layer: str, pooler: Pooler | None, token_dtype: str
) -> ArrayLayout:
    """Return the layout of a new array of a layer, or of its pooled vectors."""
    axis, width = shape_of(layer_spec, layer, pooler)
    if axis == SENTENCE and not pooler:
        token_dtype = "float32"
    return ArrayLayout.plan(axis, int(plan.edges[axis][-1]), width, token_dtype)


def declared_array(part: Part, name: ArrayName) -> ShardedArray:
    """Return an array that has just been declared, or raise if it has gone."""
    array = part.array(name)
    if array is None:
        raise DamagedStore(part.path / name.path, "vanished while it was being written")
    return array


def fill_shards(
    part: Part, plan: CorpusPlan, encoder: Encoder, names: OutputArrays, shards: Shards, title: str
) -> None:
    """Write just these shards of the arrays `names`, with the values that a whole run gives.

    `title` names the text in the progress bar. Raises `Float16Overflow` if values do not fit.
    """
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(closing(ShardWriter(declared_array(part, name), numbers)))
            for name, numbers in shards.items()
            if numbers
        }
        if writers:
            _compute_and_write(part, plan, encoder, names, writers, title)


def batches_of(plan: CorpusPlan, encoder: Encoder, names: OutputArrays) -> Ints:
    """Return (batches + 1,): the first sentence of each batch, whichever shards are missing."""
    layer_spec = encoder.layer_spec
    layers = [*layer_spec.main_layers, *(name.layer for name in names)]
    widths = {layer: layer_spec.widths[layer] for layer in layers}
    pooled = all(names[name] or layer_spec.axis(name.layer) == SENTENCE for name in names)
    limits = batch_limits(encoder.networks, widths, pooled)
    sharing = None
    if len({network.tree_limits for network in encoder.networks}) == 1:  # any may get any batch
        sharing = PrefixSharing.of(plan, encoder.networks[0])
    return batch_bounds(plan.tokenized.tokens.lengths, *limits, sharing)


def _batches_for(writer: ShardWriter, edges: Ints) -> NDArray[np.bool_]:
    """Return (batches,): which hold rows of the writer's shards. Batch i begins at edges[i]."""
    needed = np.zeros(len(edges) - 1, bool)
    for shard in writer.shards:
        first, last = writer.array.layout.span(shard)
        needed |= (edges[:-1] < last) & (edges[1:] > first)
    return needed


@inference_mode()
def _compute_and_write(
    part: Part,
    plan: CorpusPlan,
    encoder: Encoder,
    names: OutputArrays,
    writers: Mapping[ArrayName, ShardWriter],
    title: str,
) -> None:
    """Compute batches in this thread, while other threads check and write the earlier ones."""
    networks, layer_spec = encoder.networks, encoder.layer_spec
    bounds = batches_of(plan, encoder, names)
    needs = {
        name: _batches_for(writer, plan.edges[writer.array.layout.axis][bounds])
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

        def save(batch: BatchOutputs) -> None:
            nonlocal failed
            if not failed:  # later batches would leave a gap in their shards
                failed = True
                _save(batch, part, plan, writers, files)
                advance(int(plan.offsets[batch.stop] - plan.offsets[batch.start]))
                failed = False

        runners = [BatchRunner(network, plan, layer_spec, encoder.stateful) for network in networks]
        saving: deque[Future[None]] = deque()
        for turn, batch in enumerate(batches):
            wanted = {
                name: OutputSpec(writer.array.layout.token_dtype, names[name])
                for name, writer in writers.items()
                if needs[name][batch] or encoder.stateful
            }
            runner = runners[turn % len(runners)]
            for computed in runner.run(int(bounds[batch]), int(bounds[batch + 1]), wanted):
                saving.append(in_order.submit(save, computed))
                while saving and (len(saving) > 2 * len(runners) or saving[0].done()):
                    saving.popleft().result()
        for future in saving:
            future.result()


def _save(
    batch: BatchOutputs,
    part: Part,
    plan: CorpusPlan,
    writers: Mapping[ArrayName, ShardWriter],
    files: ThreadPoolExecutor,
) -> None:
    """Wait for a batch to reach the host, check the range of its values, and write them."""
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
        raise Float16Overflow(too_large)

    lengths = plan.tokenized.tokens.lengths[batch.start : batch.stop]
    for name in [name for name in outputs if name.pooling == NORMS]:
        part.note_first_ratio(name.layer, first_ratio(outputs.pop(name), lengths))

    def write(name: ArrayName) -> None:
        start = plan.edges[writers[name].array.layout.axis][batch.start]
        writers[name].write(int(start), outputs[name])

    list(files.map(write, outputs))
