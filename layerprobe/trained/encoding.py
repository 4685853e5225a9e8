"""Computes a probe's pooled vectors from text, as a sweep does, but without a store."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from layerprobe.core.devices import cpu, exact_arithmetic
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints, Tokenized, gather_index, offsets_of
from layerprobe.core.reductions import pool
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.compute import BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import CorpusPlan, make_plan
from layerprobe.extraction.pipeline import batches_of
from layerprobe.pooling.pooler import TextPooler
from layerprobe.pooling.variants import PooledLayer, Variant
from layerprobe.store.part import ArrayName
from layerprobe.trained.info import ProbeInfo

if TYPE_CHECKING:
    from torch import Tensor


class EncodedTexts:
    """Some texts, tokenised. Each method runs the model once, up to the variant's last layer."""

    def __init__(self, corpus: Corpus, encoder: Encoder, variant: Variant, info: ProbeInfo) -> None:
        self._encoder, self._variant, self._dtypes = encoder, variant, info.token_dtypes
        self._axes = {layer: encoder.layer_spec.axis(layer) for layer in info.widths}
        self.plan: CorpusPlan = make_plan(corpus, encoder)

    def text_vectors(self) -> Tensor:
        """Return (vectors, raw_width): one for each text, or for each of its spans."""
        rows, edges = self.plan.rows, self.plan.edges[SENTENCE]
        if (spans := self.plan.tokenized.spans) is not None:
            rows, edges = spans.rows.ravel(), spans.offsets
        poolers = {
            pooled: TextPooler(pooled.pooler, self._tokens(pooled))
            for pooled in self._variant.pooled_layers
            if pooled.pooler
        }
        vectors = torch.empty(int(edges[-1]), self._variant.raw_width)
        for start, stop, values in self._batches():
            pooled_vectors = {}
            for pooled in self._variant.pooled_layers:
                found = values[pooled.layer]
                if pooled in poolers:
                    found = poolers[pooled].at(start, stop, cpu())(found)
                else:  # a layer such as `output` gives each span its text's vector
                    counts = torch.from_numpy(np.diff(edges[start : stop + 1]))
                    found = found.repeat_interleave(counts, 0)
                pooled_vectors[pooled] = found
            vectors[edges[start] : edges[stop]] = self._variant.assemble(pooled_vectors)
        return vectors[rows]

    def word_vectors(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """Return (words, raw_width) vectors, given the words that make up each text.

        A word may contain spaces. One without tokens, as past the length limit, gets zeros.
        """
        pieces = [[len(word.split()) for word in words] for words in sentences]
        words = self.plan.tokenized.words
        if words.lengths[self.plan.rows].tolist() != [sum(counts) for counts in pieces]:
            raise LayerprobeError(
                "The encoder's tokens cannot be tied to the words of these texts. Remove any "
                "control characters, and separate the words by spaces."
            )
        sizes = np.array([count for counts in pieces for count in counts], np.int64)
        text_of = np.repeat(np.arange(len(pieces)), [len(counts) for counts in pieces])
        sentence_of = self.plan.rows[text_of]
        # Each word's first piece, counted within its text, and then among all the plan's pieces.
        first = offsets_of(sizes)[:-1] - offsets_of(words.lengths[self.plan.rows])[text_of]
        first += offsets_of(words.lengths)[sentence_of]
        spans = {
            pooled: _token_spans(self._tokens(pooled), first, first + sizes)
            for pooled in self._variant.pooled_layers
        }
        vectors = torch.empty(len(sizes), self._variant.raw_width)
        for start, stop, values in self._batches():
            chosen = np.flatnonzero((sentence_of >= start) & (sentence_of < stop))
            pooled_vectors = {}
            for pooled, (tied, begins, counts) in spans.items():
                assert pooled.pooler is not None
                index = tied[gather_index(begins[chosen], counts[chosen])]
                tokens = values[pooled.layer][
                    index - self.plan.edges[self._axes[pooled.layer]][start]
                ]
                pooled_vectors[pooled] = pool(
                    pooled.pooler.reduction, tokens, counts[chosen], pooled.width
                )
            vectors[chosen] = self._variant.assemble(pooled_vectors)
        return vectors

    def token_vectors(self) -> tuple[Tokenized, Tensor]:
        """Return the tokens of the only text, and (tokens, raw_width): each pooled by itself."""
        axes = set(self._axes.values())
        if SENTENCE in axes or len(axes) > 1:
            raise LayerprobeError(
                f"Layers {self._variant.choice.label} do not all have a vector for each token, so "
                "tokens cannot be scored. Take the probe of a numbered layer."
            )
        text = self.plan.axes[axes.pop()]
        ((_, _, values),) = self._batches()
        return text, pool_each_token(self._variant, values, text)

    def _tokens(self, pooled: PooledLayer) -> Tokenized:
        return self.plan.axes[self._axes[pooled.layer]]

    def _batches(self) -> Iterator[tuple[int, int, dict[str, Tensor]]]:
        """Yield each batch's first and end sentence, and its layers' (rows, width) values."""
        encoder = self._encoder
        wanted = {ArrayName(layer): OutputSpec("float32") for layer in self._axes}
        runner = BatchRunner(encoder.networks[0], self.plan, encoder.layer_spec, encoder.stateful)
        bounds = batches_of(self.plan, encoder, dict.fromkeys(wanted))
        for start, stop in pairwise(bounds.tolist()):
            with torch.inference_mode(), exact_arithmetic():
                batches = list(runner.run(start, stop, wanted))
            for batch in batches:
                outputs = batch.outputs.wait()
                values = {name.layer: self._rounded(name.layer, outputs[name]) for name in wanted}
                yield batch.start, batch.stop, values

    def _rounded(self, layer: str, values: Tensor) -> Tensor:
        """Round values as the run's store did. One that is too large for that is kept as it is."""
        if not values.isfinite().all():
            raise LayerprobeError(
                f"Layer {layer} gave NaN or infinite values. If the run had --precision fp16, run "
                "it with bf16 or fp32 instead. Otherwise the weights are damaged: get them again."
            )
        rounded = values.to(getattr(torch, self._dtypes[layer])).float()
        return rounded.where(rounded.isfinite(), values)


def pool_each_token(variant: Variant, values: Mapping[str, Tensor], text: Tokenized) -> Tensor:
    """Map each layer's (tokens, width) values to (tokens, raw_width), pooling each token alone."""
    pooled_vectors = {}
    for pooled in variant.pooled_layers:
        assert pooled.pooler is not None
        tokens = values[pooled.layer]
        if pooled.pooler.counts:
            tokens = tokens * torch.from_numpy(pooled.pooler.counts.token_weights(text))[:, None]
        ones = np.ones(len(tokens), np.int64)
        pooled_vectors[pooled] = pool(pooled.pooler.reduction, tokens, ones, pooled.width)
    return variant.assemble(pooled_vectors)


def _token_spans(text: Tokenized, first: Ints, stop: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the tokens that have a word, and each range of words' first and count among those."""
    tied = np.flatnonzero(text.token_word >= 0)
    places = text.word_indices()[tied]
    begins = np.searchsorted(places, first)
    return tied, begins, np.searchsorted(places, stop) - begins
