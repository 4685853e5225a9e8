"""Running a planned sweep in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.console import notice, progress
from layerprobe.core.devices import CPU, free_memory, probe_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.scratch import VECTORS_SHARE, room_for_vectors
from layerprobe.evaluation.variants import evaluate_variants, kind_of
from layerprobe.extraction.job import sources
from layerprobe.extraction.vectors import read_vectors
from layerprobe.extraction.words import read_word_vectors
from layerprobe.pooling.dominance import advice
from layerprobe.pooling.variants import Variant
from layerprobe.report.heatmap import draw_heatmap
from layerprobe.results.reading import Results
from layerprobe.store.records import DamagedStore
from layerprobe.sweep.cautions import dominance_in, pooling_notes, warn_of_dominance
from layerprobe.sweep.plan import Study, Sweep, Unit
from layerprobe.sweep.record import run_info


def run_sweep(sweep: Sweep) -> Results:
    """Run a sweep, and draw its figure. A task that fails joins `sweep.failures`."""
    folder, figure = sweep.folder, sweep.folder.path / "layers.png"
    figure.unlink(missing_ok=True)  # it must never show an earlier command's scores
    run_studies(sweep, sweep.studies)
    if others := folder.cell_count() - len(
        {cell.key for cell in sweep.cells if folder.result(cell)}
    ):
        notice(f"{folder.path} also keeps {others} cell(s) that this command did not ask for.")
    results = Results(folder.path)
    if not results.table.empty:
        draw_heatmap(results, figure)
    return results


def run_studies(sweep: Sweep, studies: Sequence[Study]) -> None:
    """Extract, then probe, one encoder at a time. Whatever happens, finished cells are listed."""
    sweep.folder.write_summary(sweep.cells, run_info(sweep))
    try:
        for study in studies:
            _run_study(sweep, study)
    finally:
        sweep.folder.write_summary(sweep.cells, run_info(sweep))


def _run_study(sweep: Sweep, study: Study) -> None:
    extractor, extracted = study.extractor, False
    if study.needs:
        try:
            if sweep.job(study, study.needs).missing():
                _ = extractor.encoder.networks
        except LayerprobeError as error:  # or every task would load it again, in vain
            sweep.failures[f"All tasks on {extractor.encoder.label}"] = str(error)
            return
        with suppress(LayerprobeError):  # then task by task, below, to find whose fault it is
            sweep.job(study, study.needs).run(deep=False)
            extracted = True
            extractor.encoder.unload()
    else:
        notice(f"Nothing to extract or train for {extractor.encoder.label}: all cells are saved.")
    for unit in study.units:
        if not unit.pending:
            extractor.report(unit.corpus)
            continue
        try:
            if not extracted:
                sweep.job(study, [(unit.corpus, unit.pending)]).run(deep=False)
            with progress(f"Probing {unit.corpus.title}", len(unit.pending), "cells") as advance:
                for group in _groups(unit, probe_device(sweep.settings.device)):
                    _probe(sweep, study, unit, group, advance)
        except (LayerprobeError, MemoryError, torch.OutOfMemoryError) as error:
            reason = (
                str(error)
                if isinstance(error, LayerprobeError)
                else f"Out of memory: {first_line(error)}."
            )
            sweep.failures[f"{unit.examples.task.name} on {extractor.encoder.label}"] = reason
            notice(f"{unit.corpus.title} failed; going on with the other tasks.")
    extractor.encoder.unload()
    warn_of_dominance(study, sweep.folder)


def _groups(unit: Unit, device: torch.device) -> Iterator[list[Variant]]:
    """Variants of one kind, as many as fit in memory together."""
    for _, alike in groupby(sorted(unit.pending, key=kind_of), kind_of):
        variants = list(alike)
        room = VECTORS_SHARE * min(free_memory(device), free_memory(CPU))
        width = variants[0].raw_width + variants[0].width * variants[0].fitted
        size = max(1, int(room // (4 * width * unit.examples.vector_count)))
        for start in range(0, len(variants), size):
            yield variants[start : start + size]


def _vectors(
    sweep: Sweep, study: Study, unit: Unit, group: Sequence[Variant]
) -> tuple[NDArray[np.float32], list[str]]:
    """The group's raw vectors, and notes on them."""
    extractor, shape = study.extractor, (len(group), unit.examples.vector_count, group[0].raw_width)
    vectors = room_for_vectors(shape, sweep.folder.path)

    def read() -> list[str]:
        part = extractor.part(unit.corpus)
        if unit.examples.words is None:
            read_vectors(part, group, list(vectors))
            return []
        bare = read_word_vectors(part, group, unit.examples, list(vectors))
        return [f"{bare} word(s) have no token, and so a vector of zeros"] * bool(bare)

    try:
        return vectors, read()
    except DamagedStore as error:
        notice(f"{error.summary}; extracting it again.")
        extractor.repair(unit.corpus, sources(unit.pending))
        return vectors, read()


def _probe(
    sweep: Sweep,
    study: Study,
    unit: Unit,
    group: Sequence[Variant],
    advance: Callable[[float], None],
) -> None:
    vectors, gaps = _vectors(sweep, study, unit, group)
    device = probe_device(sweep.settings.device)
    part, examples, folder = study.extractor.part(unit.corpus), unit.examples, sweep.folder
    for outcome in evaluate_variants(
        vectors, group, examples, sweep.protocol, sweep.settings.seed, device, folder.path
    ):
        variant = group[outcome.variant]
        cell, notes = unit.cells[variant], outcome.notes + pooling_notes(variant, part)
        if notes:
            notice(f"{cell.task}, layers {cell.layers}, {cell.pooling}: {'; '.join(notes)}.")
        found = dominance_in(variant, part, vectors[outcome.variant], unit.corpus.by_word)
        notes += gaps + [advice(*finding) for finding in found.items()]
        details = {"penalty": outcome.penalty, "note": "; ".join(notes), "dominance": found}
        folder.save(cell, outcome.metrics, details, outcome.prediction_rows(examples))
        advance(1)
