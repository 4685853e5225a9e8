"""Runs a planned sweep or extraction from start to end: checks, extracts, probes and reports."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from layerprobe.core.memory import memory_cap
from layerprobe.core.messages import logger, warn
from layerprobe.cost.estimate import Estimate
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.executor import Executor
from layerprobe.extraction.failures import (
    TASK_ERRORS,
    CannotLoad,
    ClusterError,
    TextsFailed,
    reason_for,
)
from layerprobe.extraction.job import ExtractionJob
from layerprobe.report.files import clear_report, write_report
from layerprobe.report.results import Results, results_of
from layerprobe.results.reading import Run
from layerprobe.runner.diagnostics import dominance_warnings
from layerprobe.runner.executors import executors_for
from layerprobe.runner.grid import EncoderPlan, SweepPlan, TaskPlan
from layerprobe.runner.probing import probe_tasks
from layerprobe.runner.run_info import run_info
from layerprobe.store.cache import using_store


def run_extraction(job: ExtractionJob, encoder: EncoderName) -> None:
    """Run the job of `extract`. `encoder` is the name by which workers can open its encoder."""
    Estimate(job.extractor.settings, [job]).check()
    with (
        executors_for(job.extractor.settings, [encoder]) as open_executor,
        using_store(job.extractor.path),
        open_executor(job.extractor, encoder) as executor,
    ):
        job.run(executor, deep=True)


def run_sweep(sweep: SweepPlan) -> Results:
    """Run a sweep, and write its report. A task that fails joins `sweep.failures`."""
    folder = sweep.folder
    sweep.estimate(sweep.studies).check()
    clear_report(folder.path)
    run = _run_checked(sweep, sweep.studies)
    saved = {cell.key for cell in sweep.cells if folder.result(cell)}
    if others := folder.cell_count() - len(saved):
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
    """Run only some of a sweep's encoders, if they fit the disk and the memory. Write no report."""
    sweep.estimate(studies).check()
    return _run_checked(sweep, studies)


def _run_checked(sweep: SweepPlan, studies: Sequence[EncoderPlan]) -> Run:
    """Extract, then probe, one encoder at a time. Whatever happens, finished cells are listed."""
    encoders = [study.entry.encoder for study in studies]
    with ExitStack() as stack:
        open_executor = stack.enter_context(executors_for(sweep.settings, encoders))
        stack.enter_context(memory_cap(sweep.settings.memory))
        for study in studies:  # those whose turn is still to come, too
            stack.enter_context(using_store(study.extractor.path))
        sweep.folder.write_summary(sweep.cells, run_info(sweep))
        try:
            for study in studies:
                with open_executor(study.extractor, study.entry.encoder) as executor:
                    _run_encoder(sweep, study, executor)
        finally:
            summary = sweep.folder.write_summary(sweep.cells, run_info(sweep))
    return Run(sweep.folder.path, summary)


def _run_encoder(sweep: SweepPlan, study: EncoderPlan, executor: Executor) -> None:
    """Extract and probe one encoder's tasks. Those that fail join `sweep.failures`."""
    extractor, label = study.extractor, study.extractor.encoder.label
    units = [unit for unit in study.units if unit.pending]
    if not units:
        logger.info(f"Nothing to extract or train for {label}: all cells are saved.")
    finished = {id(unit.corpus): unit.corpus for unit in study.units if not unit.pending}
    for corpus in finished.values():
        extractor.report(corpus)
    try:
        failed = _extract(sweep, study, executor)
    except CannotLoad as error:
        sweep.failures[f"All tasks on {label}"] = str(error)
        return
    _record_failures(sweep, label, failed)
    failed_ids = {id(unit) for unit, _ in failed}
    extracted = [unit for unit in units if id(unit) not in failed_ids]
    extractor.unload()
    _record_failures(sweep, label, probe_tasks(sweep, executor, extracted))
    extractor.unload()
    for warning in dominance_warnings(study, sweep.folder):
        warn(warning)


def _extract(
    sweep: SweepPlan, study: EncoderPlan, executor: Executor
) -> list[tuple[TaskPlan, str]]:
    """Extract what the pending cells need. Return each unit that still lacks it, and the reason."""
    try:
        if study.needs:
            sweep.job(study, study.needs).run(executor, deep=False)
    except (CannotLoad, ClusterError):
        raise
    except TextsFailed as error:
        failed = []
        for unit in _units_that_need_vectors(study):
            reason = error.reasons.get(study.extractor.part(unit.corpus).key)
            # Another task with the same text may have needed the array that failed.
            if reason and sweep.job(study, [(unit.corpus, unit.pending)]).missing():
                failed.append((unit, reason))
        return failed
    except TASK_ERRORS as error:
        return [(unit, reason_for(error)) for unit in _units_that_need_vectors(study)]
    return []


def _units_that_need_vectors(study: EncoderPlan) -> list[TaskPlan]:
    return [unit for unit in study.units if replace(study, units=[unit]).needs]


def _record_failures(sweep: SweepPlan, label: str, failed: Sequence[tuple[TaskPlan, str]]) -> None:
    for unit, reason in failed:
        sweep.failures[f"{unit.examples.task.name} on {label}"] = reason
        logger.warning(f"{unit.corpus.title} failed; going on with the other tasks.")
