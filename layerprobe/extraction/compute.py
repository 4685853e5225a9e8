"""Runs one batch through a network on its device, then unpads, rounds and pools the layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerprobe.core.cuda import HostCopy, to_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, TOKENS, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.prefix_tree import PrefixTree
from layerprobe.core.ragged import Ints, gather_index, offsets_of
from layerprobe.encoders.base import Batch, Forward, Network, Tap
from layerprobe.encoders.long_texts import window_lengths
from layerprobe.extraction.batching import batch_bounds
from layerprobe.extraction.corpus_plan import CorpusPlan
from layerprobe.extraction.hooks import run_tapped
from layerprobe.extraction.sharing import PrefixSharing
from layerprobe.pooling.pooler import Pooler, TextPooler
from layerprobe.store.part import ArrayName

if TYPE_CHECKING:
    from torch import Tensor

RANGES = ArrayName("")
"""The key, among a batch's outputs, of each layer's smallest and largest value: (layers, 2)."""
NORMS = "token norms"
"""In place of a pooling, names the norms of a layer's tokens among the first batch's outputs."""

_batch_hooks: list[Callable[[Sequence[str]], object]] = []


@contextmanager
def batch_hook(hook: Callable[[Sequence[str]], object]) -> Iterator[None]:
    """Inside this block, call `hook` with the sentences of each batch that is about to be run.

    Tests use it to see what is computed.
    """
    _batch_hooks.append(hook)
    try:
        yield
    finally:
        _batch_hooks.remove(hook)


class OutputSpec(NamedTuple):
    """Says how an array's values come from its layer's: by rounding, and perhaps pooling."""

    dtype: str
    """What they are rounded to first."""
    pooler: Pooler | None = None


@dataclass(frozen=True)
class BatchOutputs:
    """The outputs for sentences `start` to `stop`, on their way to the host."""

    start: int
    stop: int
    layers: list[str]
    """The rows of `RANGES`."""
    outputs: HostCopy[ArrayName]


class BatchRunner:
    """Runs batches of one text through one network. Nothing here waits for the device."""

    def __init__(
        self, network: Network, plan: CorpusPlan, layer_spec: LayerSpec, stateful: bool
    ) -> None:
        self._network, self._plan = network, plan
        self._layer_spec, self._stateful = layer_spec, stateful
        self._forward = network.start(plan.text, plan.tokenized)
        self._pooler = cache(lambda pooler, axis: TextPooler(pooler, plan.axes[axis]))
        self._sharing = PrefixSharing.of(plan, network)
        self._tokens_that_failed: float = np.inf

    def run(
        self, start: int, stop: int, wanted: Mapping[ArrayName, OutputSpec]
    ) -> Iterator[BatchOutputs]:
        """Yield the rows of each array in `wanted` for sentences `start` to `stop`.

        They may come in several parts, in order. A batch that runs out of memory is halved, as are
        later ones of that size.
        """
        tokens = int(self._plan.offsets[stop] - self._plan.offsets[start])
        divisible = stop - start > 1 and not self._stateful
        if tokens < self._tokens_that_failed or not divisible:
            try:
                for computed in self._compute_in_parts(start, stop, wanted):
                    start = computed.stop
                    yield computed
                return
            except torch.OutOfMemoryError:
                if not divisible:
                    raise LayerprobeError(
                        f"{self._network.device} ran out of memory on {tokens} tokens. Free some, "
                        "or use --precision bf16, --set max_length=N or --device cpu."
                    ) from None
                self._tokens_that_failed = tokens
        # Outside the except block, whose traceback would keep the failed batch's tensors alive.
        middle = (start + stop) // 2
        if start < middle:
            yield from self.run(start, middle, wanted)
        yield from self.run(middle, stop, wanted)

    def _compute_in_parts(
        self, start: int, stop: int, wanted: Mapping[ArrayName, OutputSpec]
    ) -> Iterator[BatchOutputs]:
        """Yield a batch's outputs: all at once, or if it runs as a prefix tree, a few at a time.

        A tree may stand for far more tokens than fit in memory. So only the nodes' values are kept,
        and they are copied out to about as many tokens at a time.
        """
        if self._sharing is None or not self._sharing.is_tree(start, stop):
            yield self._compute(start, stop, wanted)
            return
        network, tokens = self._network, self._plan.tokenized.tokens
        offsets, lengths = self._plan.offsets[start : stop + 1], tokens.lengths[start:stop]
        ids = tokens.ids[offsets[0] : offsets[-1]]
        tree = PrefixTree.of(ids, window_lengths(lengths, network.window))
        values = self._run_tree(tree, slice(start, stop), wanted)
        token_nodes = to_device(tree.token_nodes, network.device)

        def rows_of(first: int, last: int, layer: str) -> Tensor:
            if self._layer_spec.axis(layer) == SENTENCE:
                return values[layer][first:last]
            nodes = token_nodes[offsets[first] - offsets[0] : offsets[last] - offsets[0]]
            return values[layer].index_select(0, nodes)

        size = max(len(tree.ids), network.cpu_batch_tokens)
        for first, last in pairwise(batch_bounds(lengths, size, None).tolist()):
            yield self._compute(start + first, start + last, wanted, partial(rows_of, first, last))

    def _run_tree(
        self, tree: PrefixTree, sentences: slice, wanted: Mapping[ArrayName, OutputSpec]
    ) -> dict[str, Tensor]:
        """Run a tree, and return each wanted layer as (nodes, width) or (sentences, width)."""
        network, found = self._network, dict[str, torch.Tensor]()

        def keep(layer: str, values: Tensor) -> None:
            found[layer] = values.to(network.device, copy=True).flatten(0, -2)

        taps = {name.layer: network.taps[name.layer] for name in wanted}
        one_row = Batch(tree.ids, np.array([len(tree.ids)]), sentences, taps)
        self._one_pass(one_row, taps, keep, lambda batch: network.run_tree(tree, batch.layers))
        return found

    def _compute(
        self,
        start: int,
        stop: int,
        wanted: Mapping[ArrayName, OutputSpec],
        from_tree: Callable[[str], Tensor] | None = None,
    ) -> BatchOutputs:
        """Run the sentences, unless `from_tree` gives each layer's packed values for them."""
        for hook in _batch_hooks:
            hook(self._plan.text[start:stop])
        device, text, layer_spec = self._network.device, self._plan.tokenized, self._layer_spec
        span = slice(self._plan.offsets[start], self._plan.offsets[stop])
        ids, lengths = text.tokens.ids[span], text.tokens.lengths[start:stop]
        runs = window_lengths(lengths, self._network.window)
        is_packed = from_tree is not None or self._network.padding == "packed"
        outputs: dict[ArrayName, Tensor] = {}
        ranges: dict[str, tuple[Tensor, Tensor]] = {}

        @cache
        def rows_on(axis: str) -> Tensor | None:
            """Return which of the network's rows belong to `axis`, or None if all do."""
            places = np.arange(len(ids))
            if not is_packed:
                places = np.flatnonzero(np.arange(runs.max()) < runs[:, None])
            if axis != TOKENS:
                return to_device(places[text.subsets[axis][span]], device)
            padded = not is_packed and runs.min() < runs.max()
            return to_device(places, device) if padded else None

        @cache
        def pooling(pooler: Pooler, axis: str) -> Callable[[Tensor], Tensor]:
            return self._pooler(pooler, axis).at(start, stop, device)

        def take(layer: str, values: Tensor) -> None:
            """Add to `outputs` what is wanted of a layer, whose shape is as `Tap` describes."""
            axis, rows = layer_spec.axis(layer), values.to(device).flatten(0, -2)
            if axis == SENTENCE:
                if not lengths.all():
                    rows = rows.masked_fill(to_device(lengths[:, None] == 0, device), 0)
            elif (index := rows_on(axis)) is not None:
                rows = rows.index_select(0, index)
            count = self._plan.edges[axis][stop] - self._plan.edges[axis][start]
            if rows.shape != (count, layer_spec.widths[layer]):
                raise LayerprobeError(
                    f"Layer {layer} gave values of shape {tuple(values.shape)} for {len(lengths)} "
                    f"sentence(s) of up to {lengths.max()} tokens, which is not what it gave for "
                    "the sample. Choose a layer with one vector for each token or each sentence."
                )
            if count:
                ranges[layer] = torch.aminmax(rows)
            if not start and axis == TOKENS:
                outputs[ArrayName(layer, NORMS)] = rows.norm(dim=1, dtype=torch.float32)
            specs = {name: spec for name, spec in wanted.items() if name.layer == layer}
            rounded = {
                dtype: rows.to(getattr(torch, dtype), copy=True)
                for dtype in {spec.dtype for spec in specs.values()}
            }
            for name, (dtype, pooler) in specs.items():
                outputs[name] = pooling(pooler, axis)(rounded[dtype]) if pooler else rounded[dtype]

        taps = {name.layer: self._network.taps[name.layer] for name in wanted}
        if from_tree is not None:
            for layer in taps:
                take(layer, from_tree(layer))
        elif len(ids) or self._stateful:
            batch, passes = Batch(ids, runs, slice(start, stop), taps), self._network.passes(runs)
            if len(passes) > 1:
                for layer, values in self._in_passes(batch, passes, taps).items():
                    take(layer, values)
            else:
                self._one_pass(batch, taps, take)
        else:
            for layer in taps:
                count = len(lengths) if layer_spec.axis(layer) == SENTENCE else 0
                take(layer, torch.zeros(count, layer_spec.widths[layer], device=device))
        if ranges:
            outputs[RANGES] = torch.stack([end for pair in ranges.values() for end in pair]).float()
        return BatchOutputs(start, stop, list(ranges), HostCopy(outputs, device))

    def _one_pass(
        self,
        batch: Batch,
        taps: Mapping[str, Tap],
        take: Callable[[str, Tensor], None],
        forward: Forward | None = None,
    ) -> None:
        def arranged(layer: str, values: Tensor) -> None:
            take(layer, self._network.arrange(taps[layer], values, batch.lengths))

        run_tapped(partial(forward or self._forward, batch), taps, arranged)

    def _in_passes(
        self, batch: Batch, passes: list[Ints], taps: Mapping[str, Tap]
    ) -> dict[str, Tensor]:
        """Run each group of rows apart, and join each layer's values in the shape of one pass."""
        device, lengths = self._network.device, batch.lengths
        starts, joined = offsets_of(lengths), dict[str, torch.Tensor]()

        def keep(rows: Ints, tokens: Ints, layer: str, values: Tensor) -> None:
            values, places = values.to(device), rows
            if self._layer_spec.axis(layer) == SENTENCE:
                shape = [len(lengths)]
            elif self._network.padding == "packed":
                shape, places, values = [len(batch.ids)], tokens, values.flatten(0, -2)
            else:
                longest = int(lengths.max())
                shape = [len(lengths), longest]
                values = values.reshape(len(rows), int(lengths[rows].max()), -1)
                values = torch.nn.functional.pad(values, (0, 0, 0, longest - values.shape[1]))
            if layer not in joined:
                joined[layer] = values.new_zeros(*shape, values.shape[-1])
            joined[layer][to_device(places, device)] = values

        for rows in passes:
            tokens = gather_index(starts[rows], lengths[rows])
            group = batch._replace(ids=batch.ids[tokens], lengths=lengths[rows])
            self._one_pass(group, taps, partial(keep, rows, tokens))
        return joined
