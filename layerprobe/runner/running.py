"""Running a planned sweep or extraction, in this process or with a cluster's help."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from layerprobe.core.failures import TASK_ERRORS, reason_for
from layerprobe.core.memory import memory_cap
from layerprobe.core.messages import logger, warn
from layerprobe.cost.estimate import Estimate
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.extractor import CannotLoad
from layerprobe.extraction.job import ExtractionJob
from layerprobe.report.files import clear_report, write_report
from layerprobe.report.results import Results, results_of
from layerprobe.results.reading import Run
from layerprobe.runner.cluster.errand import ClusterError
from layerprobe.runner.diagnostics import dominance_warnings
from layerprobe.runner.executors import LocalExecutor, place_for
from layerprobe.runner.grid import EncoderPlan, SweepPlan, TaskPlan
from layerprobe.runner.run_info import run_info
from layerprobe.store.cache import using_store


def run_extraction(job: ExtractionJob, encoder: EncoderName) -> None:
    """Do the job of `extract`, which was planned for `encoder`."""
    Estimate(job.extractor.settings, [job]).check()
    with (
        place_for(job.extractor.settings, [encoder]) as place,
        using_store(job.extractor.path),
        place.using(job.extractor, encoder),
    ):
        job.run(deep=True)


def run_sweep(sweep: SweepPlan) -> Results:
    """Run a sweep, and write its report. A task that fails joins `sweep.failures`."""
    folder = sweep.folder
    sweep.estimate(sweep.studies).check()
    clear_report(folder.path)
    run = _run_checked(sweep, sweep.studies)
    if others := folder.cell_count() - len(
        {cell.key for cell in sweep.cells if folder.result(cell)}
    ):
        logger.info(f"{folder.path} also keeps {others} cell(s) that this command did not ask for.")
    results = results_of(run)
    if run.is_latest():
        write_report(results)
    if not run.is_latest():  # also if that sweep came while the report was being written
        logger.warning(
            f"Another sweep is using {folder.path} too, so results.csv and the report there may "
            "show that one. No cell is lost: run this command again to list its own, and give "
            "sweeps that run at the same time an --out each."
        )
    return results


def run_studies(sweep: SweepPlan, studies: Sequence[EncoderPlan]) -> Run:
    """Run some of a sweep's studies, if those fit."""
    sweep.estimate(studies).check()
    return _run_checked(sweep, studies)


def _run_checked(sweep: SweepPlan, studies: Sequence[EncoderPlan]) -> Run:
    """Extract, then probe, one encoder at a time. Whatever happens, finished cells are listed."""
    encoders = [study.entry.encoder for study in studies]
    with ExitStack() as stack:
        place = stack.enter_context(place_for(sweep.settings, encoders))
        stack.enter_context(memory_cap(sweep.settings.memory))
        for study in studies:  # those whose turn is still to come, too
            stack.enter_context(using_store(study.extractor.path))
        sweep.folder.write_summary(sweep.cells, run_info(sweep))
        try:
            for study in studies:
                with place.using(study.extractor, study.entry.encoder):
                    _run_study(sweep, study, place)
        finally:
            summary = sweep.folder.write_summary(sweep.cells, run_info(sweep))
    return Run(sweep.folder.path, summary)


def _run_study(sweep: SweepPlan, study: EncoderPlan, place: LocalExecutor) -> None:
    extractor, units = study.extractor, [unit for unit in study.units if unit.pending]
    label = extractor.encoder.label

    def fail(unit: TaskPlan, reason: str) -> None:
        sweep.failures[f"{unit.examples.task.name} on {label}"] = reason
        logger.warning(f"{unit.corpus.title} failed; going on with the other tasks.")

    if not units:
        logger.info(f"Nothing to extract or train for {label}: all cells are saved.")
    for corpus in {id(u.corpus): u.corpus for u in study.units if not u.pending}.values():
        extractor.report(corpus)
    try:
        if _extract(sweep, study) is not None:  # then task by task, to find whose fault it is
            reasons = [(unit, _extract(sweep, replace(study, units=[unit]))) for unit in units]
            units = [unit for unit, reason in reasons if reason is None]
            for unit, reason in reasons:
                if reason is not None:
                    fail(unit, reason)
    except CannotLoad as error:  # or every task would load it again, in vain
        sweep.failures[f"All tasks on {label}"] = str(error)
        return
    extractor.encoder.unload()
    for unit, reason in place.probe(sweep, extractor, units):
        fail(unit, reason)
    extractor.encoder.unload()
    for warning in dominance_warnings(study, sweep.folder):
        warn(warning)


def _extract(sweep: SweepPlan, study: EncoderPlan) -> str | None:
    """Why the study's extraction failed, if it did."""
    try:
        if study.needs:
            sweep.job(study, study.needs).run(deep=False)
    except (CannotLoad, ClusterError):
        raise
    except TASK_ERRORS as error:
        return reason_for(error)
    return None
