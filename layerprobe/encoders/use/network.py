"""Running a TensorFlow graph on batches, and passing the chosen tensors through taps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerprobe.core.devices import cpu
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.use.discovery import short_name
from layerprobe.encoders.use.session import GraphError, TensorFlowGraph
from layerprobe.encoders.use.tokens import GraphTokenizer
from layerprobe.encoders.words import tokenize_words

OUTPUT = "output"
# Some are equally long however they are split, and the last is over any limit on length.
_SAMPLE = (
    "Owls",
    "The owls hunt at night",
    "She sold the old boat",
    "Don't  go , Zyxqvw : it's 3.5 miles (or more) to the well-known café!",
    "a dog barks",
    "the cat eats",
    "Prices rose slightly in March after falling for three months .",
    "and the rain kept falling " * 120,
)
_ROUNDING = 2e-5  # as a share of the largest value


class GraphNetwork(Network):
    """A TensorFlow graph as a network, with its layers' shapes measured on sample sentences.

    `tensors` become layers 0, 1 and so on. TensorFlow computes only those that are wanted.
    """

    device = cpu()
    cpu_batch_tokens = 4096

    def __init__(self, label: str, model: TensorFlowGraph, tensors: Sequence[str]) -> None:
        self._model = model
        self._tensors = {str(i): name for i, name in enumerate(tensors)} | {OUTPUT: model.output}
        singles = [model.run(list(self._tensors.values()), [text]) for text in _SAMPLE]
        alone = dict(zip(self._tensors, zip(*singles, strict=True), strict=True))
        rows = {layer: self._rows(layer, arrays) for layer, arrays in alone.items()}
        by_token = [layer for layer, counts in rows.items() if (counts != 1).any()]
        self._tokenizer = None
        if by_token:
            self._tokenizer = GraphTokenizer.find(model, _SAMPLE, rows[by_token[0]])
        for layer in by_token:
            if not (
                self._tokenizer and layer != OUTPUT and (rows[layer] == rows[by_token[0]]).all()
            ):
                raise GraphError(
                    f"{short_name(self._tensors[layer])} has neither one row for each sentence nor "
                    "one for each of the tokens that the graph counts. Choose another tensor."
                )
        self.layer_spec = LayerSpec(
            {layer: arrays[0].shape[-1] for layer, arrays in alone.items()},
            {layer: SENTENCE for layer in alone if layer not in by_token},
        )
        self.taps: Mapping[str, Tap] = manual_taps(self._tensors)
        # With tokens of its own, the graph gets sentences of one length, so it never pads.
        self.padding: Padding = "leaks" if by_token else "packed"
        lengths = rows[by_token[0] if by_token else OUTPUT]
        self._one_at_a_time = not self._is_independent(alone, lengths[:-1])
        if self._one_at_a_time:
            logger.warning(
                f"{label}: its vectors depend on the batch, so each sentence runs alone."
            )

    def tokenize(self, texts: Sequence[str]) -> Tokenized:
        """Return the graph's tokens if a layer has them, or else words, to size the batches."""
        return self._tokenizer(texts) if self._tokenizer else tokenize_words(texts, True)

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Return a forward pass that feeds the graph the strings of `text` themselves."""

        def forward(batch: Batch) -> None:
            present = np.flatnonzero(batch.lengths)
            arrays = {}
            for layer in batch.layers:
                tokens = [] if self.layer_spec.axis(layer) == SENTENCE else [int(batch.lengths[0])]
                shape = (len(batch.lengths), *tokens, self.layer_spec.widths[layer])
                arrays[layer] = np.zeros(shape, np.float32)
            groups = list(present.reshape(-1, 1)) if self._one_at_a_time else [present]
            for group in groups:
                sentences = [text[batch.rows.start + i] for i in group]
                found = self._model.run([self._tensors[layer] for layer in arrays], sentences)
                for (layer, array), values in zip(arrays.items(), found, strict=True):
                    if values.size != len(group) * array[0].size:
                        raise GraphError(
                            f"Layer {layer} has shape {values.shape} for {len(group)} sentence(s), "
                            f"the first {sentences[0]!r:.80}; expected {array[0].shape} for each. "
                            "Choose other layers with --set tensors=, or tensors=none."
                        )
                    array[group] = values.reshape(-1, *array.shape[1:])
            for layer, array in arrays.items():
                self.taps[layer].module(torch.from_numpy(array))

        return forward

    def _rows(self, layer: str, arrays: Sequence[Any]) -> Ints:
        """Return how many vectors the layer gave for each sample sentence, (sentences,)."""
        widths = {np.shape(array)[-1] if np.ndim(array) > 1 else 0 for array in arrays}
        if len(widths) > 1 or 0 in widths or arrays[0].dtype.kind != "f":
            raise GraphError(
                f"{short_name(self._tensors[layer])} does not hold float vectors of one width. "
                "Choose another tensor."
            )
        return np.array([array.size // array.shape[-1] for array in arrays])

    def _is_independent(self, alone: Mapping[str, Sequence[Any]], lengths: Ints) -> bool:
        """Return whether sample sentences that may share a batch get the values they got alone."""
        groups = [np.flatnonzero(lengths == length).tolist() for length in np.unique(lengths)]
        shared = [group for group in groups if len(group) > 1]
        for group in shared:
            found = self._model.run(list(self._tensors.values()), [_SAMPLE[i] for i in group])
            for arrays, values in zip(alone.values(), found, strict=True):
                expected = np.concatenate([arrays[i].ravel() for i in group])
                if values.size != expected.size:
                    return False
                if np.abs(values.ravel() - expected).max() > _ROUNDING * np.abs(expected).max():
                    return False
        return bool(shared)
