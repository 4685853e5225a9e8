"""Reads some layers' pooled vectors from the store, trains their probes, and yields the scores."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.analysis.intervals import add_intervals, cka_arrays
from layerprobe.core.devices import CPU, free_memory
from layerprobe.core.messages import logger
from layerprobe.core.scratch import VECTORS_SHARE, allocate_vectors
from layerprobe.evaluation.schemes import evaluate_without_vectors
from layerprobe.evaluation.variants import alike_variants, evaluate_variants, vector_bytes
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.vectors import read_vectors
from layerprobe.extraction.word_vectors import read_word_vectors
from layerprobe.pooling.dominance import describe_dominance
from layerprobe.pooling.variants import Variant
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.results.cell import CellResult
from layerprobe.runner.diagnostics import dominance_in, pooling_notes
from layerprobe.runner.sweep_plan import TaskPlan


def groups(task_plan: TaskPlan, device: torch.device) -> Iterator[list[Variant]]:
    """Yield the unfinished variants in groups that can be scored together, and fit in memory."""
    for variants in alike_variants(task_plan.pending):
        budget = VECTORS_SHARE * min(free_memory(device), free_memory(CPU))
        size = max(1, int(budget // vector_bytes(variants[0], task_plan.examples)))
        for start in range(0, len(variants), size):
            yield variants[start : start + size]


def _vectors(
    extractor: Extractor, task_plan: TaskPlan, group: Sequence[Variant], scratch: Path
) -> tuple[NDArray[np.float32], list[str]]:
    """Return the group's (variants, sentences, raw_width) vectors, and notes on them."""
    shape = len(group), task_plan.examples.vector_count, group[0].raw_width
    vectors = allocate_vectors(shape, scratch)

    def read() -> list[str]:
        part = extractor.part(task_plan.corpus)
        if task_plan.examples.words is None:
            read_vectors(part, group, list(vectors))
            return []
        bare = read_word_vectors(part, group, task_plan.examples, list(vectors))
        return [f"{bare} word(s) have no token, and so a vector of zeros"] if bare else []

    return vectors, read()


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
    if not task_plan.kind.uses_vectors:
        outcome = evaluate_without_vectors(examples, protocol, task_plan.seed)
        for variant in group:
            yield add_intervals(task_plan.cells[variant], outcome, examples, {"note": ""}, {})
        return
    folders = [extractor.path / "checkpoints", scratch / "checkpoints"]
    keys = [task_plan.cells[variant].key for variant in group]
    with closing(Checkpoints(keys, folders)) as checkpoints:
        # A process may have been killed between saving a cell and dropping its checkpoint.
        finished = task_plan.cells.keys() - set(task_plan.pending)
        checkpoints.remove([task_plan.cells[variant].key for variant in finished])
        vectors, gaps = _vectors(extractor, task_plan, group, scratch)
        part = extractor.part(task_plan.corpus)
        for outcome in evaluate_variants(
            vectors,
            group,
            examples,
            protocol,
            task_plan.seed,
            device,
            scratch,
            checkpoints,
            len(task_plan.cells),
        ):
            variant, raw = group[outcome.variant], vectors[outcome.variant]
            cell, notes = task_plan.cells[variant], outcome.notes + pooling_notes(variant, part)
            if notes and not task_plan.role:
                logger.warning(
                    f"{cell.task}, layers {cell.layers}, {cell.pooling}: {'; '.join(notes)}."
                )
            found = dominance_in(variant, part, raw, task_plan.corpus.by_word)
            notes += gaps + [describe_dominance(*finding) for finding in found.items()]
            details = {"note": "; ".join(notes), "dominance": found, "converged": outcome.converged}
            arrays = cka_arrays(variant, raw, examples.spans_per_text)
            yield add_intervals(cell, outcome, examples, details, arrays)
            checkpoints.forget(outcome.variant)
