"""Builds the text that `layerprobe recommend` prints."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.comparison import Gap
from layerprobe.analysis.heads import with_best_heads
from layerprobe.core.files import slug
from layerprobe.options import flag_of
from layerprobe.recommend.ranking import (
    TaskRanking,
    as_good_on_all,
    by_cost,
    cheapest,
    name_of,
    runners_up,
    smallest,
)
from layerprobe.recommend.variant_costs import VariantCost, VariantName
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.names import DisplayNames
from layerprobe.results.reading import Run
from layerprobe.results.warnings import saved_warnings

VariantCosts = Mapping[VariantName, VariantCost]


def recommendation_text(
    run: Run,
    by_task: Mapping[str, Sequence[ScoredCell]],
    rankings: Mapping[str, TaskRanking],
    costs: VariantCosts,
    timing_note: str,
) -> str:
    """Return each task's ranking, the variant that suits all tasks, and its export command.

    `timing_note` says on what the costs were measured.
    """
    table = run.table[run.table["task"].isin(list(by_task))]
    marks, names, blocks = task_marks(table), DisplayNames([run.info]), []
    for task, cells in by_task.items():
        body = _why_no_choice(cells)
        if task in rankings:
            body = _task_lines(rankings[task], cells, costs, names)
            if cells[0].folds:
                body.append("This task is cross-validated, so the choice saw the test rows too.")
        body += _warning_lines(run, task)
        blocks.append("\n".join([f"{names.tasks[task]} {marks[task]}".strip(), *body]))
    notes = _warning_lines(run, "") + footnotes(table, run.info)
    if run.info["finished_cells"] < run.info["cells"]:
        notes.append("A better or cheaper variant may be among the unfinished cells.")
    if rankings:
        tolerance = next(iter(rankings.values())).tolerance
        notes += [
            "dev: the score on validation data. Test scores play no part in the choice.",
            "against best: that score minus the best one, with its paired 95% interval.",
            f"as good: that interval rules out a loss of more than {tolerance:g} against the best.",
        ]
    if any(cost.seconds is not None for cost in costs.values()):
        notes.append(f"ms/text: from raw text to the deepest layer, {timing_note}.")
    if any(cost.size for cost in costs.values()):
        notes.append("bytes: of one vector in float32.")
    untimed = dict.fromkeys(cost.problem for cost in costs.values() if cost.seconds is None)
    notes += [
        f"{names.in_message(reason)} Its variants are ordered by depth." for reason in untimed
    ]
    blocks += ["\n".join(notes), "\n".join(_conclusion(rankings, costs, names))]
    return "\n\n".join(filter(None, blocks))


def _warning_lines(run: Run, task: str) -> list[str]:
    """Return a line for each of a task's warnings, or for an empty task, the general ones."""
    return [
        f"Warning: {warning.text}" for warning in saved_warnings(run.info) if warning.task == task
    ]


def _why_no_choice(cells: Sequence[ScoredCell]) -> list[str]:
    """Return the line that says why no variant is chosen among a task's cells."""
    if not cells:
        return ["No cell is finished, so nothing is chosen."]
    if all(cell.dev_metric is None for cell in cells):
        return [
            "There is no validation data, so nothing is chosen: a choice on test is optimistic."
        ]
    if scores := [cell.dev for cell in cells if cell.dev is not None]:
        return [
            f"The best validation score, {max(scores):.2f}, is no better than chance "
            f"({cells[0].chance('dev'):.2f}), so nothing is chosen."
        ]
    return ["No validation score is defined, so nothing is chosen."]


def _has_several_encoders(costs: VariantCosts) -> bool:
    return len({name.encoder for name in costs}) > 1


def _title(name: VariantName, costs: VariantCosts, names: DisplayNames) -> str:
    """Return a variant's name in a sentence, with its encoder if there are several."""
    title = f"layer {name.layers}"
    if name.pooling != "none":
        title += f", {name.pooling} pooling"
    return f"{names.encoders[name.encoder]}, {title}" if _has_several_encoders(costs) else title


def _number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None or np.isnan(value) else format(value, form)


def _ranking_table(ranking: TaskRanking, costs: VariantCosts, names: DisplayNames) -> str:
    """Return a table of a task's variants, cheapest first, with only the best of many heads."""
    shown = {name_of(cell) for cell in with_best_heads(list(ranking.cells.values()))}
    shown.update(cheapest(as_good_on_all([ranking]), costs), runners_up([ranking], costs))
    shown.update(filter(None, [smallest(as_good_on_all([ranking]), costs)]))
    rows = []
    for name in by_cost([name for name in ranking.cells if name in shown], costs):
        cell, seconds = ranking.cells[name], costs[name].seconds
        milliseconds = None if seconds is None else 1000 * seconds
        gap = ranking.gaps.get(name)
        rows.append(
            name._replace(encoder=names.encoders[name.encoder])._asdict()
            | {
                "ms/text": _number(milliseconds, "#.3g").rstrip("."),
                "bytes": _number(costs[name].size, "d"),
                "dev": _number(cell.dev),
                "against best": _gap_text(gap) if gap else "",
                "test": _number(cell.test.value),
                "verdict": ranking.ratings[name],
            }
        )
    table = pd.DataFrame(rows)
    if not _has_several_encoders(costs):
        table = table.drop(columns="encoder")
    text = str(table.to_string(index=False))
    if hidden := len(ranking.cells) - len(rows):
        text += f"\n{hidden} more head(s), with no higher dev score, were rated but not listed."
    return text


def _gap_text(gap: Gap) -> str:
    value, low, high = (_number(x, "+.2f") for x in (gap.value, gap.low, gap.high))
    return f"{value} [{low}, {high}]"


def _saving(name: VariantName, best: VariantName, costs: VariantCosts) -> str:
    """Return a clause with a variant's share of the best one's time, and bytes if those differ."""
    cost, of_best, shares = costs[name], costs[best], []
    if cost.seconds and of_best.seconds and name != best:
        shares.append(f"{cost.seconds / of_best.seconds:.0%} of the best's time")
    if cost.size and of_best.size and cost.size != of_best.size:
        shares.append(f"{cost.size / of_best.size:.0%} of the best's bytes")
    return f", at {' and '.join(shares)}" if shares else ""


def _superlative(cost: VariantCost) -> str:
    """Return the word for the variant that comes first in the order of costs."""
    if cost.size_first and cost.size:
        return "Smallest"
    return "Shallowest" if cost.seconds is None else "Cheapest"


def _smaller_lines(
    ranking: TaskRanking, picks: Sequence[VariantName], costs: VariantCosts, names: DisplayNames
) -> list[str]:
    """Return a line that names a variant that is as good and smaller than all `picks`, if any."""
    name = smallest(as_good_on_all([ranking]), costs)
    if name is None or any(costs[pick].size == costs[name].size for pick in picks):
        return []
    saving = _saving(name, ranking.best, costs)
    return [f"Smallest that is as good: {_title(name, costs, names)}{saving}."]


def _task_lines(
    ranking: TaskRanking, cells: Sequence[ScoredCell], costs: VariantCosts, names: DisplayNames
) -> list[str]:
    """Return a task's table, and lines that name its best and cheapest variants."""
    best, picks = ranking.best, cheapest(as_good_on_all([ranking]), costs)
    lines = [
        _ranking_table(ranking, costs, names),
        f"Best on validation data: {_title(best, costs, names)}.",
    ]
    if ranking.cells[best].lacks_example_results:
        lines.append("mteb gives no per-example results, so no other can be shown to be as good.")
        return lines
    if ranking.gaps and not any(gap.significant for gap in ranking.gaps.values()):
        lines[-1] += " No variant is significantly worse, so its lead may be chance."
    for pick in picks:
        saving = _saving(pick, best, costs)
        lines.append(
            f"{_superlative(costs[pick])} that is as good: {_title(pick, costs, names)}{saving}."
        )
    lines += _smaller_lines(ranking, picks, costs, names)
    for name in runners_up([ranking], costs):
        saving = _saving(name, best, costs)
        lines.append(
            f"Runner-up: {_title(name, costs, names)}{saving}. Against the best it scores "
            f"{_gap_text(ranking.gaps[name])}: its likely loss is within the tolerance, but a "
            "larger one is not ruled out. More validation examples would settle it."
        )
    if left := [
        _title(name, costs, names) for name in map(name_of, cells) if name not in ranking.cells
    ]:
        lines.append(f"Left out, with no validation score: {'; '.join(left)}.")
    if "word" in ranking.cells[best].predictions():
        lines.append("This task scores words. An exported model pools whole texts.")
    return lines


def _conclusion(
    rankings: Mapping[str, TaskRanking], costs: VariantCosts, names: DisplayNames
) -> list[str]:
    """Return the closing lines: the variant that suits all tasks, and how to export it."""
    if not rankings:
        return []
    all_tasks, lines = list(rankings.values()), []
    good = as_good_on_all(all_tasks)
    if len(rankings) > 1:
        for name in runners_up(all_tasks, costs):
            gaps = [
                f"{_gap_text(ranking.gaps[name])} on {names.tasks[task]}"
                for task, ranking in rankings.items()
                if name != ranking.best
            ]
            lines.append(
                f"Runner-up on all tasks: {_title(name, costs, names)}. Against the best it scores "
                f"{'; '.join(gaps)}."
            )
    if not good:
        lines.append("No variant is shown to be as good on all tasks. Each task's own choice:")
        for task, ranking in rankings.items():
            lines += _export_lines(as_good_on_all([ranking]), costs, names, task)
        return lines
    if len(rankings) > 1:
        picks = " or ".join(_title(name, costs, names) for name in cheapest(good, costs))
        kind = "Smallest" if costs[good[0]].size_first else "Cheapest"
        tasks = ", ".join(names.tasks[task] for task in rankings)
        lines.append(f"{kind} that is as good on all of {tasks}: {picks}.")
    return [*lines, *_export_lines(good, costs, names)]


def _export_lines(
    good: Sequence[VariantName], costs: VariantCosts, names: DisplayNames, task: str = ""
) -> list[str]:
    """Return the command for the cheapest of `good` that can be exported, or why there is none.

    `task` is the one that they are good for, if not all.
    """
    pick, lines = cheapest(good, costs)[0], []
    purpose = f" for {names.tasks[task]}" if task else ""
    if costs[pick].seconds is None:
        return [f"There is no export command{purpose}, as the encoder could not be run again."]
    if not costs[pick].export_arguments:
        lines.append(names.in_message(costs[pick].problem))
    for name in cheapest([name for name in good if costs[name].export_arguments], costs):
        heading = f"To export {_title(name, costs, names)}"
        if name != pick:
            heading += ", which is as good too"
        arguments = dict(costs[name].export_arguments or {})
        if task:
            heading += f",{purpose}"
            if "task" in arguments:
                arguments["task"] = task
        elif "task" in arguments:
            fitted_on = names.tasks[arguments["task"]]
            heading += f", with the steps as fitted on {fitted_on} (each task fits its own)"
        lines += [f"{heading}:", _export_command(arguments)]
    return lines


def _export_command(arguments: Mapping[str, Any]) -> str:
    """Return the shell command that calls `layerprobe.export` with these arguments."""
    words = ["layerprobe", "export", arguments["encoder"]]
    for keyword, value in arguments.items():
        if keyword == "options":
            for key, setting in value.items():
                words += [flag_of(keyword), f"{key}={setting}"]
        elif keyword != "encoder":
            words += [flag_of(keyword), value]
    model = arguments["encoder"].partition("@")[0].rstrip("/").rpartition("/")[2]
    out = slug(f"{model}-layer-{arguments['layers']}-{arguments['pooling']}", 80)
    return shlex.join([*words, "--out", out])
