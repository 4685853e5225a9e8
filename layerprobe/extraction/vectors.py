"""Reads sentence vectors from a store, pooling stored tokens a block of sentences at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.devices import cpu
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, SPANS, TOKENS
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger
from layerprobe.core.ragged import Ints, Spans
from layerprobe.core.scratch import allocate_vectors
from layerprobe.core.threads import torch_workers
from layerprobe.core.urls import Url, map_concurrently
from layerprobe.extraction.corpus import NAME_ENDINGS
from layerprobe.pooling.pooler import TextPooler
from layerprobe.pooling.token_steps import ChosenTokens, choose_tokens, steps_label
from layerprobe.pooling.variants import PooledLayer, Variant
from layerprobe.store.array import ReadBuffer, ShardedArray
from layerprobe.store.part import ArrayName, Part

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_BYTES = 16 << 20
_BLOCKS_IN_ALL = 8  # for the pooled vectors of many layers; smaller reads would waste chunks
_MAX_READERS = 8
_URL_READERS = 4  # they mostly wait


def _source(part: Part, pooled_layer: PooledLayer) -> ShardedArray:
    """Return the pooled array if it is whole, else the layer's own. Damage shows on reading."""
    layer, pooling = pooled_layer.layer, pooled_layer.pooling
    arrays = map(part.array, (ArrayName(layer, pooling), ArrayName(layer)))
    begun = [array for array in arrays if array is not None]
    if not begun:
        stored = ", ".join(name.path for name in part.array_names()) or "nothing"
        raise LayerprobeError(
            f"{part.path} has neither the tokens of layer {layer} nor its '{pooling or 'own'}' "
            f"vectors. It holds {stored}. "
            f"Run extract again with --layers {layer}, and --keep tokens or this --pooling."
        )
    if len(begun) == 1:
        return begun[0]
    return next((array for array in begun if not array.damage(deep=False)), begun[0])


class _OutputRows:
    """Which stored vector, of a sentence or of a span, each row of an output gets."""

    def __init__(self, vectors: Ints, edges: Ints) -> None:
        """`vectors` is (output rows,). Sentence i has the vectors from `edges[i]` on."""
        self._rows = np.argsort(vectors, kind="stable")
        self._vectors, self.edges = vectors[self._rows], edges
        self.before = np.searchsorted(self._vectors, edges)
        """(sentences + 1,) how many output rows the earlier sentences give."""

    def between(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """Return the output rows of sentences `start` to `stop`, and their vectors among those."""
        chosen = slice(self.before[start], self.before[stop])
        return self._rows[chosen], self._vectors[chosen] - self.edges[start]


def _spans_of(part: Part) -> Spans:
    if (spans := part.spans()) is None:
        raise LayerprobeError(
            f"/span finds no spans in {', '.join(part.names())}. It needs a table with a span "
            "column, and an encoder whose tokens have character offsets."
        )
    return spans


def vector_count(part: Part, variant: Variant) -> int:
    """Return how many vectors a variant gives: one for each input row, or for each of its spans."""
    return int((_spans_of(part).rows if variant.pooling.by_span else part.index("rows")).size)


class _VariantReader:
    """Reads some variants' vectors from a part, for any range of its stored sentences."""

    def __init__(self, part: Part, variants: Sequence[Variant]) -> None:
        self._part, self._variants = part, variants
        offsets = part.index("tokens/offsets")
        self.sentences = len(offsets) - 1
        self.rows = {SENTENCE: _OutputRows(part.index("rows"), np.arange(len(offsets)))}
        """The output rows of each axis that the variants' vectors are on."""
        if any(variant.pooling.by_span for variant in variants):
            spans = _spans_of(part)
            self.rows[SPANS] = _OutputRows(spans.rows.ravel(), spans.offsets)
        wanted = dict.fromkeys(
            pooled_layer for variant in variants for pooled_layer in variant.pooled_layers
        )
        ordered = sorted(wanted, key=lambda pooled_layer: pooled_layer.layer)
        arrays = map_concurrently(part.path, partial(_source, part), ordered)
        self._sources = dict(zip(ordered, arrays, strict=True))
        if any(
            pooler and pooler.drop_special and pooler.name == "first" for _, pooler, _ in wanted
        ):
            logger.warning(
                "With special tokens dropped, 'first' is the first word piece, not [CLS]."
            )
        pairs = {(layer.pooler, array.layout.axis) for layer, array in self._sources.items()}
        self._poolers = {
            (pooler, axis): TextPooler(pooler, part.tokenized(axis))
            for pooler, axis in pairs
            if pooler and axis not in self.rows
        }
        self._buffer = ReadBuffer()

    def block_edges(self) -> Ints:
        """Return the first sentence of each block that can be read at once, and then the end."""
        # The bytes that a sentence adds to a block: one layer's tokens, and its pooled vectors.
        rows, layouts = self.rows, [array.layout for array in self._sources.values()]
        widest = max((layout.row_bytes for layout in layouts if layout.axis not in rows), default=0)
        widths = [pooled_layer.width for pooled_layer in self._sources]
        per_row = 4 * max(*widths, sum(widths) // _BLOCKS_IN_ALL)
        size = self._part.index("tokens/offsets") * widest
        size = size + rows.get(SPANS, rows[SENTENCE]).before * per_row
        edges = np.searchsorted(size, np.arange(0, size[-1], BLOCK_BYTES))
        return np.unique([*edges, self.sentences])

    def thread_count(self) -> int:
        """Return how many threads should read blocks at once."""
        fewest = _URL_READERS if isinstance(self._part.path, Url) else 1
        return max(fewest, min(_MAX_READERS, (os.cpu_count() or 1) // 2, torch.get_num_threads()))

    def read(self, start: int, stop: int) -> Iterator[tuple[str, Tensor]]:
        """Yield each variant's axis, and its (sentences or spans, raw_width) vectors."""
        pooled = self._pooled(start, stop)
        for variant in self._variants:
            if not variant.pooling.by_span:
                yield SENTENCE, variant.assemble(pooled)
                continue
            # A layer such as `output` gives each span its sentence's vector.
            counts = torch.from_numpy(np.diff(self.rows[SPANS].edges[start : stop + 1]))
            pieces = {
                layer: pooled[layer] if layer.pooler else pooled[layer].repeat_interleave(counts, 0)
                for layer in variant.pooled_layers
            }
            yield SPANS, variant.assemble(pieces)

    def _pooled(self, start: int, stop: int) -> dict[PooledLayer, Tensor]:
        pooled: dict[PooledLayer, Tensor] = {}
        tokens: dict[str, Tensor] = {}
        for pooled_layer, array in self._sources.items():
            axis = array.layout.axis
            if axis in self.rows or pooled_layer.pooler is None:
                first, last = self.rows[axis].edges[[start, stop]].tolist()
                pooled[pooled_layer] = torch.from_numpy(array.read(first, last))
                continue
            if pooled_layer.layer not in tokens:
                first, last = self._part.index(f"{axis}/offsets")[[start, stop]].tolist()
                tokens = {
                    pooled_layer.layer: torch.from_numpy(array.read(first, last, self._buffer))
                }
            pool = self._poolers[pooled_layer.pooler, axis].at(start, stop, cpu())
            pooled[pooled_layer] = pool(tokens[pooled_layer.layer])
        return pooled


def read_vectors(
    part: Part,
    variants: Sequence[Variant],
    outputs: Sequence[NDArray[np.float32]],
    positions: Ints | None = None,
) -> None:
    """Fill each variant's (`vector_count`, raw_width) output, reading a layer once.

    The vectors are in the input's order, and a row's two spans follow each other. If the outputs
    are longer, the (`vector_count`,) `positions` say where in them each vector goes.
    """
    reader = _VariantReader(part, variants)

    def fill(bounds: tuple[int, int]) -> None:
        for (axis, found), output in zip(reader.read(*bounds), outputs, strict=True):
            targets, vectors = reader.rows[axis].between(*bounds)
            output[targets if positions is None else positions[targets]] = found.numpy()[vectors]

    with torch_workers(reader.thread_count()) as threads:
        list(threads.map(fill, pairwise(reader.block_edges().tolist())))


def stream_vectors(
    part: Part, variants: Sequence[Variant], size: int
) -> Iterator[tuple[Ints, Ints, list[Tensor]]]:
    """Yield the vectors of whole texts in the store's order, `size` distinct texts at a time.

    Each block is some input rows, the number of each one's text in the block, and each variant's
    (texts, raw_width) vectors.
    """
    reader = _VariantReader(part, variants)
    edges = reader.block_edges()

    def fill(outputs: list[Tensor], first: int, bounds: tuple[int, int]) -> None:
        for (_, found), output in zip(reader.read(*bounds), outputs, strict=True):
            output.numpy()[bounds[0] - first : bounds[1] - first] = found.numpy()

    for start in range(0, reader.sentences, size):
        stop = min(start + size, reader.sentences)
        inner = edges[(edges > start) & (edges < stop)].tolist()
        outputs = [torch.empty(stop - start, v.raw_width, dtype=torch.float32) for v in variants]
        with torch_workers(reader.thread_count()) as threads:
            list(threads.map(partial(fill, outputs, start), pairwise([start, *inner, stop])))
        yield *reader.rows[SENTENCE].between(start, stop), outputs


def chosen_tokens(part: Part, variant: Variant) -> ChosenTokens:
    """Return the tokens of a part that a variant's steps choose."""
    return choose_tokens(variant.pooling.token_steps, part.tokenized(TOKENS))


def empty_rows_note(part: Part, variant: Variant) -> str:
    """Return a clause on the rows in which a variant's steps choose no token, if there are any.

    Raise if all are such rows, or if a span is cut off.
    """
    if not (steps := variant.pooling.token_steps):
        return ""
    title = ", ".join(part.names())
    empty = chosen_tokens(part, variant).empty_rows(part.index("rows"), title, "row {}".format)
    if not len(empty):
        return ""
    return f"{len(empty)} row(s) have no token under {steps_label(steps)}, and so pool to zeros"


def pool_parts(
    parts: Sequence[Part], variant: Variant, out: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Fill `out` (vectors, width) with one variant's vectors, part after part, and return it.

    A pooling that must be fitted, such as SIF, is fitted on each part separately.
    """
    for name in (name for part in parts for name in part.names()):
        if variant.fitted and name.endswith(NAME_ENDINGS["query"]):
            raise LayerprobeError(
                f"{variant.pooling.label} cannot be fitted on {name}, whose vectors could then not "
                "be compared with the documents'. Use a pooling that fits nothing, or encode both "
                "with the model that `layerprobe export --run RUN` writes."
            )
    sizes = [vector_count(part, variant) for part in parts]
    for part, rows in zip(parts, np.split(out, np.cumsum(sizes)[:-1]), strict=True):
        if note := empty_rows_note(part, variant):
            logger.warning(f"{', '.join(part.names())}: {note}.")
        if not variant.fitted:
            read_vectors(part, [variant], [rows])
            continue
        raw, training = allocate_vectors((len(rows), variant.raw_width), None), part.training()
        read_vectors(part, [variant], [raw])
        if training is not None:
            training = np.repeat(training, len(rows) // len(training))  # a row may have two spans
        fit_on = np.arange(len(rows)) if training is None else np.flatnonzero(training)
        basis = "all rows, as there is no training split" if training is None else "training rows"
        logger.warning(f"{', '.join(part.names())}: {variant.pooling.label} is fitted on {basis}.")
        variant.finish(raw, fit_on, rows)
    return out
