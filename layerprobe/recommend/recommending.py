"""Makes a run's `Recommendation`: ranks its variants, times them, and chooses among them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.core.devices import choose_devices, describe_device, exact_arithmetic
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.core.messages import show_as, showing_short_names
from layerprobe.exporter.fitted import FittingRun
from layerprobe.recommend.output import VariantCosts, recommendation_text
from layerprobe.recommend.ranking import (
    TaskRanking,
    as_good_on_all,
    by_cost,
    cheapest,
    rank_variants,
    runners_up,
)
from layerprobe.recommend.recommendation import Recommendation, RecommendedVariant
from layerprobe.recommend.timing import sample_texts
from layerprobe.recommend.variant_costs import VariantCost, VariantName, measure_costs
from layerprobe.results.lookup import task_label
from layerprobe.results.names import DisplayNames
from layerprobe.results.reading import Run

_COLUMNS = (
    *("task", "encoder", "layers", "pooling", "ms_per_text"),
    *("dev", "gap", "ci_low", "ci_high", "test", "verdict", "bytes_per_vector"),
)


def recommend_variant(
    run: Run, tolerance: float, tasks: CommaList | None, device: str, cost: str
) -> Recommendation:
    """Return the recommendation for some of a run's tasks, timing its encoders on `device`.

    `cost` is what to save first: 'time' or 'bytes'.
    """
    check_choice("cost", cost, ("time", "bytes"))
    if not 0 <= tolerance < math.inf:
        raise LayerprobeError(f"The tolerance is {tolerance}. Give 0 or more points, such as 1.")
    timed_on = choose_devices(device)[0]
    by_task = _cells_by_task(run, tasks)
    rankings = {}
    for task, cells in by_task.items():
        if ranking := rank_variants(cells, tolerance):
            rankings[task] = ranking
    fitted_by: dict[VariantName, FittingRun] = {}
    for task, ranking in rankings.items():
        fitting_run = FittingRun(run, task)
        for name in ranking.cells:
            fitted_by.setdefault(name, fitting_run)
    texts = _texts_to_time(run, list(rankings), timed_on)
    costs: dict[VariantName, VariantCost] = {}
    with exact_arithmetic(), showing_short_names():
        show_as(DisplayNames([run.info]).in_messages)
        for label in dict.fromkeys(name.encoder for name in fitted_by):
            of_encoder = {name: by for name, by in fitted_by.items() if name.encoder == label}
            costs |= measure_costs(run.info["encoders"][label], of_encoder, texts, timed_on)
    if any(run.info["tasks"][task].get("conversations") for task in rankings):
        problem = "An exported model would read plain text, not the conversations that were scored."
        for name, found in costs.items():
            if found.seconds is not None:  # or its problem says why it has no time
                costs[name] = replace(found, export_arguments=None, problem=problem)
    costs = {name: replace(found, size_first=cost == "bytes") for name, found in costs.items()}

    all_tasks = list(rankings.values())
    choices = cheapest(as_good_on_all(all_tasks), costs)[:1]
    # A runner-up of an encoder that was not timed is not known to be cheaper than the choice.
    in_order = by_cost([*choices, *runners_up(all_tasks, costs)], costs)
    cheaper = [name for name in in_order[:1] if name not in choices]
    timing_note = f"on {len(texts)} of the run's texts, on {describe_device(timed_on)}"
    if any("prompts" in run.info["tasks"][task] for task in rankings):
        timing_note += ", without any prompt for queries or documents"
    return Recommendation(
        choice=_first(choices, costs),
        runner_up=_first(cheaper, costs),
        table=_variant_table(rankings, costs),
        _text=recommendation_text(run, by_task, rankings, costs, timing_note),
    )


def _texts_to_time(run: Run, tasks: Sequence[str], device: torch.device) -> list[Any]:
    """Return a sample of the tasks' conversations, as lists of messages, or else of their texts."""
    conversations, texts = [], []
    for task in tasks:
        about = run.info["tasks"][task]
        if about.get("conversations"):
            conversations += about["sample"]
        elif "sample" in about:
            texts += about["sample"]
        else:
            texts += [side for text in run.texts(task).values() for side in text.split("\n")]
    if conversations:
        return list(map(json.loads, sample_texts(conversations, device)))
    return sample_texts(texts, device)


def _cells_by_task(run: Run, tasks: CommaList | None) -> dict[str, list[ScoredCell]]:
    """Return the cells of each task that `--tasks` names, by default of all the run's tasks."""
    # A row of `--test-on` has the dev score of its source, which would then count twice.
    known = [task for task, about in run.info["tasks"].items() if "transfer" not in about]
    cells = scored_cells(run)
    if not cells:
        raise LayerprobeError(f"No cell of {run.path} is finished. Run the sweep again.")
    chosen = known
    if tasks is not None:
        chosen = [task_label(run, name) for name in parse_list(tasks, "tasks")]
    return {task: [cell for cell in cells if cell.task == task] for task in chosen}


def _first(names: Sequence[VariantName], costs: VariantCosts) -> RecommendedVariant | None:
    return RecommendedVariant(*names[0], costs[names[0]].export_arguments) if names else None


def _variant_table(rankings: Mapping[str, TaskRanking], costs: VariantCosts) -> pd.DataFrame:
    rows = []
    for task, ranking in rankings.items():
        for name in by_cost(ranking.cells, costs):
            cell, seconds = ranking.cells[name], costs[name].seconds
            milliseconds = math.nan if seconds is None else 1000 * seconds
            against_best = 0.0, math.nan, math.nan
            if gap := ranking.gaps.get(name):
                against_best = gap.value, gap.low, gap.high
            scores = cell.dev, *against_best, cell.test.value
            size = costs[name].size or math.nan
            rows.append((task, *name, milliseconds, *scores, ranking.ratings[name], size))
    return pd.DataFrame(rows, columns=list(_COLUMNS))
