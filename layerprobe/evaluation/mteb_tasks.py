"""Evaluates a task of the `mteb` package, which does the scoring on each variant's vectors."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.mteb_tasks.data import MtebData
from layerprobe.datasets.mteb_tasks.running import (
    ExampleScores,
    SubsetResult,
    TextRequest,
    run_task,
)
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import ExternalResults, Outcome
from layerprobe.metrics.measure import Measure, SplitName
from layerprobe.metrics.metric import PERCENT
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import Draws, Resampling, without_draws

_COLUMNS = ["split", "subset", "example", "value"]


def evaluate_mteb(request: EvaluationRequest) -> Iterator[Outcome]:
    """Run the task once for each variant. A score is the mean over the subsets, x100."""
    examples, data = request.examples, request.examples.external
    assert data is not None
    row_of = {pair: i for i, pair in enumerate(zip(data.prompts, examples.sentences, strict=True))}

    def look_up(vectors: NDArray[np.float32], asked: TextRequest) -> NDArray[np.float32]:
        rows = [row_of.get((asked.prompt, text), -1) for text in asked.texts]
        if -1 in rows:
            raise LayerprobeError(
                f"{examples.task.name} asks for other texts each time it runs, so they cannot be "
                "extracted beforehand. Make its sampling follow from its seed."
            )
        return vectors[rows]

    for variant, tensor in enumerate(request.features.vectors):
        results, converged = run_task(data.source, partial(look_up, tensor.cpu().numpy()))
        yield _outcome(variant, data, examples.task.metric, results, converged)


def _outcome(
    variant: int, data: MtebData, main: str, results: Sequence[SubsetResult], converged: bool
) -> Outcome:
    """Return the test scores, the main metric's on dev and on each subset, and its draws."""
    by_split: dict[SplitName, list[SubsetResult]] = {"test": []}
    for result in results:
        by_split.setdefault("dev" if result.split in data.dev_splits else "test", []).append(result)
    values = {Measure(name): _mean(by_split["test"], name) for name in data.metrics}
    draws, tables = {}, []
    for split, of_split in by_split.items():
        values[Measure(main, split)] = score = _mean(of_split, main)
        subsets = _by_label(of_split)
        if split == "test" and len(subsets) > 1:
            values |= {Measure(main, subset=name): _mean([r], main) for name, r in subsets.items()}
        draws[split] = without_draws(score)
        if all(main in result.by_example for result in results):
            draws[split] = _mean_draws(score, [result.by_example[main] for result in of_split])
            tables += [_table(split, name, r.by_example[main]) for name, r in subsets.items()]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COLUMNS)
    external = ExternalResults(table, draws, data.note(main))
    return Outcome(variant, {}, values, converged=converged, external=external)


def _mean(results: Sequence[SubsetResult], metric: str) -> float:
    return round(100 * float(np.mean([result.scores.get(metric, np.nan) for result in results])), 4)


def _by_label(results: Sequence[SubsetResult]) -> Mapping[str, SubsetResult]:
    """Return the results by their subset, which follows its split if there are several."""
    if len({result.split for result in results}) == 1:
        return {result.subset: result for result in results}
    return {f"{result.split}/{result.subset}": result for result in results}


def _mean_draws(score: float, subsets: Sequence[ExampleScores]) -> Draws:
    """Return the draws of a mean over subsets, whose examples are resampled within each."""
    of_subsets = [_draws(found) for found in subsets]
    values = np.mean([draws.values for draws in of_subsets], 0)
    step = max(draws.step for draws in of_subsets) / len(subsets)
    return Draws(values - values[0] + score, step, of_subsets[0].bounds)  # mteb rounds some scores


def _draws(found: ExampleScores) -> Draws:
    rows = np.arange(len(found.values))
    if found.gold is None:
        resampling = Resampling(rows)
        raw = resampling.percentage(found.values, np.ones(len(rows)))
        return resampling.draws(raw.values, raw.step, PERCENT)
    columns = {"row": rows, "label": found.gold, "prediction": found.values}
    table = Predictions({**columns, "split": np.full(len(rows), "test")})
    return Measure(found.correlation).draws(table)


def _table(split: str, subset: str, found: ExampleScores) -> pd.DataFrame:
    table = pd.DataFrame(dict(zip(_COLUMNS, (split, subset, found.ids, found.values), strict=True)))
    return table if found.gold is None else table.assign(label=found.gold)
