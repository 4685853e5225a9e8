"""Builds the text that `layerprobe recommend` prints."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.core.devices import choose_devices, describe_device, exact_arithmetic
from layerprobe.core.errors import LayerprobeError, closest_match, unknown_choice
from layerprobe.core.lists import parse_list
from layerprobe.recommend.ranking import (
    AS_GOOD,
    BEST,
    LOWER,
    UNSURE,
    TaskRanking,
    by_cost,
    cheapest,
    name_of,
    rank_variants,
)
from layerprobe.recommend.timing import sample_texts
from layerprobe.recommend.variant_costs import VariantCost, VariantName, measure_costs
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.reading import Run
from layerprobe.results.warnings import saved_warnings

VariantCosts = Mapping[VariantName, VariantCost]


def recommendation_text(path: str | Path, tolerance: float, tasks: str | None, device: str) -> str:
    """Return each task's ranking, the variant that suits all tasks, and its export command."""
    if not 0 <= tolerance < math.inf:
        raise LayerprobeError(f"--tolerance is {tolerance}. Give 0 or more points, such as 1.")
    run, timed_on = Run(path), choose_devices(device)[0]
    by_task = _cells_by_task(run, tasks)
    rankings = {}
    for task, cells in by_task.items():
        if ranking := rank_variants(cells, tolerance):
            rankings[task] = ranking
    names = list(dict.fromkeys(name for ranking in rankings.values() for name in ranking.cells))
    examples = [text for task in rankings for text in run.texts(task).values()]
    texts = sample_texts([side for text in examples for side in text.split("\n")], timed_on)
    costs: dict[VariantName, VariantCost] = {}
    with exact_arithmetic():
        for label in dict.fromkeys(name.encoder for name in names):
            of_encoder = [name for name in names if name.encoder == label]
            costs |= measure_costs(run.info["encoders"][label], of_encoder, texts, timed_on)

    table = run.table[run.table["task"].isin(list(by_task))]
    marks, blocks = task_marks(table), []
    for task, cells in by_task.items():
        body = _why_no_choice(cells)
        if task in rankings:
            body = _task_lines(rankings[task], cells, costs)
            if cells[0].folds:
                body.append("It is cross-validated, so dev holds the test rows too.")
        body += _warning_lines(run, task)
        blocks.append("\n".join([f"{task} {marks[task]}".strip(), *body]))
    notes = _warning_lines(run, "") + footnotes(table, run.info)
    if run.info["finished_cells"] < run.info["cells"]:
        notes.append("A better or cheaper variant may be among the unfinished cells.")
    if rankings:
        notes.append(
            f"as good: the paired 95% interval on dev rules out a loss of more than {tolerance:g}. "
            "Test scores play no part in the choice."
        )
    if any(cost.seconds is not None for cost in costs.values()):
        notes.append(
            f"ms/text: from raw text to the deepest layer, on {len(texts)} of the run's texts, on "
            f"{describe_device(timed_on)}."
        )
    untimed = dict.fromkeys(cost.problem for cost in costs.values() if cost.seconds is None)
    notes += [f"{reason} Its variants are ordered by depth." for reason in untimed]
    blocks += ["\n".join(notes), "\n".join(_conclusion(rankings, costs))]
    return "\n\n".join(filter(None, blocks))


def _warning_lines(run: Run, task: str) -> list[str]:
    """Return a line for each of a task's warnings, or for an empty task, the general ones."""
    return [
        f"Warning: {warning.text}" for warning in saved_warnings(run.info) if warning.task == task
    ]


def _cells_by_task(run: Run, tasks: str | None) -> dict[str, list[ScoredCell]]:
    """Return the cells of each task that `--tasks` names, by default of all the run's tasks."""
    known, cells = list(run.info["tasks"]), scored_cells(run)
    if not cells:
        raise LayerprobeError(f"No cell of {run.path} is finished. Run the sweep again.")
    chosen = []
    for name in known if tasks is None else parse_list(tasks, "tasks"):
        if name not in known and (closest_match(name, known) or "").lower() != name.lower():
            raise unknown_choice("task", name, known, f"These are the tasks of {run.path}.")
        chosen.append(name if name in known else str(closest_match(name, known)))
    return {task: [cell for cell in cells if cell.task == task] for task in chosen}


def _why_no_choice(cells: Sequence[ScoredCell]) -> list[str]:
    """Return the line that says why no variant is chosen among a task's cells."""
    if not cells:
        return ["No cell is finished, so nothing is chosen."]
    if all(cell.dev_metric is None for cell in cells):
        return ["It has no dev data, so nothing is chosen: a choice on test would flatter itself."]
    if scores := [cell.dev for cell in cells if cell.dev is not None]:
        return [
            f"The best dev score, {max(scores):.2f}, is no better than chance "
            f"({cells[0].chance('dev'):.2f}), so nothing is chosen."
        ]
    return ["No dev score is defined, so nothing is chosen."]


def _has_several_encoders(costs: VariantCosts) -> bool:
    return len({name.encoder for name in costs}) > 1


def _title(name: VariantName, costs: VariantCosts) -> str:
    """Return a variant's name in a sentence, with its encoder if there are several."""
    title = f"layer {name.layers}, {name.pooling}"
    return f"{name.encoder}, {title}" if _has_several_encoders(costs) else title


def _number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None or np.isnan(value) else format(value, form)


def _ranking_table(ranking: TaskRanking, costs: VariantCosts) -> str:
    """Return a table of a task's variants, cheapest first."""
    rows = []
    for name in by_cost(ranking.cells, costs):
        cell, seconds = ranking.cells[name], costs[name].seconds
        milliseconds = None if seconds is None else 1000 * seconds
        against_best = ""
        if gap := ranking.gaps.get(name):
            value, low, high = (_number(x, "+.2f") for x in (gap.value, gap.low, gap.high))
            against_best = f"{value} [{low}, {high}]"
        rows.append(
            name._asdict()
            | {
                "ms/text": _number(milliseconds, "#.3g").rstrip("."),
                "dev": _number(cell.dev),
                "against best": against_best,
                "test": _number(cell.test.value),
                "verdict": ranking.ratings[name],
            }
        )
    table = pd.DataFrame(rows)
    if not _has_several_encoders(costs):
        table = table.drop(columns="encoder")
    return str(table.to_string(index=False))


def _as_good_on_all(rankings: Sequence[TaskRanking]) -> list[VariantName]:
    """Return the variants that are as good as the best on every task, highest on dev first."""
    first, *others = [ranking.rated(BEST, AS_GOOD) for ranking in rankings]
    good = [name for name in first if all(name in names for names in others)]
    return sorted(good, key=lambda name: -sum(ranking.cells[name].dev or 0 for ranking in rankings))


def _task_lines(
    ranking: TaskRanking, cells: Sequence[ScoredCell], costs: VariantCosts
) -> list[str]:
    """Return a task's table, and lines that name its best and cheapest variants."""
    best, picks = ranking.best, cheapest(_as_good_on_all([ranking]), costs)
    lines = [_ranking_table(ranking, costs), f"Best on dev: {_title(best, costs)}."]
    if ranking.gaps and not any(gap.significant for gap in ranking.gaps.values()):
        lines[-1] += " No variant is clearly below it, so its lead may be chance."
    for pick in picks:
        seconds, best_seconds = costs[pick].seconds, costs[best].seconds
        saving = ""
        if seconds and best_seconds and pick != best:
            saving = f", at {seconds / best_seconds:.0%} of its time"
        kind = "Shallowest" if seconds is None else "Cheapest"
        lines.append(f"{kind} that is as good: {_title(pick, costs)}{saving}.")
    doubtful = cheapest([*picks, *ranking.rated(UNSURE, LOWER)], costs)
    if cheaper := [_title(name, costs) for name in doubtful if name not in picks]:
        lines.append(
            f"The data cannot tell whether {' or '.join(cheaper)} is as good. "
            "More dev examples or a wider --tolerance would settle it."
        )
    if left := [_title(name, costs) for name in map(name_of, cells) if name not in ranking.cells]:
        lines.append(f"Left out, with no dev score: {'; '.join(left)}.")
    if "word" in ranking.cells[best].predictions():
        lines.append("This task scores words. An exported model pools whole texts.")
    return lines


def _conclusion(rankings: Mapping[str, TaskRanking], costs: VariantCosts) -> list[str]:
    """Return the closing lines: the variant that suits all tasks, and how to export it."""
    if not rankings:
        return []
    good, lines = _as_good_on_all(list(rankings.values())), []
    if not good:
        lines.append("No variant is shown to be as good on all tasks. Each task's own choice:")
        for task, ranking in rankings.items():
            lines += _export_lines(_as_good_on_all([ranking]), costs, f" for {task}")
        return lines
    if len(rankings) > 1:
        picks = " or ".join(_title(name, costs) for name in cheapest(good, costs))
        lines.append(f"Cheapest that is as good on all of {', '.join(rankings)}: {picks}.")
    return [*lines, *_export_lines(good, costs, "")]


def _export_lines(good: Sequence[VariantName], costs: VariantCosts, purpose: str) -> list[str]:
    """Return the command for the cheapest of `good` that can be exported, or why there is none."""
    pick, lines = cheapest(good, costs)[0], []
    if costs[pick].seconds is None:
        return [f"There is no export command{purpose}, as the encoder could not be run again."]
    if not costs[pick].command:
        lines.append(costs[pick].problem)
    for name in cheapest([name for name in good if costs[name].command], costs):
        heading = f"To export {_title(name, costs)}"
        if name != pick:
            heading += ", which is as good too"
        if purpose:
            heading += f",{purpose}"
        lines += [f"{heading}:", str(costs[name].command)]
    return lines
