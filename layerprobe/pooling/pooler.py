"""Applying one pooling to the selected tokens of each sentence.

Extraction uses this on the device, and so does reading token vectors back from a store.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from layerprobe.core import plugins
from layerprobe.core.cuda import to_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest
from layerprobe.core.ragged import Tokenized, counts_in, offsets_of
from layerprobe.core.reductions import Reduction, pool, reduce_each_head
from layerprobe.pooling.poolings import POOLINGS
from layerprobe.pooling.sif import WordCounts


@dataclass(frozen=True)
class Pooler:
    """One pooling function with its choice of tokens. Its result can be stored as an array."""

    name: str
    skip_first: bool = False
    drop_special: bool = False
    source: str = ""
    """A digest of what else decides its values: SIF's word counts, or a plugin's version."""
    reduction: Reduction = field(default=POOLINGS["mean"], compare=False)
    counts: WordCounts | None = field(default=None, compare=False)
    heads: int = 1
    """The number of attention heads in its layer, each of which it pools alone."""

    @classmethod
    def named(
        cls, name: str, skip_first: bool, drop_special: bool, counts: Callable[[], WordCounts]
    ) -> "Pooler":
        """Look up a built-in pooling or a plugin's by name.

        Args:
            name: A key of `POOLINGS`, or a plugin's name.
            skip_first: Whether to leave out each sentence's first token.
            drop_special: Whether to leave out special tokens.
            counts: Loads the word counts. It is called only for SIF.
        """
        if name == "sif":
            found = counts()
            return cls(name, skip_first, drop_special, found.checksum[:8], POOLINGS[name], found)
        if name in POOLINGS:
            return cls(name, skip_first, drop_special, "", POOLINGS[name])
        entry = plugins.plugins("poolings")[name]
        function = plugins.load(entry)
        source = digest(plugins.origin(entry))[:8]
        # A copy, since other poolings read the same tokens afterwards.
        return cls(
            name,
            skip_first,
            drop_special,
            source,
            lambda x: function(x.to(torch.float32, copy=True)),
        )

    @property
    def key(self) -> str:
        """Return the name of this pooler's array in a store."""
        key = self.name
        if self.source:
            key += f".{self.source}"
        if self.skip_first:
            key += ".skip-first"
        if self.drop_special:
            key += ".no-special"
        return key

    def by_head(self, heads: int) -> "Pooler":
        """Return this pooler for a layer that holds so many attention heads side by side."""
        reduction = partial(reduce_each_head, self.reduction, heads)
        return replace(self, reduction=reduction, heads=heads)

    @cache  # noqa: B019 (poolers are few and small)
    def width(self, token_width: int) -> int:
        """Return the width of the pooled vectors, measured by pooling a dummy batch."""
        contract = "It must map a (sentences, length, width) tensor to one row for each sentence."
        try:
            shape = tuple(self.reduction(torch.ones(2, 3, token_width)).shape)
        except Exception as error:  # a plugin may raise anything
            raise LayerprobeError(
                f"Pooling {self.name} failed: {first_line(error)}. {contract}"
            ) from error
        if len(shape) != 2 or shape[0] != 2:
            raise LayerprobeError(f"Pooling {self.name} gave {shape} for 2 sentences. {contract}")
        return shape[1]


class TextPooler:
    """A pooler bound to one corpus, with its token mask and SIF weights computed once."""

    def __init__(self, pooler: Pooler, text: Tokenized) -> None:
        self._pooler = pooler
        self.lengths = text.tokens.lengths
        self._offsets = offsets_of(self.lengths)
        self._kept = None
        if pooler.skip_first or pooler.drop_special:
            self._kept = ~(text.special & pooler.drop_special)
            if pooler.skip_first:
                self._kept[self._offsets[:-1][self.lengths > 0]] = False
            self.lengths = counts_in(self._kept, self.lengths)
        self._weights = pooler.counts.token_weights(text) if pooler.counts else None

    def at(self, start: int, stop: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return a function that pools sentences `start` to `stop` on `device`.

        It maps their (tokens, token width) vectors to (stop - start, pooled width) in float32.
        """
        pooler = self._pooler
        span = slice(self._offsets[start], self._offsets[stop])
        kept = None if self._kept is None else to_device(np.flatnonzero(self._kept[span]), device)
        weights = None if self._weights is None else to_device(self._weights[span, None], device)

        def apply(tokens: Tensor) -> Tensor:
            if weights is not None:
                tokens = tokens * weights
            if kept is not None:
                tokens = tokens.index_select(0, kept)
            width = pooler.width(tokens.shape[1])
            return pool(pooler.reduction, tokens, self.lengths[start:stop], width)

        return apply
