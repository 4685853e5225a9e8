"""Running Skip-Thought's GRUs on one device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from layerprobe.core.cuda import to_device
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Tokenized, offsets_of
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.recurrent import Recurrence, RecurrentWeights
from layerprobe.encoders.vectors.lexicon import Lexicon


class GruModel(NamedTuple):
    """The word vectors and GRU weights of uni-skip or bi-skip."""

    lexicon: Lexicon
    directions: Sequence[RecurrentWeights]
    """The forward GRU, then the backward one if it has one."""


class SkipThoughtNetwork(Network):
    """Skip-Thought's models on one device. Every layer concatenates their values."""

    padding: Padding = "packed"
    cpu_batch_tokens = 4096  # a step reads all its weights, so it needs hundreds of sentences

    def __init__(
        self,
        models: Sequence[GruModel],
        normalize: bool,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        self.device, self._precision, self._normalize = device, precision, normalize
        self._lexicons = [model.lexicon for model in models]
        self._grus = [
            [
                Recurrence(weights, side == 1, device, precision)
                for side, weights in enumerate(directions)
            ]
            for _, directions in models
        ]
        self.taps: Mapping[str, Tap] = manual_taps(["0", "1", "output"])

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Read the vectors of this text's words, and no others, from disk."""
        words, device = tokenized.tokens.vocabulary, self.device
        tables = [lexicon.vectors(words).to(device, self._precision) for lexicon in self._lexicons]

        def forward(batch: Batch) -> None:
            ids = to_device(batch.ids, device)
            self.taps["0"].module(torch.cat([vectors[ids] for vectors in tables], 1))
            states = [
                [gru(vectors, batch.ids, batch.lengths) for gru in grus]
                for vectors, grus in zip(tables, self._grus, strict=True)
            ]
            if "1" in batch.layers:
                self.taps["1"].module(torch.cat([side for model in states for side in model], 1))
            # Where each direction ends. An empty sentence borrows a row, and is zeroed later.
            offsets = offsets_of(batch.lengths)
            ends = to_device(np.clip([offsets[1:] - 1, offsets[:-1]], 0, len(ids) - 1), device)
            outputs = [
                torch.cat([side[ends[i]] for i, side in enumerate(model)], 1) for model in states
            ]
            if self._normalize:
                outputs = [torch.nn.functional.normalize(output) for output in outputs]
            self.taps["output"].module(torch.cat(outputs, 1))

        return forward
