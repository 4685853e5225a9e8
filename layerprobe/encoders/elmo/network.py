"""Running ELMo's two stacks of clipped, projected LSTMs in torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from layerprobe.core.cuda import to_device
from layerprobe.core.kernels import packed_linear
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints, Strings, Tokenized
from layerprobe.encoders.base import Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.elmo.characters import END, START, CharacterEncoder
from layerprobe.encoders.elmo.files import Architecture, lstm_prefix
from layerprobe.encoders.step_order import StepOrder, one_stream, shared_prefixes

if TYPE_CHECKING:
    from torch import Tensor

# `state=warm` starts every sentence from the state that these leave. They are part of the key of
# every warm store, so changing them orphans those stores.
WARM_UP = (
    "The morning train was late again , so most of us walked to the office .",
    "Researchers said on Tuesday that the new bridge would open before the end of the year .",
    "She asked whether anyone had seen the report , but nobody answered .",
    "Prices rose slightly in March after falling for three months .",
    "It is not yet clear what the council will decide .",
)

LstmState = tuple["Tensor", "Tensor"]
"""An LSTM's state: its projected output (1, projection), and its cell (1, cell)."""


class _Lstm:
    """One direction of one LSTM layer. It has its own loop, since `torch.nn.LSTM` cannot clip."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor], prefix: str):
        self._architecture = architecture
        # The file has input, candidate, forget, output; the three sigmoid gates go side by side.
        w_i, w_c, w_f, w_o = weights[f"{prefix}/W_0"].chunk(4, 1)
        b_i, b_c, b_f, b_o = weights[f"{prefix}/B"].chunk(4)
        forget_bias = b_f + 1  # TensorFlow adds the 1 at run time
        self._gates = packed_linear(
            torch.cat([w_i, w_f, w_o, w_c], 1).T, torch.cat([b_i, forget_bias, b_o, b_c])
        )
        self._project = packed_linear(weights[f"{prefix}/W_P_0"].T, None)
        self.zero: LstmState = (
            b_i.new_zeros(1, architecture.projection),
            b_i.new_zeros(1, architecture.cell, dtype=torch.float32),
        )

    def __call__(
        self, inputs: Tensor, order: StepOrder, state: LstmState
    ) -> tuple[Tensor, LstmState]:
        """Map `inputs` (nodes, projection) to outputs of that shape, and the last step's state."""
        size = self._architecture.cell
        hidden, cell = state
        outputs = []
        parents = to_device(order.parents, inputs.device).split(order.sizes)
        for level, parent in zip(inputs.split(order.sizes), parents, strict=True):
            gates = self._gates(torch.cat([level, hidden.index_select(0, parent)], 1))
            input_gate, forget_gate, output_gate = gates[:, : 3 * size].sigmoid_().chunk(3, 1)
            cell = cell.index_select(0, parent).mul_(forget_gate)
            cell.addcmul_(input_gate, gates[:, 3 * size :].tanh_())
            _clip(cell, self._architecture.cell_clip)
            hidden = self._project(cell.tanh().mul_(output_gate).to(inputs.dtype))
            _clip(hidden, self._architecture.projection_clip)
            outputs.append(hidden)
        return torch.cat(outputs), (hidden, cell)


def _clip(values: Tensor, limit: float) -> None:
    if limit:
        values.clamp_(-limit, limit)


class ElmoNetwork(Network):
    """ELMo's biLM on one device. It computes layer by layer, so a hook can stop it early.

    `state_mode` is the option `state`. Each sentence starts from zeros ('zero'), from the state
    after `WARM_UP` ('warm'), or from where the one before it ended ('carry').
    """

    padding: Padding = "packed"
    cpu_batch_tokens = 8192  # a step reads all its weights, so it needs hundreds of sentences

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor], state_mode: str):
        self.device = weights["char_embed"].device
        self._architecture = architecture
        self._carry = state_mode == "carry"
        self._characters = CharacterEncoder(architecture, weights)
        self._lstms = {
            (direction, layer): _Lstm(architecture, weights, lstm_prefix(direction, layer))
            for direction in (0, 1)
            for layer in range(architecture.layers)
        }
        self.taps: Mapping[str, Tap] = manual_taps(map(str, range(architecture.layers + 1)))
        self._outputs = [tap.module for tap in self.taps.values()]
        self._initial = {key: lstm.zero for key, lstm in self._lstms.items()}
        if state_mode == "warm":
            text = Strings.of(sentence.split() for sentence in WARM_UP)
            vectors = self._characters([*text.vocabulary, START, END])
            self._run(vectors, text.ids, text.lengths, self._initial, carry=True)

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Encode each word type once, and return a forward pass from the initial state."""
        vectors = self._characters([*tokenized.tokens.vocabulary, START, END])
        states = dict(self._initial)
        return lambda batch: self._run(vectors, batch.ids, batch.lengths, states, self._carry)

    def _run(
        self,
        vectors: Tensor,
        ids: Ints,
        lengths: Ints,
        states: dict[tuple[int, int], LstmState],
        carry: bool,
    ) -> None:
        """Run a batch, and pass each layer, (tokens, 2 * projection), through its tap.

        Args:
            vectors: (word types + 2, projection), ending with those of `START` and `END`.
            ids: (tokens,), rows of `vectors`.
            lengths: (sentences,), the tokens in each.
            states: The initial state of each (direction, layer).
            carry: Whether state passes between sentences. `states` is then left where the batch
                ends.
        """
        self._outputs[0](vectors[to_device(ids, self.device)].repeat(1, 2))
        start, end = len(vectors) - 2, len(vectors) - 1
        orders = [
            one_stream(ids, lengths, opening, closing, backward)
            if carry
            else shared_prefixes(ids, lengths, opening, backward)
            for opening, closing, backward in ((start, end, False), (end, start, True))
        ]
        nodes = [vectors[to_device(order.words, self.device)] for order in orders]
        token_nodes = [to_device(order.token_nodes, self.device) for order in orders]
        for layer in range(self._architecture.layers):
            for direction, order in enumerate(orders):
                outputs, state = self._lstms[direction, layer](
                    nodes[direction], order, states[direction, layer]
                )
                if carry:
                    states[direction, layer] = state
                residual = layer > 0 and self._architecture.residual
                nodes[direction] = outputs + nodes[direction] if residual else outputs
            self._outputs[layer + 1](
                torch.cat([nodes[0][token_nodes[0]], nodes[1][token_nodes[1]]], 1)
            )
