"""Divides a sweep's unfinished cells among workers, and saves the scores that come back."""

import math
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from layerprobe.core.devices import cpu, probe_device
from layerprobe.core.memory import memory_cap
from layerprobe.core.messages import logger
from layerprobe.core.progress import progress
from layerprobe.extraction.executor import Call, Executor, Failure
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.failures import ClusterError, reason_for, task_errors
from layerprobe.extraction.filling import repair_arrays
from layerprobe.extraction.job import sources
from layerprobe.results.cell import CellResult
from layerprobe.runner.scoring import groups, score_group
from layerprobe.runner.sweep_plan import SweepPlan, TaskPlan
from layerprobe.store.integrity import DamagedStore

_CALLS_PER_WORKER = 2


def probe_tasks(
    sweep: SweepPlan, executor: Executor, task_plans: Sequence[TaskPlan]
) -> list[tuple[TaskPlan, str]]:
    """Score and save the pending cells of these tasks. Return those that failed, with the reason.

    A damaged shard is extracted again after the other cells, when nothing is reading the store.
    """
    failed: list[tuple[TaskPlan, str]] = []
    repaired = []
    for task_plan, problem in _score_and_save(sweep, executor, task_plans):
        if isinstance(problem, Failure):
            failed.append((task_plan, problem.reason))
            continue
        logger.warning(f"{problem.summary}; extracting it again.")
        try:
            for plan in task_plan.with_targets:
                for corpus, variants in plan.needs:
                    repair_arrays(executor, corpus, sources(variants))
        except ClusterError:
            raise
        except task_errors() as error:
            failed.append((task_plan, reason_for(error)))
        else:
            repaired.append(task_plan.afresh(sweep.folder))
        executor.extractor.unload()
    for task_plan, problem in _score_and_save(sweep, executor, repaired):
        failed.append((task_plan, problem.reason if isinstance(problem, Failure) else str(problem)))
    return failed


def _score_and_save(
    sweep: SweepPlan, executor: Executor, task_plans: Sequence[TaskPlan]
) -> list[tuple[TaskPlan, Failure | DamagedStore]]:
    """Try each pending cell once. Return the tasks that did not finish, each with its problem."""
    if not task_plans:
        return []
    folder = sweep.folder.path.absolute()
    calls: deque[Call] = deque()
    for task_plan, positions in _share_out(executor, task_plans):
        function = partial(_score, positions=positions, run_folder=folder)
        calls.append(Call("probe", task_plan.corpus.title, function, task_plan, uses_encoder=False))
    problems: dict[int, tuple[TaskPlan, Failure | DamagedStore]] = {}
    cells = sum(task_plan.unsaved_count for task_plan in task_plans)
    with (
        progress(f"Probing {executor.extractor.encoder.label}", cells, "cells") as advance,
        closing(executor.run(calls)) as results,
    ):
        for call, result in results:
            if isinstance(result, CellResult):
                sweep.folder.save(result)
                advance(1)
            else:
                problems.setdefault(id(call.data), (call.data, result))
    return list(problems.values())


def _share_out(
    executor: Executor, task_plans: Sequence[TaskPlan]
) -> list[tuple[TaskPlan, list[int]]]:
    """Return the cells of each call, as a task's plan and positions in its `pending`.

    Cells of one call train in lockstep, so there are only as many calls as keep the workers busy.
    """
    if not executor.remote:
        return [(task_plan, list(range(len(task_plan.pending)))) for task_plan in task_plans]
    cost_per_call = sum(map(_cost, task_plans)) / (_CALLS_PER_WORKER * executor.worker_count()) or 1
    shares = []
    for task_plan in sorted(task_plans, key=_cost, reverse=True):
        position_of = {variant: position for position, variant in enumerate(task_plan.pending)}
        # In the order of the groups, so that variants that can train together stay together.
        positions = [
            position_of[variant] for group in groups(task_plan, cpu()) for variant in group
        ]
        size = math.ceil(len(positions) / max(1, round(_cost(task_plan) / cost_per_call)))
        for start in range(0, len(positions), size):
            shares.append((task_plan, positions[start : start + size]))
    return shares


def _cost(task_plan: TaskPlan) -> int:
    """Return how many values the task's probes read, as a rough guide to their time."""
    vectors = task_plan.examples.vector_count + task_plan.examples.document_count
    return sum(variant.raw_width for variant in task_plan.pending) * vectors


def _score(
    extractor: Extractor,
    task_plan: TaskPlan,
    positions: Sequence[int],
    run_folder: Path,
) -> Generator[CellResult | DamagedStore, None, None]:
    """Yield the cells at these positions in `task_plan.pending`, and any damage that stops them.

    This may run on a worker, so it saves no cell.
    """
    device, scratch = probe_device(extractor.settings.device), extractor.scratch or run_folder
    share = replace(task_plan, pending=[task_plan.pending[position] for position in positions])
    try:
        with memory_cap(extractor.settings.memory):
            for group in groups(share, device):
                yield from score_group(extractor, task_plan, group, device, scratch)
    except DamagedStore as error:
        yield DamagedStore(error.path, error.problem)  # without the traceback, which holds vectors
