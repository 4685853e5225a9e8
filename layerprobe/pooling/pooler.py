"""Applying one pooling to the selected tokens of each sentence.

Extraction uses this on the device, and so does reading token vectors back from a store.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from layerprobe.core import plugins
from layerprobe.core.cuda import to_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, SPANS
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Tokenized, gather_index, offsets_of
from layerprobe.core.reductions import Reduction, pool, reduce_each_head
from layerprobe.pooling.poolings import POOLINGS, WIDTH_MULTIPLES
from layerprobe.pooling.sif import WordCounts
from layerprobe.pooling.token_steps import SKIP_FIRST, by_span, choose_tokens

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Pooler:
    """One pooling function with its choice of tokens. Its result can be stored as an array."""

    name: str
    token_steps: tuple[str, ...] = ()
    """Keys of `TOKEN_STEPS`, in its order."""
    drop_special: bool = False
    source: str = ""
    """A digest of what else decides its values: SIF's word counts, or a plugin's version."""
    reduction: Reduction = field(default=POOLINGS["mean"], compare=False)
    counts: WordCounts | None = field(default=None, compare=False)
    heads: int = 1
    """The number of attention heads in its layer, each of which it pools alone."""

    @classmethod
    def named(
        cls, name: str, steps: tuple[str, ...], drop_special: bool, counts: Callable[[], WordCounts]
    ) -> Pooler:
        """Look up a built-in pooling or a plugin's by name.

        Args:
            name: A key of `POOLINGS`, or a plugin's name.
            steps: The steps that choose its tokens.
            drop_special: Whether to leave out special tokens.
            counts: Loads the word counts. It is called only for SIF.
        """
        if name == "sif":
            found = counts()
            return cls(name, steps, drop_special, found.checksum[:8], POOLINGS[name], found)
        if name in POOLINGS:
            return cls(name, steps, drop_special, "", POOLINGS[name])
        entry = plugins.plugins("poolings")[name]
        function = plugins.load(entry)
        source = digest(plugins.origin(entry))[:8]
        # A copy, since other poolings read the same tokens afterwards.
        return cls(
            name,
            steps,
            drop_special,
            source,
            lambda x: function(x.to(torch.float32, copy=True)),
        )

    @property
    def skip_first(self) -> bool:
        """Return whether it leaves out each sentence's first token."""
        return SKIP_FIRST in self.token_steps

    @property
    def axis(self) -> str:
        """Return what each of its vectors stands for: SENTENCE or SPANS."""
        return SPANS if by_span(self.token_steps) else SENTENCE

    @property
    def key(self) -> str:
        """Return the name of this pooler's array in a store."""
        key = self.name
        if self.source:
            key += f".{self.source}"
        for step in self.token_steps:
            key += f".{step}"
        if self.drop_special:
            key += ".no-special"
        return key

    def by_head(self, heads: int) -> Pooler:
        """Return this pooler for a layer that holds so many attention heads side by side."""
        reduction = partial(reduce_each_head, self.reduction, heads)
        return replace(self, reduction=reduction, heads=heads)

    @cache  # noqa: B019 (poolers are few and small)
    def width(self, token_width: int) -> int:
        """Return the width of the pooled vectors. A plugin's is measured on a dummy batch."""
        if self.name in WIDTH_MULTIPLES:
            return WIDTH_MULTIPLES[self.name] * token_width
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
    """A pooler bound to one corpus, with its choice of tokens and SIF weights computed once."""

    def __init__(self, pooler: Pooler, text: Tokenized) -> None:
        self._pooler = pooler
        self._lengths = text.tokens.lengths
        self._offsets = offsets_of(self._lengths)
        self._chosen = None
        if pooler.token_steps or pooler.drop_special:
            self._chosen = choose_tokens(pooler.token_steps, text, pooler.drop_special)
        self._weights = pooler.counts.token_weights(text) if pooler.counts else None

    def at(self, start: int, stop: int, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return a function that pools sentences `start` to `stop` on `device`.

        It maps their (tokens, token width) vectors to (vectors, pooled width) in float32, with a
        vector for each sentence or, under /span, for each of their spans.
        """
        pooler, lengths = self._pooler, self._lengths[start:stop]
        span = slice(self._offsets[start], self._offsets[stop])
        weights = None if self._weights is None else to_device(self._weights[span, None], device)
        kept = restore = None
        if self._chosen is not None:
            index, lengths = self._chosen.between(start, stop)
            if (np.diff(lengths) > 0).any():  # `pool` is quick on sorted lengths
                order = np.argsort(-lengths, kind="stable")
                index = index[gather_index(offsets_of(lengths)[order], lengths[order])]
                lengths, restore = lengths[order], to_device(np.argsort(order), device)
            kept = to_device(index, device)

        def apply(tokens: Tensor) -> Tensor:
            if weights is not None:
                tokens = tokens * weights
            if kept is not None:
                tokens = tokens.index_select(0, kept)
            vectors = pool(pooler.reduction, tokens, lengths, pooler.width(tokens.shape[1]))
            return vectors if restore is None else vectors.index_select(0, restore)

        return apply
