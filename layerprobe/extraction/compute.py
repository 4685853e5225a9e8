"""The device's share of a batch: run it, drop the padding, round, and pool if asked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.cuda import Download, upload
from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.base import Network
from layerprobe.extraction.corpus import Plan
from layerprobe.extraction.hooks import run_tapped
from layerprobe.pooling.poolings import pool, without
from layerprobe.store.part import ArrayName

NO_SPECIAL = ".no-special"
"""Ends the name of a stored pooling that left special tokens out."""

RANGES = ArrayName("")
"""The key, among a batch's outputs, of each layer's smallest and largest value: (layers, 2)."""


def pooled_name(layer: str, pooling: str, drop_special: bool) -> ArrayName:
    """Where a layer's pooled vectors are stored."""
    return ArrayName(layer, pooling + NO_SPECIAL * drop_special)


@dataclass(frozen=True)
class Computed:
    """The outputs for sentences `start` to `stop`, on their way to the host."""

    start: int
    stop: int
    layers: list[str]
    """The rows of `RANGES`."""
    outputs: Download[ArrayName]


class Worker:
    """One network at work on one plan. Nothing here waits for the device."""

    def __init__(self, network: Network, plan: Plan, widths: Mapping[str, int], stateful: bool):
        self._network, self._plan, self._widths, self._stateful = network, plan, widths, stateful
        self._forward = network.start(plan.tokenized.tokens.vocabulary)
        self._too_many: float = np.inf

    def run(self, start: int, stop: int, wanted: Mapping[ArrayName, str]) -> Iterator[Computed]:
        """Compute each array in `wanted`, from tokens rounded to the dtype given there.

        A batch that runs out of memory is halved, as are later ones of that size.
        """
        tokens = int(self._plan.offsets[stop] - self._plan.offsets[start])
        divisible = stop - start > 1 and not self._stateful
        if tokens < self._too_many or not divisible:
            try:
                computed = self._compute(start, stop, wanted)
            except torch.OutOfMemoryError:
                if not divisible:
                    raise LayerprobeError(
                        f"{self._network.device} ran out of memory on {tokens} tokens. Free some, "
                        "or use --precision bf16, --set max_length=N or --device cpu."
                    ) from None
                self._too_many = tokens
            else:
                yield computed
                return
        # Outside the except block, whose traceback would keep the failed batch's tensors alive.
        middle = (start + stop) // 2
        yield from self.run(start, middle, wanted)
        yield from self.run(middle, stop, wanted)

    def _compute(self, start: int, stop: int, wanted: Mapping[ArrayName, str]) -> Computed:
        device, text = self._network.device, self._plan.tokenized
        span = slice(self._plan.offsets[start], self._plan.offsets[stop])
        ids, lengths = text.tokens.ids[span], text.tokens.lengths[start:stop]
        real = None
        if self._network.padding != "packed" and lengths.min() < lengths.max():
            real = upload(np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]), device)
        ordinary = None
        if any(name.pooling.endswith(NO_SPECIAL) for name in wanted):
            kept, kept_lengths = without(text.special[span], lengths)
            ordinary = upload(kept, device), kept_lengths
        outputs: dict[ArrayName, Tensor] = {}
        ranges: dict[str, tuple[Tensor, Tensor]] = {}

        def take(layer: str, values: Tensor) -> None:
            tokens = values.to(device).flatten(0, -2)
            if real is not None:
                tokens = tokens.index_select(0, real)
            assert tokens.shape == (len(ids), self._widths[layer]), (layer, values.shape)
            if len(ids):
                ranges[layer] = torch.aminmax(tokens)
            names = [name for name in wanted if name.layer == layer]
            rounded = {
                dtype: tokens.to(getattr(torch, dtype), copy=True)
                for dtype in {wanted[name] for name in names}
            }
            for name in names:
                stored, pooling = rounded[wanted[name]], name.pooling.removesuffix(NO_SPECIAL)
                if ordinary is not None and pooling != name.pooling:
                    outputs[name] = pool(pooling, stored.index_select(0, ordinary[0]), ordinary[1])
                else:
                    outputs[name] = pool(pooling, stored, lengths) if pooling else stored

        taps = {name.layer: self._network.taps[name.layer] for name in wanted}
        if len(ids) or self._stateful:
            run_tapped(lambda: self._forward(ids, lengths), taps, take)
        else:
            for layer in taps:
                take(layer, torch.empty(0, self._widths[layer], device=device))
        if ranges:
            outputs[RANGES] = torch.stack([end for pair in ranges.values() for end in pair]).float()
        return Computed(start, stop, list(ranges), Download(outputs, device))
