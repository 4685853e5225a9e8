"""A Hugging Face model on one device."""

from collections.abc import Mapping, Sequence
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
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.huggingface.discovery import find_layers, is_by_token, padded_length, trace
from layerprobe.encoders.huggingface.head import Head
from layerprobe.encoders.huggingface.lengths import LengthRules
from layerprobe.encoders.huggingface.packing import find_packing
from layerprobe.encoders.huggingface.sentence import OUTPUT
from layerprobe.encoders.huggingface.sublayers import find_sublayers
from layerprobe.encoders.huggingface.unsupported import failed_to_run, has_no_layers

# cuDNN's attention compiles a kernel for each new shape, and sorted batches have many shapes.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class HuggingFaceNetwork(Network):
    """Where it cannot pack, it pads on the right, so no position moves, and masks by length."""

    cpu_batch_tokens = 2048

    def __init__(
        self,
        name: str,
        model: Any,
        device: torch.device,
        sample: Ints,
        positions: int | None,
        missing: Sequence[str],
        head: Head | None,
    ) -> None:
        """Study `model` on the token ids `sample`.

        It takes at most `positions` tokens in a row. `missing` weights have been set to NaN.
        """
        self._model, self._head = model, head and head.to(device)
        self.device, self.model_class = device, type(model)
        self.vocabulary_size = getattr(model.config.get_text_config(), "vocab_size", np.inf)
        self._rules, self._positions = LengthRules(name, model), positions
        sample = sample[: self._rules.short]
        self._rules.prepare(len(sample))
        ids = to_device(sample[None].astype(np.int64), self.device)
        try:
            with sdpa_kernel(_ATTENTION):
                seen = trace(model, ids)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model may raise anything
            raise failed_to_run(name, model, error) from error
        if not is_by_token(seen, len(sample)):
            raise has_no_layers(name, seen, len(sample))
        # Only now, since it copies the weights, and RWKV rescales them in its first forward pass.
        pack_linears(model, Conv1D)
        found = find_layers(seen)
        finite = all(bool(values.isfinite().all()) for values in (*seen.hidden_states, seen.final))
        # The sample may not reach every weight of a block: a mixture of experts picks a few.
        if missing and (not finite or (found and any(f"{found[0]}." in key for key in missing))):
            raise LayerprobeError(
                f"The checkpoint of {name} lacks {len(missing)} of the encoder's weights, such as "
                f"{', '.join(missing[:3])}. Those layers would be random. Check that config.json "
                "belongs to the weights, and download or save the model again."
            )
        if found is None:
            raise has_no_layers(name, seen, len(sample))
        blocks = [tap.module for tap, _ in seen.stacks[found[0]][0]]
        with sdpa_kernel(_ATTENTION):
            inner = find_sublayers(model, ids, blocks)
        self._shortest_row = padded_length(seen, found[0])
        # Sorting is stable, so within a block the sub-layers come first.
        layers = dict(sorted((inner | found[1]).items(), key=lambda x: int(x[0].split(".")[0])))
        if head is not None:
            layers[OUTPUT] = manual_taps([OUTPUT])[OUTPUT], head.width(seen.final.to(device))
        self.taps: Mapping[str, Tap] = {layer: tap for layer, (tap, _) in layers.items()}
        self.widths = {layer: width for layer, (_, width) in layers.items()}
        self._sample, self._packed = sample, None
        # A packed row may be longer than any text that the model is meant for.
        self._rows_pass_positions = positions is not None and positions < self.cpu_batch_tokens
        if device.type == "cpu":
            longer_than = positions if self._rows_pass_positions else None
            self._packed = find_packing(model, sample, blocks[0], longer_than)
        self.padding: Padding = "packed" if self._packed else self._find_padding()

    def use_windows(self, name: str, size: int | None) -> None:
        """From now on, a longer sentence is several rows of `size` tokens and a shorter last."""
        if self._packed and size is not None and not self._rows_pass_positions:
            # One text's windows make a row of any length, and packing was not tried on such a row.
            self._packed = None
            self.padding = self._find_padding()
        if self.padding == "leaks":
            raise LayerprobeError(
                f"{name} cannot be padded, as windows are. Use long=head or tail."
            )
        self.window = size

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """The ids are the model's own, so there is nothing to prepare."""
        return self._run

    def passes(self, lengths: Ints) -> list[Ints]:
        """Rows that the model would treat differently if they were alone go apart.

        So do rows that a model pads far beyond their length, which would take too much memory.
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

    def _run(self, batch: Batch) -> None:
        self._rules.prepare(int(batch.lengths.max()))
        values = (self._packed or self._forward)(batch.ids, batch.lengths)
        if self._head is not None and OUTPUT in batch.layers:
            if self._packed:
                values = pad_sequence(list(values[0].split(batch.lengths.tolist())), True)
            self.taps[OUTPUT].module(self._head(values.to(self.device), batch.lengths))

    def _forward(self, ids: Ints, lengths: Ints, filler: int = 0) -> Tensor:
        real = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(real.shape, filler, np.int64)
        padded[real] = ids
        # No mask is cheaper, and lets the fastest attention kernels run.
        mask = None if real.all() else to_device(real.astype(np.int64), self.device)
        with sdpa_kernel(_ATTENTION), exact_cudnn():
            result = self._model(input_ids=to_device(padded, self.device), attention_mask=mask)
        values: Tensor = result[0]
        return values

    @torch.no_grad()
    def _find_padding(self) -> Padding:
        """Convolutions and Fourier mixing ignore the mask, so other padding changes the values."""
        room = min(self._positions or np.inf, self._rules.short or np.inf, 2 * len(self._sample))
        sample = self._sample[: max(int(room) // 2, 1)]
        ids, lengths = np.tile(sample, 3), np.array([len(sample), 2 * len(sample)])
        results = [
            self._forward(ids, lengths, filler)[0, : len(sample)].float()
            for filler in (0, int(sample.max()))
        ]
        alone = self._forward(sample, lengths[:1])[0].float()
        rounding = 1e-4 if self._model.dtype == torch.float32 else 0.05
        reads_padding = (results[0] - results[1]).norm() > 1e-5 * alone.norm()
        moves = (results[0] - alone).norm() > rounding * alone.norm()
        return "leaks" if reads_padding or moves else "masked"
