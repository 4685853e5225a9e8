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
    CannotLoad,
    ClusterError,
    TextsFailed,
    reason_for,
    task_errors,
)
from layerprobe.extraction.job import ExtractionJob
from layerprobe.report.files import clear_report, has_report
from layerprobe.report.results import Results, results_of, write_report
from layerprobe.results.reading import Run
from layerprobe.runner.cell_dispatch import probe_tasks
from layerprobe.runner.diagnostics import dominance_warnings
from layerprobe.runner.executor_choice import executors_for
from layerprobe.runner.run_info import run_info
from layerprobe.runner.shown_names import show_sweep_names
from layerprobe.runner.sweep_plan import EncoderPlan, SweepPlan, TaskPlan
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
    show_sweep_names(sweep)
    sweep.estimate(sweep.encoder_plans).check()
    is_unchanged = not sweep.has_work and folder.describes(sweep.cells, run_info(sweep))
    keeps_report = is_unchanged and has_report(folder.path)
    if not keeps_report:
        clear_report(folder.path)
    run = _run_checked(sweep, sweep.encoder_plans)
    saved = {cell.key for cell in sweep.cells if folder.result(cell)}
    if others := folder.cell_count() - len(saved):
        logger.info(f"{folder.path} also keeps {others} cell(s) that this command did not ask for.")
    results = results_of(run)
    if run.is_latest() and not keeps_report:
        write_report(results)
    if not run.is_latest():  # also if that sweep came while the report was being written
        logger.warning(
            f"Another sweep is using {folder.path} too, so results.csv and the report there may "
            "show that one. No cell is lost: run this command again to list its own, and give "
            "sweeps that run at the same time an --out each."
        )
    return results


def run_encoders(sweep: SweepPlan, encoder_plans: Sequence[EncoderPlan]) -> Run:
    """Run only some of a sweep's encoders, if they fit the disk and the memory. Write no report."""
    sweep.estimate(encoder_plans).check()
    return _run_checked(sweep, encoder_plans)


def _run_checked(sweep: SweepPlan, encoder_plans: Sequence[EncoderPlan]) -> Run:
    """Extract, then probe, one encoder at a time. Whatever happens, finished cells are listed."""
    encoders = [encoder_plan.entry.encoder for encoder_plan in encoder_plans]
    with ExitStack() as stack:
        open_executor = stack.enter_context(executors_for(sweep.settings, encoders))
        stack.enter_context(memory_cap(sweep.settings.memory))
        for encoder_plan in encoder_plans:  # those whose turn is still to come, too
            stack.enter_context(using_store(encoder_plan.extractor.path))
        if sweep.has_work:
            sweep.folder.write_summary(sweep.cells, run_info(sweep))
        try:
            for encoder_plan in encoder_plans:
                with open_executor(encoder_plan.extractor, encoder_plan.entry.encoder) as executor:
                    _run_encoder(sweep, encoder_plan, executor)
        finally:
            summary = sweep.folder.write_summary(sweep.cells, run_info(sweep))
    return Run(sweep.folder.path, summary)


def _run_encoder(sweep: SweepPlan, encoder_plan: EncoderPlan, executor: Executor) -> None:
    """Extract and probe one encoder's tasks. Those that fail join `sweep.failures`."""
    extractor, label = encoder_plan.extractor, encoder_plan.extractor.encoder.label
    task_plans = [task_plan for task_plan in encoder_plan.task_plans if task_plan.pending]
    if not task_plans:
        logger.info(f"Nothing to extract or train for {label}: all cells are saved.")
    finished = {
        id(corpus): corpus
        for task_plan in encoder_plan.all_plans
        if not task_plan.pending
        for corpus in encoder_plan.stored_texts(task_plan).values()
    }
    for corpus in finished.values():
        extractor.report(corpus)
    try:
        failed = _extract(sweep, encoder_plan, executor)
    except CannotLoad as error:
        sweep.failures[f"All tasks on {label}"] = str(error)
        return
    _record_failures(sweep, label, failed)
    failed_ids = {id(task_plan) for task_plan, _ in failed}
    extracted = [
        replace(plan, targets=[target for target in plan.targets if id(target) not in failed_ids])
        for plan in task_plans
        if id(plan) not in failed_ids
    ]
    extractor.unload()
    _record_failures(sweep, label, probe_tasks(sweep, executor, extracted))
    extractor.unload()
    for warning in dominance_warnings(encoder_plan, sweep.folder):
        warn(warning)


def _extract(
    sweep: SweepPlan, encoder_plan: EncoderPlan, executor: Executor
) -> list[tuple[TaskPlan, str]]:
    """Extract what the pending cells need. Return each task that still lacks it, and the reason."""
    try:
        if encoder_plan.needs:
            sweep.job(encoder_plan, encoder_plan.needs).run(executor, deep=False)
    except (CannotLoad, ClusterError):
        raise
    except TextsFailed as error:
        failed = []
        for task_plan in _tasks_that_need_vectors(encoder_plan):
            keys = [encoder_plan.extractor.part(corpus).key for corpus, _ in task_plan.needs]
            reason = next(filter(None, map(error.reasons.get, keys)), None)
            # Another task with the same text may have needed the array that failed.
            if reason and sweep.job(encoder_plan, task_plan.needs).missing():
                failed.append((task_plan, reason))
        return failed
    except task_errors() as error:
        return [
            (task_plan, reason_for(error)) for task_plan in _tasks_that_need_vectors(encoder_plan)
        ]
    return []


def _tasks_that_need_vectors(encoder_plan: EncoderPlan) -> list[TaskPlan]:
    return [plan for plan in encoder_plan.all_plans if plan.pending and plan.reads_store]


def _record_failures(sweep: SweepPlan, label: str, failed: Sequence[tuple[TaskPlan, str]]) -> None:
    for task_plan, reason in failed:
        sweep.failures[f"{task_plan.examples.task.name} on {label}"] = reason
        logger.warning(f"{task_plan.corpus.title} failed; going on with the other tasks.")
