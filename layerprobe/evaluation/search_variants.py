"""Scores variants on a search, from raw vectors that are streamed a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.core.scratch import allocate_vectors
from layerprobe.datasets.documents import Documents
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import CosineBlock, DocumentVectors, dense_cosines
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.schemes import check_finite
from layerprobe.evaluation.variants import FITTED_DOCUMENTS, MIX_NOTE, evaluate_cosines
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant

if TYPE_CHECKING:
    from torch import Tensor

DocumentReader = Callable[[], Iterable[DocumentVectors]]
"""Reads the raw vectors of the whole corpus once more, for each of some variants."""


def search_variants(
    queries: NDArray[np.float32],
    read_documents: DocumentReader,
    variants: Sequence[Variant],
    examples: Examples,
    protocol: Protocol,
    device: torch.device,
    scratch: Path,
) -> Iterator[Outcome]:
    """Yield each variant's outcome, with the `step_parameters` that were fitted on the corpus.

    `queries` is (variants, queries, raw_width), for variants of one `group_key`. The corpus is read
    once, or twice if their pooling is fitted. `scratch` takes a sample that does not fit in memory.
    """
    documents, first, notes = examples.documents, variants[0], []
    assert documents is not None
    for of_variant in queries:
        check_finite(of_variant, examples)

    def checked_blocks() -> Iterator[DocumentVectors]:
        for block in read_documents():
            _check_finite(block, examples.task.name, documents)
            yield block

    parameters: list[list[StepParameters]] = [[] for _ in variants]
    if first.fitted:
        parameters = _fit_steps(variants, checked_blocks(), documents, scratch)
        if len(documents) > FITTED_DOCUMENTS:
            notes.append(f"the pooling is fitted on {FITTED_DOCUMENTS:,} random documents")
    if first.mixed:
        notes.append(MIX_NOTE)

    def finished(raw: Iterable[Tensor]) -> list[Tensor]:
        return list(map(_final_vectors, variants, raw, parameters))

    def cosines() -> Iterator[CosineBlock]:
        blocks = (block._replace(vectors=finished(block.vectors)) for block in checked_blocks())
        return dense_cosines(finished(map(torch.from_numpy, queries)), blocks, device)

    for outcome in evaluate_cosines(cosines, examples, protocol):
        of_variant = queries[outcome.variant]
        found = list(notes)
        if zeros := int((~of_variant.any(1)).sum()):
            found.append(f"{zeros} query(s) have a zero vector, and so tie with every document")
        yield replace(outcome, notes=found, step_parameters=parameters[outcome.variant])


def _fit_steps(
    variants: Sequence[Variant],
    blocks: Iterable[DocumentVectors],
    documents: Documents,
    scratch: Path,
) -> list[list[StepParameters]]:
    """Fit each variant's pooling on the corpus, or on a fixed sample of a large one."""
    chosen = documents.sample(FITTED_DOCUMENTS, 0)
    places = np.full(len(documents), -1)
    places[chosen] = np.arange(len(chosen))
    sample = allocate_vectors((len(variants), len(chosen), variants[0].raw_width), scratch)
    for block in blocks:
        targets = places[block.documents]
        for raw, vectors in zip(sample, block.vectors, strict=True):
            raw[targets[targets >= 0]] = vectors.numpy()[block.rows[targets >= 0]]
    rows = np.arange(len(chosen))
    return [variant.fit(raw, rows) for variant, raw in zip(variants, sample, strict=True)]


def _final_vectors(variant: Variant, raw: Tensor, parameters: Sequence[StepParameters]) -> Tensor:
    vectors = variant.final_vectors(raw, parameters)
    return vectors.unflatten(1, (variant.mixed, -1)).mean(1) if variant.mixed else vectors


def _check_finite(block: DocumentVectors, task: str, documents: Documents) -> None:
    for vectors in block.vectors:
        is_bad = ~np.isfinite(vectors.numpy()).all(1)[block.rows]
        if is_bad.any():
            text = documents.texts[block.documents[is_bad.argmax()]]
            raise LayerprobeError(
                f"{task}: the vector of the document {text!r:.80} holds NaN or infinite values. "
                "Check the encoder, and how it pools empty text."
            )
