"""ELMo's two stacks of clipped, projected LSTMs."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from layerprobe.core.cuda import to_device
from layerprobe.core.kernels import packed_linear
from layerprobe.core.ragged import Ints, Strings, Tokenized
from layerprobe.encoders.base import Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.elmo.characters import END, START, CharacterEncoder
from layerprobe.encoders.elmo.files import Architecture, lstm_prefix
from layerprobe.encoders.elmo.schedule import StepOrder, one_stream, shared_prefixes

# `state=warm` starts every sentence from the state that these leave. They are part of the key of
# every warm store, so changing them orphans those stores.
WARM_UP = (
    "The morning train was late again , so most of us walked to the office .",
    "Researchers said on Tuesday that the new bridge would open before the end of the year .",
    "She asked whether anyone had seen the report , but nobody answered .",
    "Prices rose slightly in March after falling for three months .",
    "It is not yet clear what the council will decide .",
)

State = tuple[Tensor, Tensor]
"""The projected output and the cell, one row each."""


class _Lstm:
    """One direction of one layer. `torch.nn.LSTM` cannot clip, hence the loop."""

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
        self.zero: State = (
            b_i.new_zeros(1, architecture.projection),
            b_i.new_zeros(1, architecture.cell, dtype=torch.float32),
        )

    def __call__(self, inputs: Tensor, schedule: StepOrder, state: State) -> tuple[Tensor, State]:
        """(nodes, projection) inputs -> outputs of that shape, and the last level's state."""
        size = self._architecture.cell
        hidden, cell = state
        outputs = []
        parents = to_device(schedule.parents, inputs.device).split(schedule.sizes)
        for level, parent in zip(inputs.split(schedule.sizes), parents, strict=True):
            gates = self._gates(torch.cat([level, hidden.index_select(0, parent)], 1))
            keep_new, keep_old, show = gates[:, : 3 * size].sigmoid_().chunk(3, 1)
            cell = cell.index_select(0, parent).mul_(keep_old)
            cell.addcmul_(keep_new, gates[:, 3 * size :].tanh_())
            _clip(cell, self._architecture.cell_clip)
            hidden = self._project(cell.tanh().mul_(show).to(inputs.dtype))
            _clip(hidden, self._architecture.projection_clip)
            outputs.append(hidden)
        return torch.cat(outputs), (hidden, cell)


def _clip(values: Tensor, limit: float) -> None:
    if limit:
        values.clamp_(-limit, limit)


class ElmoNetwork(Network):
    """The biLM on one device. It computes layer by layer, so a hook can stop it early."""

    padding: Padding = "packed"
    cpu_batch_tokens = 8192  # a step reads all its weights, so it needs hundreds of sentences

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor], policy: str):
        self.device = weights["char_embed"].device
        self._architecture = architecture
        self._carry = policy == "carry"
        self._characters = CharacterEncoder(architecture, weights)
        self._lstms = {
            (side, layer): _Lstm(architecture, weights, lstm_prefix(side, layer))
            for side in (0, 1)
            for layer in range(architecture.layers)
        }
        self.taps: Mapping[str, Tap] = manual_taps(map(str, range(architecture.layers + 1)))
        self._outputs = [tap.module for tap in self.taps.values()]
        self._initial = {place: lstm.zero for place, lstm in self._lstms.items()}
        if policy == "warm":
            text = Strings.of(sentence.split() for sentence in WARM_UP)
            vectors = self._characters([*text.vocabulary, START, END])
            self._run(vectors, text.ids, text.lengths, self._initial, carry=True)

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Encode each word type once, and begin from the initial state."""
        vectors = self._characters([*tokenized.tokens.vocabulary, START, END])
        states = dict(self._initial)
        return lambda batch: self._run(vectors, batch.ids, batch.lengths, states, self._carry)

    def _run(
        self,
        vectors: Tensor,
        ids: Ints,
        lengths: Ints,
        states: dict[tuple[int, int], State],
        carry: bool,
    ) -> None:
        """Pass each layer through its tap. With `carry`, `states` is left where the text ends."""
        self._outputs[0](vectors[to_device(ids, self.device)].repeat(1, 2))
        start, end = len(vectors) - 2, len(vectors) - 1
        schedules = [
            one_stream(ids, lengths, opening, closing, backward)
            if carry
            else shared_prefixes(ids, lengths, opening, backward)
            for opening, closing, backward in ((start, end, False), (end, start, True))
        ]
        nodes = [vectors[to_device(schedule.words, self.device)] for schedule in schedules]
        places = [to_device(schedule.token_nodes, self.device) for schedule in schedules]
        for layer in range(self._architecture.layers):
            for side, schedule in enumerate(schedules):
                outputs, state = self._lstms[side, layer](
                    nodes[side], schedule, states[side, layer]
                )
                if carry:
                    states[side, layer] = state
                residual = layer > 0 and self._architecture.residual
                nodes[side] = outputs + nodes[side] if residual else outputs
            self._outputs[layer + 1](torch.cat([nodes[0][places[0]], nodes[1][places[1]]], 1))
