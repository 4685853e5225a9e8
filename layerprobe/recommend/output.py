"""What `layerprobe recommend` prints."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.core.devices import choose_devices, describe_device, exact_arithmetic
from layerprobe.core.errors import LayerprobeError, closest_match, unknown_choice
from layerprobe.core.lists import parse_list
from layerprobe.recommend.candidates import Candidate, VariantName, measure_candidates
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
from layerprobe.results.reading import Run
from layerprobe.results.summary import footnotes, task_marks
from layerprobe.results.warnings import saved_warnings

Candidates = Mapping[VariantName, Candidate]


def recommendation_text(path: str | Path, tolerance: float, tasks: str | None, device: str) -> str:
    """Each task's standings, then what suits them all, and last the command that exports it."""
    if not 0 <= tolerance < math.inf:
        raise LayerprobeError(f"--tolerance is {tolerance}. Give 0 or more points, such as 1.")
    run, timed_on = Run(path), choose_devices(device)[0]
    by_task = _cells_by_task(run, tasks)
    judged = {task: rank_variants(cells, tolerance) for task, cells in by_task.items()}
    standings = {task: standing for task, standing in judged.items() if standing}
    names = list(dict.fromkeys(name for each in standings.values() for name in each.cells))
    lines = [side for t in standings for text in run.texts(t).values() for side in text.split("\n")]
    texts = sample_texts(lines, timed_on)
    candidates: dict[VariantName, Candidate] = {}
    with exact_arithmetic():
        for label in dict.fromkeys(name.encoder for name in names):
            own = [name for name in names if name.encoder == label]
            candidates |= measure_candidates(run.info["encoders"][label], own, texts, timed_on)

    table = run.table[run.table["task"].isin(list(by_task))]
    marks, blocks = task_marks(table), []
    for task, cells in by_task.items():
        body = _unjudged(cells)
        if task in standings:
            body = _task(standings[task], cells, candidates)
            if cells[0].folds:
                body.append("It is cross-validated, so dev holds the test rows too.")
        body += _warnings(run, task)
        blocks.append("\n".join([f"{task} {marks[task]}".strip(), *body]))
    notes = _warnings(run, "") + footnotes(table, run.info)
    if run.info["finished_cells"] < run.info["cells"]:
        notes.append("A better or cheaper variant may be among the unfinished cells.")
    if standings:
        notes.append(
            f"as good: the paired 95% interval on dev rules out a loss of more than {tolerance:g}. "
            "Test scores play no part in the choice."
        )
    if any(each.seconds is not None for each in candidates.values()):
        notes.append(
            f"ms/text: from raw text to the deepest layer, on {len(texts)} of the run's texts, on "
            f"{describe_device(timed_on)}."
        )
    untimed = dict.fromkeys(each.obstacle for each in candidates.values() if each.seconds is None)
    notes += [f"{reason} Its variants are ordered by depth." for reason in untimed]
    blocks += ["\n".join(notes), "\n".join(_conclusion(standings, candidates))]
    return "\n\n".join(filter(None, blocks))


def _warnings(run: Run, task: str) -> list[str]:
    """The lines for a task's warnings, or with no task, for the general ones."""
    return [f"Warning: {each.text}" for each in saved_warnings(run.info) if each.task == task]


def _cells_by_task(run: Run, tasks: str | None) -> dict[str, list[ScoredCell]]:
    known, cells = list(run.info["tasks"]), scored_cells(run)
    if not cells:
        raise LayerprobeError(f"No cell of {run.path} is finished. Run the sweep again.")
    chosen = []
    for name in known if tasks is None else parse_list(tasks, "tasks"):
        if name not in known and (closest_match(name, known) or "").lower() != name.lower():
            raise unknown_choice("task", name, known, f"These are the tasks of {run.path}.")
        chosen.append(name if name in known else str(closest_match(name, known)))
    return {task: [cell for cell in cells if cell.task == task] for task in chosen}


def _unjudged(cells: Sequence[ScoredCell]) -> list[str]:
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


def _title(name: VariantName, candidates: Candidates) -> str:
    several = len({each.encoder for each in candidates}) > 1
    return f"{f'{name.encoder}, ' * several}layer {name.layers}, {name.pooling}"


def _number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None or np.isnan(value) else format(value, form)


def _table(standing: TaskRanking, candidates: Candidates) -> str:
    rows = []
    for name in by_cost(standing.cells, candidates):
        cell, gap, seconds = standing.cells[name], standing.gaps.get(name), candidates[name].seconds
        ends = [_number(end, "+.2f") for end in gap[:3]] if gap else []
        rows.append(
            name._asdict()
            | {
                "ms/text": _number(seconds and 1000 * seconds, "#.3g").rstrip("."),
                "dev": _number(cell.dev),
                "against best": "{} [{}, {}]".format(*ends) if gap else "",
                "test": _number(cell.test.value),
                "verdict": standing.verdicts[name],
            }
        )
    table = pd.DataFrame(rows)
    several = len({name.encoder for name in candidates}) > 1
    return str(table.iloc[:, 0 if several else 1 :].to_string(index=False))


def _good(standings: Sequence[TaskRanking]) -> list[VariantName]:
    """Those that are as good on every task, highest on dev first."""
    first, *others = [each.judged(BEST, AS_GOOD) for each in standings]
    good = [name for name in first if all(name in each for each in others)]
    return sorted(good, key=lambda name: -sum(each.cells[name].dev or 0 for each in standings))


def _task(standing: TaskRanking, cells: Sequence[ScoredCell], candidates: Candidates) -> list[str]:
    best, picks = standing.best, cheapest(_good([standing]), candidates)
    lines = [_table(standing, candidates), f"Best on dev: {_title(best, candidates)}."]
    if standing.gaps and not any(gap.clear for gap in standing.gaps.values()):
        lines[-1] += " No variant is clearly below it, so its lead may be chance."
    for pick in picks:
        ours, theirs = candidates[pick].seconds, candidates[best].seconds
        saving = f", at {ours / theirs:.0%} of its time" if ours and theirs and pick != best else ""
        kind = "Shallowest" if ours is None else "Cheapest"
        lines.append(f"{kind} that is as good: {_title(pick, candidates)}{saving}.")
    doubtful = cheapest([*picks, *standing.judged(UNSURE, LOWER)], candidates)
    if cheaper := [_title(name, candidates) for name in doubtful if name not in picks]:
        lines.append(
            f"The data cannot tell whether {' or '.join(cheaper)} is as good. "
            "More dev examples or a wider --tolerance would settle it."
        )
    if left := [_title(name_of(c), candidates) for c in cells if name_of(c) not in standing.cells]:
        lines.append(f"Left out, with no dev score: {'; '.join(left)}.")
    if "word" in standing.cells[best].predictions():
        lines.append("This task scores words. An exported model pools whole texts.")
    return lines


def _conclusion(standings: Mapping[str, TaskRanking], candidates: Candidates) -> list[str]:
    if not standings:
        return []
    good, lines = _good(list(standings.values())), []
    if not good:
        lines.append("No variant is shown to be as good on all tasks. Each task's own choice:")
        for task, standing in standings.items():
            lines += _export(_good([standing]), candidates, f" for {task}")
        return lines
    if len(standings) > 1:
        picks = " or ".join(_title(name, candidates) for name in cheapest(good, candidates))
        lines.append(f"Cheapest that is as good on all of {', '.join(standings)}: {picks}.")
    return [*lines, *_export(good, candidates, "")]


def _export(good: Sequence[VariantName], candidates: Candidates, purpose: str) -> list[str]:
    """The command for the cheapest of `good` that has one."""
    pick, lines = cheapest(good, candidates)[0], []
    if candidates[pick].seconds is None:
        return [f"There is no export command{purpose}, as the encoder could not be run again."]
    if not candidates[pick].command:
        lines.append(candidates[pick].obstacle)
    for name in cheapest([each for each in good if candidates[each].command], candidates):
        title = _title(name, candidates) + ", which is as good too" * (name != pick)
        lines += [f"To export {title}{purpose and ','}{purpose}:", str(candidates[name].command)]
    return lines
