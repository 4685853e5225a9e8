"""Running one-layer GRUs and LSTMs from a zero state, with `torch.nn`'s equations and layout.

The loop is ours because cuDNN's rounds fp32 to TF32, and because on a CPU it can use packed
weights, project each word once and step through a shared prefix once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerprobe.core.cuda import to_device
from layerprobe.core.kernels import packed_linear
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.encoders.step_order import shared_prefixes

if TYPE_CHECKING:
    from torch import Tensor

_GRU_GATES = 3


class RecurrentWeights(NamedTuple):
    """The weights of one direction of a GRU (three gates) or an LSTM (four).

    `weight_ih` is (gates * size, inputs), `weight_hh` is (gates * size, size), and each bias is
    (gates * size,).
    """

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor
    bias_hh: Tensor

    @property
    def size(self) -> int:
        """The width of its state."""
        return self.weight_hh.shape[1]


def untrained_recurrent_weights(
    directions: Sequence[RecurrentWeights], seed: int, stream: int = 0
) -> list[RecurrentWeights]:
    """Return random weights with the shapes of `directions`, as `torch.nn` initialises them.

    They are uniform within 1 / sqrt(size). Each `stream` gives an independent draw from one `seed`.
    """
    mixed = np.random.SeedSequence([seed, stream]).generate_state(1)
    generator = torch.Generator().manual_seed(int(mixed[0]))

    def draw(like: Tensor, bound: float) -> Tensor:
        return torch.empty(like.shape).uniform_(-bound, bound, generator=generator)

    return [
        RecurrentWeights(*(draw(part, weights.size**-0.5) for part in weights))
        for weights in directions
    ]


class Recurrence:
    """One direction of a GRU or LSTM on one device.

    States stay in float32, whatever the precision of the matrix products.
    """

    def __init__(
        self,
        weights: RecurrentWeights,
        backward: bool,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        weights = RecurrentWeights(*(part.to(device, precision) for part in weights))
        self.backward, self._size = backward, weights.size
        self._is_gru = len(weights.bias_hh) == _GRU_GATES * weights.size
        self._from_word = packed_linear(weights.weight_ih, weights.bias_ih)
        self._from_state = packed_linear(weights.weight_hh, weights.bias_hh)

    def __call__(self, vectors: Tensor, ids: Ints, lengths: Ints) -> Tensor:
        """Return each token's hidden state, (tokens, size) in float32.

        Args:
            vectors: (word types, inputs), a row for each id.
            ids: (tokens,), the sentences end to end.
            lengths: (sentences,), the tokens in each.
        """
        device, size = vectors.device, self._size
        hidden = memory = torch.zeros(1, size, device=device)
        if not len(ids):
            return hidden[:0]
        distinct, ids = np.unique(ids, return_inverse=True)
        inputs = self._from_word(vectors[to_device(distinct, device)])
        order = shared_prefixes(ids, lengths, 0, self.backward)
        words = to_device(order.words, device).split(order.sizes)
        parents = to_device(order.parents, device).split(order.sizes)
        states = [hidden]  # the trie's root reads no word: it is the zero state
        for word, parent in zip(words[1:], parents[1:], strict=True):
            old = self._from_state(hidden.to(vectors.dtype)).index_select(0, parent).float()
            new = inputs.index_select(0, word).float()
            if self._is_gru:
                reset, update = new[:, : 2 * size].add_(old[:, : 2 * size]).sigmoid_().chunk(2, 1)
                candidate = new[:, 2 * size :].addcmul_(reset, old[:, 2 * size :]).tanh_()
                hidden = torch.lerp(candidate, hidden.index_select(0, parent), update)
            else:
                input_gate, forget_gate, candidate, output_gate = new.add_(old).chunk(4, 1)
                memory = memory.index_select(0, parent).mul_(forget_gate.sigmoid_())
                memory.addcmul_(input_gate.sigmoid_(), candidate.tanh_())
                hidden = memory.tanh().mul_(output_gate.sigmoid_())
            states.append(hidden)
        return torch.cat(states)[to_device(order.token_nodes, device)]
