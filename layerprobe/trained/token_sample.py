"""Scores the tokens of a few test texts with a cell's probe, for the report to colour."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerprobe.analysis.token_scores import TOKENS_ARRAY, ScoredText, as_array
from layerprobe.core.layer_spec import SENTENCE
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints, Tokenized, offsets_of
from layerprobe.datasets.examples import Examples
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import CellResult
from layerprobe.store.integrity import DamagedStore
from layerprobe.store.part import ArrayName, Part
from layerprobe.trained.encoding import pool_each_token
from layerprobe.trained.outputs import Scores
from layerprobe.trained.tensors import ProbeTensors

if TYPE_CHECKING:
    from torch import Tensor

_TEXTS = 3
_MOST_TOKENS = 100
"""Of a longer text the last are kept, since a template or a system prompt comes first."""


class TokenSample:
    """A few of a task's test texts, the same for every variant, and their tokens in a store.

    Each variant costs a read of about one chunk for each text and layer.
    """

    def __init__(self, examples: Examples, part: Part) -> None:
        self._examples, self._part = examples, part
        self._texts: dict[str, Tokenized] = {}
        self._latest: dict[str, tuple[str, Tensor]] = {}

    def add_scores(self, result: CellResult, variant: Variant) -> CellResult:
        """Add the tokens' scores to a cell's arrays, as `TrainedProbe.score_tokens` gives them.

        Nothing is added without a probe of single texts, or if the store has only pooled vectors.
        """
        probe = result.details.get("probe")
        if not isinstance(probe, dict) or probe["pairs"] or probe["inputs"] == "words":
            return result
        if not (found := self._token_vectors(variant)):
            return result
        text, vectors = found
        scores = ProbeTensors.from_arrays(result.arrays).scores(vectors, variant, "")
        if not np.isfinite(scores).all():
            return result
        edges, texts = offsets_of(text.tokens.lengths), []
        for row, start, stop in zip(self._rows, edges[:-1], edges[1:], strict=True):
            first = max(start, stop - _MOST_TOKENS)
            label, rival, margins = self._margins(row, scores[first:stop], probe["thresholds"])
            texts.append(
                ScoredText(
                    int(self._examples.source_rows[row]),
                    label,
                    rival,
                    [text.tokens.vocabulary[i] for i in text.tokens.ids[first:stop]],
                    [float(f"{margin:.3g}") for margin in margins],
                    int(first - start),
                )
            )
        return result._replace(arrays={**result.arrays, TOKENS_ARRAY: as_array(texts)})

    @cached_property
    def _rows(self) -> Ints:
        """The examples: at random, but short ones first, and then of different classes."""
        examples = self._examples
        rows = np.flatnonzero(~np.isin(examples.splits, ["train", "dev"]))
        if examples.is_multilabel:
            rows = rows[examples.labels[rows].any(1)]
        rows = np.random.default_rng(0).permutation(rows)
        lengths = np.diff(self._part.index("tokens/offsets"))[self._part.index("rows")[rows]]
        rows, lengths = rows[lengths > 0], lengths[lengths > 0]
        rows = rows[np.argsort(lengths > _MOST_TOKENS, kind="stable")]
        repeats_class = np.ones(len(rows), bool)
        repeats_class[np.unique(examples.strata[rows], return_index=True)[1]] = False
        return np.asarray(rows[np.argsort(repeats_class, kind="stable")[:_TEXTS]])

    def _token_vectors(self, variant: Variant) -> tuple[Tokenized, Tensor] | None:
        """Return the texts, and their (tokens, raw_width) vectors, if the store has those."""
        if any(pooled.pooler is None for pooled in variant.pooled_layers):
            return None
        layers = {}
        for layer in dict.fromkeys(pooled.layer for pooled in variant.pooled_layers):
            if not (found := self._latest.get(layer) or self._read(layer)):
                return None
            layers[layer] = found
        self._latest = layers  # the next variant may be another head or pooling of these
        axis, *other_axes = {axis for axis, _ in layers.values()}
        if other_axes:
            return None
        if axis not in self._texts:
            sentences = self._part.index("rows")[self._rows]
            self._texts[axis] = self._part.tokenized(axis).reordered(sentences)
        values = {layer: tokens for layer, (_, tokens) in layers.items()}
        return self._texts[axis], pool_each_token(variant, values, self._texts[axis])

    def _read(self, layer: str) -> tuple[str, Tensor] | None:
        """Return a layer's axis, and the texts' (tokens, width) values."""
        try:
            array = self._part.array(ArrayName(layer))
            if array is None or array.layout.axis == SENTENCE or not len(self._rows):
                return None
            offsets = self._part.index(f"{array.layout.axis}/offsets")
            sentences = self._part.index("rows")[self._rows]
            values = [array.read(int(offsets[i]), int(offsets[i + 1])) for i in sentences]
        except DamagedStore:  # the tokens are unfinished, and the probe had pooled vectors
            return None
        return array.layout.axis, torch.from_numpy(np.concatenate(values)).float()

    def _margins(
        self, row: int, scores: Scores, thresholds: list[float] | None
    ) -> tuple[str, str, NDArray[np.float64]]:
        """Return a `ScoredText`'s label, rival and scores, from (tokens, outputs) scores."""
        examples = self._examples
        if not examples.classes:
            is_training = np.isin(examples.splits, ["train", "all"])
            return "", "", scores[:, 0] - examples.labels[is_training].mean()
        if thresholds is not None:
            own = int(examples.labels[row].argmax())
            return examples.classes[own], "", scores[:, own] - thresholds[own]
        own = int(examples.labels[row])
        rival = next(int(other) for other in np.argsort(-scores.mean(0)) if other != own)
        return examples.classes[own], examples.classes[rival], scores[:, own] - scores[:, rival]
