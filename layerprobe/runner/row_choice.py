"""Decides whether a sweep extracts all of a task's text, or only the rows that its cells use.

The used rows are a part of their own in the store. A cell's key names the whole text's part,
whichever of the two it reads.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from layerprobe.analysis.used_rows import used_rows
from layerprobe.cost.extraction import missing_share
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import ExtractionJob, keep_for
from layerprobe.runner.sweep_plan import EncoderPlan, TaskPlan


def add_selections(plan: EncoderPlan) -> None:
    """Give a `selection` to each of an encoder's task plans that leaves some text unused."""
    if plan.extractor.encoder.stateful:  # its vectors depend on all the text before them
        return
    for position, task_plan in enumerate(plan.task_plans):
        if task_plan.reads_store and (rows := used_rows(task_plan.examples)) is not None:
            plan.task_plans[position] = replace(task_plan, selection=task_plan.corpus.select(rows))


def with_least_text(plan: EncoderPlan, keep: str) -> EncoderPlan:
    """Return the plan in which tasks read their `selection` wherever that leaves less to extract.

    Tasks with the same text decide together, so that it is not computed twice. `keep` is 'tokens'
    or 'pooled'.
    """
    extractor = plan.extractor
    by_text: defaultdict[str, list[TaskPlan]] = defaultdict(list)
    for task_plan in plan.all_plans:
        if task_plan.needs:
            by_text[extractor.part(task_plan.corpus).key].append(task_plan)
    changed: dict[int, TaskPlan] = {}
    for whole in by_text.values():
        if not all(map(_selection_suffices, whole)):
            continue
        selected = [replace(task_plan, reads_selection=True) for task_plan in whole]
        if _work_left(extractor, selected, keep) < _work_left(extractor, whole, keep):
            changed.update(zip(map(id, whole), selected, strict=True))
    task_plans = [changed.get(id(task_plan), task_plan) for task_plan in plan.task_plans]
    return replace(plan, task_plans=task_plans)


def _selection_suffices(task_plan: TaskPlan) -> bool:
    """Return whether a plan has a selection, and no pooling that is fitted on other rows."""
    return task_plan.selection is not None and not any(v.fitted for v in task_plan.pending)


def _work_left(extractor: Extractor, task_plans: Sequence[TaskPlan], keep: str) -> float:
    """Return about how many characters must still go through the encoder for these plans."""
    needs = [need for task_plan in task_plans for need in task_plan.needs]
    work = ExtractionJob(extractor, needs, keep_for(extractor, keep)).missing()
    return sum(missing_share(extractor, text, names) * _characters(text) for text, names in work)


def _characters(corpus: Corpus) -> int:
    return sum(len(text) + 1 for text in set(corpus.rows))
