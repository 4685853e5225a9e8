"""Plans and scores the cells of `--test-on`, in which a source's probe is tested on a target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from layerprobe.analysis.intervals import add_intervals
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.messages import collecting_warnings, logger
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.targets import TargetTable, is_same_table, read_target
from layerprobe.evaluation.kind import TargetRequest
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.outcome import Outcome
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.token_checks import checked_variants
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import CellResult, TransferInfo
from layerprobe.results.folder import RunFolder
from layerprobe.runner.cell_keys import CellKeys
from layerprobe.runner.renamed_tasks import under_earlier_name
from layerprobe.runner.sweep_plan import EncoderPlan, TaskPlan


class MatchedTarget(NamedTuple):
    """A target as one source is tested on it."""

    examples: Examples
    corpus: Corpus
    info: TransferInfo


def match_targets(
    targets: Sequence[Task], sources: Sequence[Examples], settings: Settings
) -> dict[str, list[MatchedTarget]]:
    """Read the targets, and return those that suit each source, by the source's name.

    Raises if a target suits no source but itself.
    """
    found: dict[str, list[MatchedTarget]] = {source.task.name: [] for source in sources}
    for task in targets:
        read, reasons = cache(partial(read_target, task)), {}
        others = [source for source in sources if not is_same_table(source.task, task)]
        own_name = next((s.task.name for s in sources if is_same_table(s.task, task)), None)
        for source in others:
            try:
                table = read(is_multilabel=source.is_multilabel)
                found[source.task.name].append(_transfer(source, table, own_name, settings))
            except LayerprobeError as error:
                reasons[source.task.name] = str(error)
        if not others:
            logger.warning(f"{task.name} is the only task, so it is not tested on itself.")
        elif len(reasons) == len(others):
            raise LayerprobeError("\n".join([f"Cannot test on {task.name}.", *reasons.values()]))
        for name, reason in reasons.items():
            logger.warning(f"{name} is not tested on {task.name}. {reason}")
    return found


def _transfer(
    source: Examples, table: TargetTable, own_name: str | None, settings: Settings
) -> MatchedTarget:
    """Return a target as `source` is tested on it. `own_name` is its name among the sources."""
    if source.task.arrays:
        raise LayerprobeError(
            f"{source.task.name} labels arrays, which have no model to encode another table with. "
            "Append the other rows to the arrays and the table, and mark them in a split column."
        )
    if task_kind(source.task).score_target is None:
        raise LayerprobeError(
            f"{source.task.name} trains no probe that can score a table of texts or pairs. Give "
            "--tasks a task with classes or scores for whole texts."
        )
    with collecting_warnings() as warnings:
        examples = table.examples_for(source, settings.limit, settings.seed)
    examples = replace(examples, warnings=(*table.warnings, *warnings))
    limit = f"@limit={settings.limit}" if len(examples.labels) < len(table.groups) else ""
    # The name differs from a source's, whose entry in the store also lists its training rows.
    name = f"{table.task.name}{limit} (target)"
    corpus = replace(Corpus.of_task(examples), name=name, origin="own", pretokenized=False)
    rows = "test" if table.is_test_split else "all"
    info = TransferInfo(source.task.name, table.task.name, rows, own_name)
    return MatchedTarget(examples, corpus, info)


def add_transfers(
    plan: EncoderPlan,
    targets: Mapping[str, Sequence[MatchedTarget]],
    keys: Mapping[str, CellKeys],
    folder: RunFolder,
) -> None:
    """Give each of an encoder's task plans a plan for each target. Both mappings are by task.

    A control gets them too, unless its kind cannot score a target.
    """
    for position, source in enumerate(plan.task_plans):
        name = source.examples.task.name
        if not targets[name] or source.kind.score_target is None:
            continue
        plans = [
            _plan(source, target, plan.extractor, keys[name], folder) for target in targets[name]
        ]
        plan.task_plans[position] = replace(source, targets=plans).afresh(folder)
        if not source.role:
            for target in plans:
                folder.add_texts(target.examples.key, target.examples.scored_texts)


def _plan(
    source: TaskPlan, target: MatchedTarget, extractor: Extractor, keys: CellKeys, folder: RunFolder
) -> TaskPlan:
    """Return the plan of a source's cells on a target, or raise if its poolings find no tokens."""
    examples, corpus, info = target
    if source.examples.spans is None:
        examples = examples.without_spans()
    elif examples.spans is None or examples.sides != source.examples.sides:
        columns = "span column" if source.examples.sides == 1 else "span and a span2 column"
        raise LayerprobeError(
            f"{info.source} is pooled over spans, so {info.target} needs a {columns}, and no "
            f"more. {examples.span_problem or 'Or name a pooling without /span.'}"
        )
    if not source.corpus.is_chat:  # as for a control whose encoder has no chat template
        corpus = corpus.plain
    if not source.role:
        with collecting_warnings() as warnings:
            checked_variants(extractor, corpus, list(source.cells), is_default=False)
        examples = replace(examples, warnings=(*examples.warnings, *warnings))
    # A control may have changed the source's kind.
    task = replace(examples.task, scheme=source.examples.task.scheme)
    plan = replace(
        source, examples=replace(examples, task=task), corpus=corpus, cells={}, transfer=info
    )

    def key_of(variant: Variant, task_name: str) -> str:
        of_target = keys.of(extractor, plan, variant, task_name)
        return digest({"source": source.cells[variant].key, "target": of_target})

    for variant, source_cell in source.cells.items():
        cell = replace(
            source_cell,
            key=key_of(variant, task.name),
            task=task.name,
            data=examples.origin,
            limit=examples.limit,
            comparable=False,
        )
        plan.cells[variant] = under_earlier_name(cell, examples, partial(key_of, variant), folder)
    return plan


def score_targets(task_plan: TaskPlan, variant: Variant, source: Outcome) -> Iterator[CellResult]:
    """Yield a variant's unfinished cells on the targets, each with the dev scores of the source.

    In the features that gave the outcome `source`, the targets' examples must follow the task's.
    """
    score = task_plan.kind.score_target
    setup = task_plan.protocol.setup_for(task_plan.examples.task)
    dev = {m.name: value for m, value in source.values.items() if m.split == "dev"}
    starts = np.cumsum([len(plan.examples.labels) for plan in task_plan.with_targets])[:-1]
    for target, start in zip(task_plan.targets, starts, strict=True):
        if variant not in target.pending:
            continue
        assert score is not None
        examples = target.examples
        rows = start + np.arange(len(examples.labels))
        outcome = score(TargetRequest(source, examples, rows, setup))
        details: dict[str, object] = {"note": "; ".join(outcome.notes)}
        if source.final_probe is not None:
            final = source.final_probe()
            outcome = replace(outcome, penalty=final.penalty)
            details["converged"] = final.fitted.converged
        result = add_intervals(target.cells[variant], outcome, examples, details, {})
        yield result._replace(metrics={**result.metrics, **dev})
