"""Builds SentEval's result dictionaries, with its keys and on its scales."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which imports its subpackages on first use
from numpy.typing import NDArray

from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.similarity import Similarity, cosine, similarities
from layerprobe.metrics.regression import AGGREGATIONS, CORRELATIONS


def has_similarities(task: Task) -> bool:
    """Return whether a task's results hold correlations of untrained similarities."""
    return bool(task.pairs) and not task.rules.has_classes


class _UndefinedCorrelation(NamedTuple):
    """The correlation with a constant, under the attribute names of SciPy's results."""

    statistic: float = np.nan
    pvalue: float = np.nan

    @property
    def correlation(self) -> float:
        """The statistic, under its older name in SciPy."""
        return self.statistic


def _correlation_test(name: str, found: NDArray[Any], gold: NDArray[Any]) -> Any:
    """Return SciPy's (coefficient, p-value) for one of `CORRELATIONS`, or NaN for both."""
    if np.isnan(CORRELATIONS[name].coefficient(found, gold)):
        return _UndefinedCorrelation()
    tests: dict[str, Any] = {"pearson": scipy.stats.pearsonr, "spearman": scipy.stats.spearmanr}
    return tests[name](found, gold)


def as_dictionary(outcome: Outcome, examples: Examples) -> dict[str, Any]:
    """Return SentEval's result dictionary for a trained probe: any task but STS12 to STS16."""
    metrics, kind = outcome.metrics, task_kind(examples.task)
    counts = {
        "ndev": int((examples.splits == kind.dev_split).sum()),
        "ntest": int((examples.splits == kind.test_split).sum()),
    }
    if examples.images is not None:
        names = ("r1", "r5", "r10", "medr")
        scores = [tuple(metrics[f"{way}_{name}"] for name in names) for way in ("i2t", "t2i")]
        return {"devacc": metrics["devacc"], "acc": scores, **counts}
    if examples.classes:
        return {**metrics, **counts}
    # SentEval turns an undefined correlation of these tasks into 0.
    found = {
        name: float(np.nan_to_num(metrics[name])) / 100 for name in ("devpearson", *CORRELATIONS)
    }
    errors = {"mse": metrics["mse"]} if "mse" in metrics else {}
    return {**found, **errors, "yhat": outcome.predictions["test"][1], **counts}


def sts_dictionary(
    vectors: NDArray[Any], examples: Examples, measure: Similarity | None
) -> dict[str, Any]:
    """Correlate similarities with the gold scores, for each subset or split and over them all.

    `vectors` is (sentences, width). The layout is that of an STS year in SimCSE's fork, which adds
    the aggregation 'all'.
    """
    subsets = {}
    for name in dict.fromkeys(examples.splits.tolist()):
        rows = examples.rows(name)
        subsets[name] = similarities(vectors, rows, measure or cosine), examples.labels[rows]
    results: dict[str, Any] = {name: {} for name in subsets}
    for name, (found, gold) in subsets.items():
        for key in CORRELATIONS:
            results[name][key] = _correlation_test(key, found, gold)
        results[name]["nsamples"] = len(gold)
    aggregates = {
        key: {how: correlation.aggregate(list(subsets.values()), how) for how in AGGREGATIONS}
        for key, correlation in CORRELATIONS.items()
    }
    return {**results, "all": aggregates}
