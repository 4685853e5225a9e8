"""Running a Hugging Face model on one device, with a tap for each of its layers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence
from transformers.pytorch_utils import Conv1D

from layerprobe.core.cuda import exact_cudnn, to_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.kernels import pack_linears
from layerprobe.core.prefix_tree import PrefixTree
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.huggingface.discovery import (
    find_layers,
    forward_error,
    is_by_token,
    no_layers_error,
    padded_length,
    trace,
)
from layerprobe.encoders.huggingface.length_rules import LengthRules
from layerprobe.encoders.huggingface.packing import find_packing
from layerprobe.encoders.huggingface.sentence_head import SentenceHead
from layerprobe.encoders.huggingface.sentence_model import OUTPUT
from layerprobe.encoders.huggingface.sublayers import find_sublayers
from layerprobe.encoders.huggingface.tree_attention import forward_tree
from layerprobe.encoders.huggingface.tree_limits import find_tree_limits
from layerprobe.encoders.huggingface.unread_blocks import UnreadBlocks

# cuDNN's attention compiles a kernel for each new shape, and sorted batches have many shapes.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Up to this width, a CPU is faster with batches twice as large. In wider models their activations
# would pass 32 MB, and glibc asks the kernel for such memory anew each time.
_NARROW_WIDTH = 384


def _block_number(layer: str) -> int:
    """Return the number in a layer's name, such as 3 for '3' or '3.attn'."""
    return int(layer.partition(".")[0])


class HuggingFaceNetwork(Network):
    """A transformers model on one device.

    It packs a batch into one row where it can. Otherwise it pads on the right, so that no position
    moves, and masks by length. A causal model can also run a batch as a prefix tree.
    """

    cpu_batch_tokens = 2048

    def __init__(
        self,
        name: str,
        model: Any,
        device: torch.device,
        sample: Ints,
        positions: int | None,
        missing: Sequence[str],
        head: SentenceHead | None,
        loaded_blocks: int | None = None,
    ) -> None:
        """Run `model` on a sample, to find its layers and how it may be batched.

        Args:
            name: The encoder's label, for messages.
            model: The loaded model.
            device: Where its inputs go.
            sample: (tokens,) the ids of one sentence.
            positions: The most tokens that it takes in a row, if it has a limit.
            missing: The weights that the checkpoint lacks, which have been set to NaN.
            head: The sentence-transformers modules that give the layer `output`, if any.
            loaded_blocks: How many blocks have their weights, if not all. `widths` still lists
                every layer, but only those up to there have a tap.
        """
        unread = UnreadBlocks(model, loaded_blocks) if loaded_blocks else None
        self._model = model
        self._head = None if head is None else head.to(device)
        self.device, self.model_class = device, type(model)
        self.vocabulary_size = getattr(model.config.get_text_config(), "vocab_size", np.inf)
        self._rules, self._positions = LengthRules(name, model), positions
        sample = sample[: self._rules.short_limit]
        self._rules.prepare(len(sample))
        ids = to_device(sample[None].astype(np.int64), self.device)
        try:
            with sdpa_kernel(_ATTENTION):
                traced = trace(model, ids)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model may raise anything
            raise forward_error(name, model, error) from error
        if not is_by_token(traced, len(sample)):
            raise no_layers_error(name, traced, len(sample))
        # Only now, since it copies the weights, and RWKV rescales them in its first forward pass.
        pack_linears(unread.other_modules() if unread else model, Conv1D)
        found = find_layers(traced)
        finite = all(
            bool(values.isfinite().all()) for values in (*traced.hidden_states, traced.final)
        )
        # The sample may not reach every weight of a block: a mixture of experts picks a few.
        block_lacks_weights = found is not None and any(f"{found.stack}." in key for key in missing)
        if missing and (not finite or block_lacks_weights):
            raise LayerprobeError(
                f"The checkpoint of {name} lacks {len(missing)} of the encoder's weights, such as "
                f"{', '.join(missing[:3])}. Those layers would be random. Check that config.json "
                "belongs to the weights, and download or save the model again."
            )
        if found is None:
            raise no_layers_error(name, traced, len(sample))
        blocks = [tap.module for tap, _ in traced.stacks[found.stack].inputs]
        with sdpa_kernel(_ATTENTION):
            inner, self.head_counts = find_sublayers(model, ids, blocks)
        self._shortest_row = padded_length(traced, found.stack)
        # Sorting is stable, so within a block the sub-layers come first.
        layers = inner | found.layers
        layers = {layer: layers[layer] for layer in sorted(layers, key=_block_number)}
        if head is not None:
            layers[OUTPUT] = manual_taps([OUTPUT])[OUTPUT], head.width(traced.final.to(device))
        self.taps: Mapping[str, Tap] = {layer: tap for layer, (tap, _) in layers.items()}
        self.widths = {layer: width for layer, (_, width) in layers.items()}
        if unread and loaded_blocks:
            with sdpa_kernel(_ATTENTION):
                unread.skip(traced, found.stack, ids)
            self.taps = {
                layer: tap
                for layer, tap in self.taps.items()
                if layer != OUTPUT and _block_number(layer) <= loaded_blocks
            }
        if max(self.widths.values()) <= _NARROW_WIDTH:
            self.cpu_batch_tokens *= 2
        self._sample, self._packed = sample, None
        # A packed row may be longer than any text that the model is meant for.
        self._rows_exceed_positions = positions is not None and positions < self.cpu_batch_tokens
        if device.type == "cpu":
            longer_than = positions if self._rows_exceed_positions else None
            self._packed = find_packing(model, sample, blocks[0], longer_than)
        self.padding: Padding = "packed" if self._packed else self._find_padding()
        if self.padding != "leaks" and self._shortest_row is None:
            with sdpa_kernel(_ATTENTION):
                self.tree_limits = find_tree_limits(
                    model, sample, device, blocks[0], positions, self._rules.short_limit
                )

    def use_windows(self, name: str, size: int | None) -> None:
        """From now on, run a longer sentence as several rows of `size` tokens and a shorter one."""
        if self._packed and size is not None and not self._rows_exceed_positions:
            # One text's windows make a row of any length, and packing was not tried on such a row.
            self._packed = None
            self.padding = self._find_padding()
        if self.padding == "leaks":
            raise LayerprobeError(
                f"{name} cannot be padded, as windows are. Use long=head or tail."
            )
        self.window = size

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Tell the pooling of the layer `output` of this text's prompt; return the forward pass."""
        if self._head is not None:
            self._head.expect_prompt(tokenized.prompt_length)
        return self._run

    def passes(self, lengths: Ints) -> list[Ints]:
        """Separate the rows that the model would treat differently if they were alone.

        Also split rows that the model pads far beyond their length, which would take too much
        memory.
        """
        groups = self._rules.groups(lengths)
        passes: list[Ints] = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        if self._shortest_row is None:
            return passes
        tokens = max(int(lengths.sum()), self.cpu_batch_tokens)
        size = max(tokens // self._shortest_row, 1)
        return [rows[i : i + size] for rows in passes for i in range(0, len(rows), size)]

    def arrange(self, tap: Tap, values: Tensor, lengths: Ints) -> Tensor:
        """Put the sentences first, and drop any padding that the model has added to ours."""
        if self._packed or values.ndim != 3:
            return values
        if tap.length_first:
            values = values.transpose(0, 1)
        return values[:, : lengths.max()]

    def run_tree(self, tree: PrefixTree, layers: Collection[str]) -> None:
        """Run the tree's nodes as one row, in which each attends to its ancestors."""
        longest = int(tree.lengths.max())
        self._rules.prepare(longest)
        with sdpa_kernel(_ATTENTION), exact_cudnn():
            values = forward_tree(self._model, tree, self.device).to(self.device)
        if self._head is not None and OUTPUT in layers:
            paths = to_device(tree.token_nodes, self.device).split(tree.lengths.tolist())
            # A few sentences at a time, since all their tokens may not fit in memory.
            size, vectors = max(len(values), self.cpu_batch_tokens) // longest, []
            for i in range(0, len(paths), size):
                nodes = pad_sequence(list(paths[i : i + size]), batch_first=True)
                vectors.append(self._head(values[nodes], tree.lengths[i : i + size]))
            self.taps[OUTPUT].module(torch.cat(vectors))

    def _run(self, batch: Batch) -> None:
        self._rules.prepare(int(batch.lengths.max()))
        forward = self._packed or self._forward
        values = forward(batch.ids, batch.lengths)
        if self._head is not None and OUTPUT in batch.layers:
            if self._packed:
                values = pad_sequence(list(values[0].split(batch.lengths.tolist())), True)
            self.taps[OUTPUT].module(self._head(values.to(self.device), batch.lengths))

    def _forward(self, ids: Ints, lengths: Ints, pad: int = 0) -> Tensor:
        """Run a batch padded with the id `pad`; return the last layer, (rows, length, width)."""
        real = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(real.shape, pad, np.int64)
        padded[real] = ids
        # No mask is cheaper, and lets the fastest attention kernels run.
        mask = None if real.all() else to_device(real.astype(np.int64), self.device)
        with sdpa_kernel(_ATTENTION), exact_cudnn():
            result = self._model(input_ids=to_device(padded, self.device), attention_mask=mask)
        values: Tensor = result[0]
        return values

    @torch.no_grad()
    def _find_padding(self) -> Padding:
        """Test on the sample whether padding changes the values of real tokens.

        It does in models with convolutions or Fourier mixing, which ignore the mask.
        """
        limit = min(
            self._positions or np.inf, self._rules.short_limit or np.inf, 2 * len(self._sample)
        )
        sample = self._sample[: max(int(limit) // 2, 1)]
        ids, lengths = np.tile(sample, 3), np.array([len(sample), 2 * len(sample)])
        results = [
            self._forward(ids, lengths, pad)[0, : len(sample)].float()
            for pad in (0, int(sample.max()))
        ]
        alone = self._forward(sample, lengths[:1])[0].float()
        rounding = 1e-4 if self._model.dtype == torch.float32 else 0.05
        reads_padding = (results[0] - results[1]).norm() > 1e-5 * alone.norm()
        moves = (results[0] - alone).norm() > rounding * alone.norm()
        return "leaks" if reads_padding or moves else "masked"
