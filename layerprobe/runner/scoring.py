"""Reads some layers' pooled vectors from the store, trains their probes, and yields the scores."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.analysis.intervals import add_intervals, cka_arrays
from layerprobe.core.devices import cpu, free_memory
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger
from layerprobe.core.ragged import Ints
from layerprobe.core.scratch import VECTORS_SHARE, allocate_vectors
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.evaluation.cosines import DOCUMENTS_AT_ONCE, DocumentVectors
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.schemes import check_finite, evaluate_without_vectors
from layerprobe.evaluation.search_variants import search_variants
from layerprobe.evaluation.variants import (
    alike_variants,
    evaluate_cosines,
    evaluate_texts,
    evaluate_variants,
    final_steps,
    vector_bytes,
)
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.vectors import read_vectors, stream_vectors
from layerprobe.extraction.word_vectors import read_word_vectors
from layerprobe.pooling.dominance import describe_dominance
from layerprobe.pooling.variants import Variant
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.results.cell import CellResult
from layerprobe.runner.diagnostics import dominance_in, pooling_notes, step_notes
from layerprobe.runner.sweep_plan import TaskPlan
from layerprobe.runner.transfers import score_targets
from layerprobe.trained.cells import with_probe
from layerprobe.trained.steps import with_steps
from layerprobe.trained.token_sample import TokenSample


def groups(task_plan: TaskPlan, device: torch.device) -> Iterator[list[Variant]]:
    """Yield the unfinished variants in groups that can be scored together, and fit in memory."""
    for variants in alike_variants(task_plan.pending):
        budget = VECTORS_SHARE * min(free_memory(device), free_memory(cpu()))
        plans = [plan for plan in task_plan.with_targets if plan.pending]
        size = max(1, int(budget // sum(vector_bytes(variants[0], p.examples) for p in plans)))
        for start in range(0, len(variants), size):
            yield variants[start : start + size]


def _vectors(
    extractor: Extractor, task_plan: TaskPlan, group: Sequence[Variant], scratch: Path
) -> tuple[NDArray[np.float32], list[str]]:
    """Return the group's (variants, sentences, raw_width) vectors, and notes on them.

    The sentences of the plan's targets follow its own. Those that are not read are zeros.
    """
    edges = np.cumsum([plan.examples.vector_count for plan in task_plan.with_targets])
    everything = allocate_vectors((len(group), edges[-1], group[0].raw_width), scratch)
    vectors, *of_targets = np.split(everything, edges[:-1], 1)
    for target, of_target in zip(task_plan.targets, of_targets, strict=True):
        wanted = {v: out for v, out in zip(group, of_target, strict=True) if v in target.pending}
        of_target[:] = 0  # a variant whose cell is saved need not be in the store
        read_vectors(extractor.part(target.corpus), list(wanted), list(wanted.values()))
        for out in wanted.values():
            check_finite(out, target.examples)

    examples, corpora = task_plan.examples, task_plan.corpus.with_others
    if examples.words is not None:
        bare = read_word_vectors(extractor.part(corpora[0]), group, examples, list(vectors))
        notes = [f"{bare} word(s) have no token, and so a vector of zeros"] if bare else []
        return everything, notes
    if task_plan.reads_selection:
        vectors[:] = 0
        part = extractor.part(task_plan.corpus_to_read)
        read_vectors(part, group, list(vectors), _selected_vectors(task_plan))
        return everything, []
    if examples.documents is not None:  # those are streamed later
        corpora = corpora[:1]
    stops = np.cumsum([len(corpus.rows) for corpus in corpora])
    for corpus, piece in zip(corpora, np.split(vectors, stops[:-1], 1), strict=True):
        read_vectors(extractor.part(corpus), group, list(piece))
    return everything, []


def _selected_vectors(task_plan: TaskPlan) -> Ints:
    """Return the positions among a task's vectors of those that its `selection` gives."""
    assert task_plan.selection is not None and task_plan.selection.selected_from is not None
    rows, per_row = task_plan.selection.selected_from.rows, task_plan.examples.spans_per_text
    return (per_row * rows[:, None] + np.arange(per_row)).ravel()


def _evaluate_without_store(task_plan: TaskPlan, device: torch.device, scratch: Path) -> Outcome:
    """Return the outcome of a control that ignores the encoder."""
    examples, protocol, seed = task_plan.examples, task_plan.protocol, task_plan.seed
    if task_plan.vectorize is None:
        return evaluate_without_vectors(examples, protocol, seed)
    if examples.documents is not None:
        text_cosines = CONTROLS[task_plan.role].text_cosines
        assert text_cosines is not None, f"control {task_plan.role} cannot search"
        cosines = partial(text_cosines, examples.sentences, examples.documents.texts)
        (outcome,) = evaluate_cosines(cosines, examples, protocol)
        return outcome
    texts = [text for plan in task_plan.with_targets for text in plan.examples.plain_texts()]
    return evaluate_texts(task_plan.vectorize, texts, examples, protocol, seed, device, scratch)


def _evaluate_from_store(
    extractor: Extractor,
    task_plan: TaskPlan,
    group: Sequence[Variant],
    vectors: NDArray[np.float32],
    device: torch.device,
    scratch: Path,
    checkpoints: Checkpoints,
) -> Iterator[Outcome]:
    """Yield the group's outcomes on its `vectors`. Any documents are streamed from the store."""
    examples, protocol = task_plan.examples, task_plan.protocol
    if examples.documents is None:
        seed, siblings = task_plan.seed, len(task_plan.cells)
        return evaluate_variants(
            vectors, group, examples, protocol, seed, device, scratch, checkpoints, siblings
        )
    (documents,) = task_plan.corpus.others
    part = extractor.part(documents)

    def read_documents() -> Iterator[DocumentVectors]:
        return starmap(DocumentVectors, stream_vectors(part, group, DOCUMENTS_AT_ONCE))

    return search_variants(vectors, read_documents, group, examples, protocol, device, scratch)


def score_group(
    extractor: Extractor,
    task_plan: TaskPlan,
    group: Sequence[Variant],
    device: torch.device,
    scratch: Path,
) -> Generator[CellResult, None, None]:
    """Yield each cell as it finishes, and drop its checkpoint when the next is asked for.

    `scratch` takes vectors that do not fit in memory, and checkpoints that the store refuses.
    """
    examples, protocol = task_plan.examples, task_plan.protocol
    unfinished = [
        target for target in task_plan.targets if not set(group).isdisjoint(target.pending)
    ]
    task_plan = replace(task_plan, targets=unfinished)
    if not task_plan.reads_store:
        outcome = _evaluate_without_store(task_plan, device, scratch)
        details = {"note": "", "converged": outcome.converged}
        for variant in group:
            if variant not in task_plan.saved:
                yield add_intervals(task_plan.cells[variant], outcome, examples, details, {})
            yield from score_targets(task_plan, variant, outcome)
        return
    folders = [extractor.path / "checkpoints", scratch / "checkpoints"]
    keys = [task_plan.cells[variant].key for variant in group]
    with closing(Checkpoints(keys, folders)) as checkpoints:
        # A process may have been killed between saving a cell and dropping its checkpoint.
        finished = task_plan.cells.keys() - set(task_plan.pending)
        checkpoints.remove([task_plan.cells[variant].key for variant in finished])
        vectors, gaps = _vectors(extractor, task_plan, group, scratch)
        part = extractor.part(task_plan.corpus_to_read)
        token_sample = TokenSample(examples, extractor.part(task_plan.corpus))
        said_of_heads: list[list[str]] = []
        for outcome in _evaluate_from_store(
            extractor, task_plan, group, vectors, device, scratch, checkpoints
        ):
            variant, raw = group[outcome.variant], vectors[outcome.variant, : examples.vector_count]
            steps = [] if task_plan.role else final_steps(variant, raw, examples, outcome)
            cell = task_plan.cells[variant]
            notes = outcome.notes + pooling_notes(variant, part) + step_notes(variant, part, steps)
            if notes and not task_plan.role and not (variant.has_heads and notes in said_of_heads):
                text = f"{cell.task}, layers {cell.layers}, {cell.pooling}: {'; '.join(notes)}."
                if variant.has_heads:  # there may be hundreds
                    said_of_heads.append(list(notes))
                    text += " See results.csv for other heads with this note."
                logger.warning(text)
            used = raw
            if task_plan.selection and not variant.fitted:  # the same, whichever part was read
                used = raw[_selected_vectors(task_plan)]
            found = dominance_in(variant, part, used, task_plan.corpus.by_word)
            notes += gaps + [
                describe_dominance(*finding, cell.pooling) for finding in found.items()
            ]
            details = {"note": "; ".join(notes), "dominance": found, "converged": outcome.converged}
            if variant not in task_plan.saved:
                arrays = cka_arrays(variant, raw, examples.spans_per_text, steps)
                result = add_intervals(cell, outcome, examples, details, arrays)
                if not task_plan.role:
                    final = outcome.final_probe() if outcome.final_probe else None
                    result = with_steps(result, steps)
                    result = with_probe(result, final, examples, protocol, variant, steps, part)
                    result = token_sample.add_scores(result, variant)
                yield result
            yield from score_targets(task_plan, variant, outcome)
            checkpoints.forget(outcome.variant)
