"""Running a planned sweep in this process."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from layerprobe.core.console import notice, progress
from layerprobe.core.devices import CPU, choose_devices, free_memory
from layerprobe.evaluation.split import evaluate_split
from layerprobe.extraction.vectors import read_vectors
from layerprobe.pooling.variants import Variant
from layerprobe.report.heatmap import draw_heatmap
from layerprobe.results.reading import Results
from layerprobe.store.records import DamagedStore
from layerprobe.sweep.plan import Study, Sweep, Unit
from layerprobe.sweep.record import run_info

_FEATURES_SHARE = 0.4  # of free memory


def run_sweep(sweep: Sweep) -> Results:
    """Extract, then probe, one encoder at a time. Whatever happens, finished cells are listed."""
    folder, figure = sweep.folder, sweep.folder.path / "layers.png"
    folder.write_summary(sweep.cells, run_info(sweep))
    figure.unlink(missing_ok=True)  # it must never show an earlier command's scores
    try:
        for study in sweep.studies:
            _run_study(sweep, study)
    finally:
        folder.write_summary(sweep.cells, run_info(sweep))
    if others := folder.cell_count() - len({cell.key for cell in sweep.cells}):
        notice(f"{folder.path} also keeps {others} cell(s) that this command did not ask for.")
    results = Results(folder.path)
    draw_heatmap(results, figure)
    return results


def _run_study(sweep: Sweep, study: Study) -> None:
    extractor = study.extractor
    if study.needs:
        sweep.job(study, study.needs).run(deep=False)
        extractor.encoder.unload()
    else:
        notice(f"Nothing to extract or train for {extractor.encoder.label}: all cells are saved.")
    device = choose_devices(sweep.settings.device)[0]
    device = device if device.type == "cuda" else CPU  # steps this small are slower on MPS
    for unit in study.units:
        if not unit.pending:
            extractor.report(unit.corpus)
            continue
        with progress(f"Probing {unit.corpus.title}", len(unit.pending), "cells") as advance:
            for group in _groups(study, unit, device):
                _probe(sweep, study, unit, group, device, advance)


def _groups(study: Study, unit: Unit, device: torch.device) -> Iterator[list[Variant]]:
    """Variants of one width, as many as fit in memory together."""
    widths = {variant: variant.width(study.extractor.widths) for variant in unit.pending}
    for width, alike in groupby(sorted(widths, key=widths.__getitem__), widths.__getitem__):
        variants = list(alike)
        room = _FEATURES_SHARE * min(free_memory(device), free_memory(CPU))
        size = max(1, int(room // (4 * width * len(unit.corpus.rows))))
        for start in range(0, len(variants), size):
            yield variants[start : start + size]


def _features(sweep: Sweep, study: Study, unit: Unit, group: Sequence[Variant]) -> torch.Tensor:
    extractor, drop = study.extractor, sweep.settings.drop_special
    shape = (len(group), len(unit.corpus.rows), group[0].width(extractor.widths))
    features = np.empty(shape, np.float32)
    try:
        read_vectors(extractor.part(unit.corpus), group, list(features), drop)
    except DamagedStore as error:
        notice(f"{error.summary}; extracting it again.")
        extractor.repair(unit.corpus)
        read_vectors(extractor.part(unit.corpus), group, list(features), drop)
    return torch.from_numpy(features)


def _probe(
    sweep: Sweep,
    study: Study,
    unit: Unit,
    group: Sequence[Variant],
    device: torch.device,
    advance: Callable[[float], None],
) -> None:
    examples, features = unit.examples, _features(sweep, study, unit, group).to(device)
    classes = np.array(examples.classes, object)
    for outcome in evaluate_split(features, examples, sweep.protocol, sweep.settings.seed):
        predictions = zip(
            examples.source_rows[outcome.rows].tolist(),
            examples.splits[outcome.rows].tolist(),
            classes[examples.labels[outcome.rows]],
            classes[outcome.predictions],
            strict=True,
        )
        cell = unit.cells[group[outcome.variant]]
        sweep.folder.save(cell, outcome.metrics, outcome.penalty, predictions)
        advance(1)
