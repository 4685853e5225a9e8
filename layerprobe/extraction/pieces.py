"""Creates a corpus's empty arrays, and divides their missing shards among workers, in pieces."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from layerprobe.core.ragged import Ints
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus_plan import CorpusPlan
from layerprobe.extraction.pipeline import (
    OutputArrays,
    Shards,
    batches_of,
    declared_array,
    layout_for,
)
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.part import ArrayName, Part

MIN_BATCHES = 8  # in a piece, since neighbours both compute the batch between them
SHARDS_PER_PIECE = 6  # where arrays are on different axes, and so cannot end at the same sentences
_MAX_WORK = 1.3  # of all pieces together, over that of a single process


@dataclass(frozen=True)
class Piece:
    """Shards that need much the same batches, and are written together. No other piece has them."""

    shards: Shards
    tokens: int
    """How many tokens those batches have."""

    def unfinished_shards(self, part: Part) -> Shards:
        """Return the shards that are still to write, as an earlier attempt may have done some."""
        arrays = {name: declared_array(part, name) for name in self.shards}
        return {
            name: [shard for shard in shards if arrays[name].shard_damage(shard, deep=True)]
            for name, shards in self.shards.items()
        }


def declare_arrays(
    part: Part,
    plan: CorpusPlan,
    encoder: Encoder,
    names: OutputArrays,
    dtype: str,
    overflowed: Collection[ArrayName],
    count: int,
) -> list[Piece]:
    """Declare the new arrays among `names`, and return what they all lack in up to `count` pieces.

    The arrays in `overflowed` are declared again as float32. Nothing may be writing to them.
    """
    bounds = batches_of(plan, encoder, names)
    count = 1 if encoder.stateful else max(1, min(count, (len(bounds) - 1) // MIN_BATCHES))
    new_layouts = {
        name: layout_for(
            plan, encoder.layer_spec, name.layer, pooler, "float32" if name in overflowed else dtype
        )
        for name, pooler in names.items()
    }
    shards = count
    if count > 1 and len({layout.axis for layout in new_layouts.values()}) > 1:
        shards *= SHARDS_PER_PIECE
    for name, layout in new_layouts.items():
        if name in overflowed or part.array(name) is None:
            part.create_array(name, with_enough_shards(layout, shards))
    arrays = {name: declared_array(part, name) for name in names}
    layouts = {name: array.layout for name, array in arrays.items()}
    missing = {name: array.damage(deep=True) for name, array in arrays.items()}
    return cut_into_pieces(plan, bounds, layouts, missing, count)


def with_enough_shards(layout: ArrayLayout, shards: int) -> ArrayLayout:
    """Return `layout`, or if it has too few shards to share out, one with about `shards`."""
    rows = max(1, math.ceil(layout.rows / shards))
    if layout.shard_rows <= rows or shards == 1:
        return layout
    chunks = math.ceil(rows / layout.chunk_rows)
    chunk_rows = math.ceil(rows / chunks)
    return replace(layout, chunk_rows=chunk_rows, shard_rows=chunks * chunk_rows)


def cut_into_pieces(
    plan: CorpusPlan,
    bounds: Ints,
    layouts: Mapping[ArrayName, ArrayLayout],
    missing: Shards,
    count: int,
) -> list[Piece]:
    """Cut `missing` into `count` pieces, or fewer if those would compute too many batches twice.

    `bounds` is (batches + 1,): the first sentence of each batch. Pieces follow the array with the
    fewest shards, which are the anchors. Any other shard joins the nearest anchor.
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
        name: middles[np.abs(offsets[batches].mean(1)[:, None] - middles).argmin(1)]
        / (offsets[-1] + 1)
        for name, batches in spans.items()
    }

    def pieces(count: int) -> list[Piece]:
        bins: defaultdict[int, dict[ArrayName, list[int]]] = defaultdict(dict)
        for name in layouts:
            for shard in sorted(missing[name]):
                bins[int(places[name][shard] * count)].setdefault(name, []).append(shard)
        return [Piece(shards, tokens(shards)) for shards in bins.values()]

    def tokens(shards: Shards) -> int:
        needed = np.zeros(len(bounds) - 1, bool)
        for name, numbers in shards.items():
            for first, stop in spans[name][list(numbers)]:
                needed[first:stop] = True
        return int(np.diff(offsets)[needed].sum())

    allowed = _MAX_WORK * pieces(1)[0].tokens
    while sum(piece.tokens for piece in pieces(count)) > allowed:
        count = count * 3 // 4
    return pieces(count)


def _spans(plan: CorpusPlan, bounds: Ints, layout: ArrayLayout) -> Ints:
    """Return (shards, 2): each shard's first batch, and the batch after its last."""
    edges = plan.edges[layout.axis][bounds]
    first, stop = np.array([layout.span(shard) for shard in range(layout.shards)]).T
    return np.stack([np.searchsorted(edges, first, "right") - 1, np.searchsorted(edges, stop)], 1)
