"""Running InferSent's BiLSTM on one device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.cuda import to_device
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.core.reductions import pool
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.recurrent import Recurrence, RecurrentWeights
from layerprobe.encoders.vectors.lexicon import Lexicon


def padded_sentences(lengths: Ints, batch_size: int) -> NDArray[np.bool_]:
    """Return which sentences the authors' `encode` would pad, (sentences,), given their lengths.

    They are those shorter than their batch's longest. The authors' sort leaves ties to NumPy's
    version and the processor. Here ties keep the text's order.
    """
    order = np.argsort(-lengths, kind="stable")
    longest = lengths[order][np.arange(len(lengths)) // batch_size * batch_size]
    padded = np.empty(len(lengths), bool)
    padded[order] = lengths[order] < longest
    return padded


class InferSentNetwork(Network):
    """InferSent's BiLSTM and max pooling on one device.

    With a `batch_size`, `output` counts the zeros that would pad batches of that size.
    """

    padding: Padding = "packed"
    cpu_batch_tokens = 4096  # a step reads all its weights, so it needs hundreds of sentences

    def __init__(
        self,
        lexicon: Lexicon,
        directions: Sequence[RecurrentWeights],
        batch_size: int | None,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        self._lexicon, self._batch_size = lexicon, batch_size
        self.device, self._precision = device, precision
        self._lstms = [
            Recurrence(weights, side == 1, device, precision)
            for side, weights in enumerate(directions)
        ]
        self.taps: Mapping[str, Tap] = manual_taps(["0", "1", "output"])

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Read the vectors of this text's words, and no others, from disk."""
        tokens, device = tokenized.tokens, self.device
        vectors = self._lexicon.vectors(tokens.vocabulary).to(device, self._precision)
        padded = padded_sentences(tokens.lengths, self._batch_size or 1)
        floors = np.where(padded, 0, -np.inf).astype(np.float32)[:, None]

        def forward(batch: Batch) -> None:
            self.taps["0"].module(vectors[to_device(batch.ids, device)])
            states = torch.cat([lstm(vectors, batch.ids, batch.lengths) for lstm in self._lstms], 1)
            self.taps["1"].module(states)
            pooled = pool(lambda block: block.amax(1), states, batch.lengths, states.shape[1])
            self.taps["output"].module(pooled.maximum(to_device(floors[batch.rows], device)))

        return forward
