"""Running a planned sweep in this process."""

from collections.abc import Sequence
from contextlib import suppress

import torch

from layerprobe.core.console import notice, progress
from layerprobe.core.devices import probe_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.report.files import clear_report, write_report
from layerprobe.report.results import Results
from layerprobe.sweep.cautions import warn_of_dominance
from layerprobe.sweep.plan import Study, Sweep
from layerprobe.sweep.record import run_info
from layerprobe.sweep.scoring import groups, score_group


def run_sweep(sweep: Sweep) -> Results:
    """Run a sweep, and draw its figure. A task that fails joins `sweep.failures`."""
    folder = sweep.folder
    clear_report(folder.path)
    run_studies(sweep, sweep.studies)
    if others := folder.cell_count() - len(
        {cell.key for cell in sweep.cells if folder.result(cell)}
    ):
        notice(f"{folder.path} also keeps {others} cell(s) that this command did not ask for.")
    write_report(folder.path)
    return Results(folder.path)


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
                device, scratch = probe_device(sweep.settings.device), sweep.folder.path
                for group in groups(unit, device):
                    for cell in score_group(
                        extractor, unit, group, sweep.protocol, device, scratch
                    ):
                        sweep.folder.save(cell)
                        advance(1)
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
