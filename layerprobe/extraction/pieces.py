"""Cutting a part's missing shards into pieces that different processes can write."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from layerprobe.core.ragged import Ints
from layerprobe.extraction.corpus import Corpus, CorpusPlan, make_plan
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.pipeline import OutputArrays, Shards, batches_of, begun, layout_for
from layerprobe.store.index import write_index
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.part import ArrayName, Part

MIN_BATCHES = 8  # in a piece, since neighbours both compute the batch between them
_MAX_WORK = 1.3  # of all pieces together, over that of a single process
_FINER = 6  # shards to a piece, where arrays cannot have the same boundaries


@dataclass(frozen=True)
class Piece:
    """Shards that need much the same batches. No other piece has any of them."""

    shards: Shards
    tokens: int
    """In those batches."""

    def left(self, part: Part) -> Shards:
        """The shards that an interrupted writer did not finish."""
        arrays = {name: begun(part, name) for name in self.shards}
        return {
            name: [shard for shard in own if arrays[name].shard_damage(shard, deep=True)]
            for name, own in self.shards.items()
        }


def prepare(
    extractor: Extractor,
    corpus: Corpus,
    names: OutputArrays,
    wide: Collection[ArrayName],
    count: int,
) -> list[Piece]:
    """Write a part's index, declare its arrays, and cut what they lack into about `count` pieces.

    The arrays in `wide` have overflowed, and are declared again. Nothing may be writing to them.
    """
    encoder, part = extractor.encoder, extractor.part(corpus)
    plan = make_plan(corpus, encoder)
    extractor.declare(part, plan, corpus)
    if part.index_damage():
        write_index(part.path, plan.text, plan.rows, plan.axes)
    bounds = batches_of(plan, encoder, names)
    count = 1 if encoder.stateful else max(1, min(count, (len(bounds) - 1) // MIN_BATCHES))
    dtypes = {name: "float32" if name in wide else extractor.settings.dtype for name in names}
    fresh = {n: layout_for(plan, encoder.layer_spec, n.layer, names[n], dtypes[n]) for n in names}
    mixed = count > 1 and len({layout.axis for layout in fresh.values()}) > 1
    for name in names:
        if name in wide or part.array(name) is None:
            part.create_array(name, refined(fresh[name], count * (_FINER if mixed else 1)))
    arrays = {name: begun(part, name) for name in names}
    missing = {name: array.damage(deep=True) for name, array in arrays.items()}
    return cut(plan, bounds, {name: each.layout for name, each in arrays.items()}, missing, count)


def refined(layout: ArrayLayout, shards: int) -> ArrayLayout:
    """`layout`, or if it has too few shards to share out, one with about `shards`."""
    rows = max(1, -(-layout.rows // shards))
    if layout.shard_rows <= rows or shards == 1:
        return layout
    chunks = -(-rows // layout.chunk_rows)
    chunk_rows = -(-rows // chunks)
    return replace(layout, chunk_rows=chunk_rows, shard_rows=chunks * chunk_rows)


def cut(
    plan: CorpusPlan,
    bounds: Ints,
    layouts: Mapping[ArrayName, ArrayLayout],
    missing: Shards,
    count: int,
) -> list[Piece]:
    """At most `count` pieces; fewer if more would compute too many batches twice.

    Pieces follow the array with the fewest shards. Any other shard joins the nearest of those.
    """
    layouts = {name: layouts[name] for name in missing if missing[name]}
    if not layouts:
        return []
    offsets = plan.offsets[bounds]
    spans = {name: _spans(plan, bounds, layout) for name, layout in layouts.items()}
    anchors = min(spans.values(), key=len)
    middles = offsets[anchors].mean(1)
    # For each shard, the middle of its anchor, as a share of the text.
    places = {
        name: middles[np.abs(offsets[each].mean(1)[:, None] - middles).argmin(1)]
        / (offsets[-1] + 1)
        for name, each in spans.items()
    }

    def pieces(count: int) -> list[Piece]:
        bins: defaultdict[int, dict[ArrayName, list[int]]] = defaultdict(dict)
        for name in layouts:
            for shard in sorted(missing[name]):
                bins[int(places[name][shard] * count)].setdefault(name, []).append(shard)
        return [Piece(shards, tokens(shards)) for shards in bins.values()]

    def tokens(shards: Shards) -> int:
        needed = np.zeros(len(bounds) - 1, bool)
        for name, own in shards.items():
            for first, stop in spans[name][list(own)]:
                needed[first:stop] = True
        return int(np.diff(offsets)[needed].sum())

    allowed = _MAX_WORK * pieces(1)[0].tokens
    while sum(piece.tokens for piece in pieces(count)) > allowed:
        count = count * 3 // 4
    return pieces(count)


def _spans(plan: CorpusPlan, bounds: Ints, layout: ArrayLayout) -> Ints:
    """(shards, 2) each shard's first batch, and the batch after its last."""
    edges = plan.edges[layout.axis][bounds]
    first, stop = np.array([layout.span(shard) for shard in range(layout.shards)]).T
    return np.stack([np.searchsorted(edges, first, "right") - 1, np.searchsorted(edges, stop)], 1)
