"""Results under SentEval's keys and on its scales."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.similarity import (
    CORRELATIONS,
    Similarity,
    aggregate,
    correlate,
    cosine,
    similarities,
)

SIMILARITY_SCHEMES = ("sts", "regression", "cosine")
"""The schemes of the tasks whose results hold correlations of untrained similarities."""


class _Undefined(NamedTuple):
    """The correlation with a constant, under the attribute names of SciPy's results."""

    statistic: float = np.nan
    pvalue: float = np.nan

    @property
    def correlation(self) -> float:
        return self.statistic


def as_dictionary(outcome: Outcome, examples: Examples) -> dict[str, Any]:
    """Any task but STS12 to STS16."""
    metrics, scheme = outcome.metrics, examples.task.scheme
    dev, test = {"nested": ("all", "all"), "kfold": ("train", "test")}.get(scheme, ("dev", "test"))
    counts = {
        "ndev": int((examples.splits == dev).sum()),
        "ntest": int((examples.splits == test).sum()),
    }
    if scheme == "retrieval":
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

    The layout is that of an STS year in SimCSE's fork, which adds the aggregation 'all'.
    """
    subsets = {}
    for name in dict.fromkeys(examples.splits.tolist()):
        rows = examples.rows(name)
        subsets[name] = similarities(vectors, rows, measure or cosine), examples.labels[rows]
    results: dict[str, Any] = {name: {} for name in subsets}
    for name, (found, gold) in subsets.items():
        for kind in CORRELATIONS:
            correlation = correlate(kind, found, gold)
            results[name][kind] = _Undefined() if np.isnan(correlation[0]) else correlation
        results[name]["nsamples"] = len(gold)
    return {**results, "all": {kind: aggregate(kind, subsets) for kind in CORRELATIONS}}
