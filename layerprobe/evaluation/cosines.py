"""Computes the cosines of queries and documents in blocks, and keeps each query's best."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints

if TYPE_CHECKING:
    from torch import Tensor

COSINES_AT_ONCE = 1 << 20
"""The size of a block, which bounds the memory of a search."""
DOCUMENTS_AT_ONCE = 2048
_PLACE_BITS = 32
_NOTHING = int(np.iinfo(np.int64).min)


class DocumentVectors(NamedTuple):
    """The vectors of some documents. Those with the same text share one, so that they tie."""

    documents: Ints
    """(documents,) their positions in the corpus."""
    rows: Ints
    """(documents,) the row of each in `vectors`."""
    vectors: Sequence[Tensor]
    """(rows, width) for each variant."""


class CosineBlock(NamedTuple):
    """One variant's cosines between some queries and some documents."""

    variant: int
    queries: slice
    documents: Ints
    """(documents,) their positions in the corpus."""
    cosines: Tensor
    """(queries, documents) in float32, which is what trec_eval compares."""


Cosines = Callable[[], Iterable[CosineBlock]]
"""Yields the cosine of every query with every document, once for each variant."""


def query_slices(queries: int, documents: int) -> Iterator[slice]:
    """Divide the queries into slices whose cosines with so many documents make a block."""
    size = max(1, COSINES_AT_ONCE // documents)
    return (slice(start, start + size) for start in range(0, queries, size))


def dense_cosines(
    queries: Sequence[Tensor], blocks: Iterable[DocumentVectors], device: torch.device
) -> Iterator[CosineBlock]:
    """Yield the cosines of each variant's (queries, width) vectors with every document.

    They are computed in float64 and then rounded, so that equal vectors tie in any block and on any
    device. A zero vector has a cosine of 0.
    """
    unit_queries = [_unit(vectors, device) for vectors in queries]
    for block in blocks:
        rows = torch.from_numpy(block.rows).to(device)
        for variant, of_queries in enumerate(unit_queries):
            of_documents = _unit(block.vectors[variant], device)
            for some in query_slices(len(of_queries), len(rows)):
                cosines = (of_queries[some] @ of_documents.T).float()
                yield CosineBlock(variant, some, block.documents, cosines.index_select(1, rows))


def in_blocks(vectors: Tensor) -> Iterator[DocumentVectors]:
    """Divide (variants, documents, width) vectors that are in memory into blocks."""
    for start in range(0, vectors.shape[1], DOCUMENTS_AT_ONCE):
        some = vectors[:, start : start + DOCUMENTS_AT_ONCE]
        rows = np.arange(some.shape[1])
        yield DocumentVectors(start + rows, rows, list(some))


def _unit(vectors: Tensor, device: torch.device) -> Tensor:
    vectors = vectors.to(device).double()
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors / lengths.where(lengths > 0, 1)


def best_documents(
    blocks: Iterable[CosineBlock], queries: int, tie_order: Ints, depth: int
) -> dict[int, Ints]:
    """Return each variant's (queries, depth) positions of the best documents, the best first.

    `tie_order` has all the documents' positions. Of two with equal cosines, the later there wins.
    """
    depth, places = min(depth, len(tie_order)), np.argsort(tie_order)
    best: dict[int, Tensor] = {}
    for block in blocks:
        device = block.cosines.device
        if block.variant not in best:
            best[block.variant] = torch.full((queries, depth), _NOTHING, device=device)
        keys = _sort_keys(block.cosines, torch.from_numpy(places[block.documents]).to(device))
        so_far = best[block.variant][block.queries]
        so_far.copy_(torch.cat([so_far, keys], 1).topk(depth).values)
    return {
        variant: tie_order[keys.cpu().numpy() % (1 << _PLACE_BITS)]
        for variant, keys in best.items()
    }


def _sort_keys(cosines: Tensor, places: Tensor) -> Tensor:
    """Return int64 keys that sort as (cosine, place) does, since `topk` breaks ties at random.

    The bits of a float32 without its sign, read as an integer, sort as its size does.
    """
    keys = cosines.abs().view(torch.int32).mul_(cosines.sign().int()).long()
    return keys.mul_(1 << _PLACE_BITS).add_(places)
