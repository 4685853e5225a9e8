"""Results under SentEval's keys and on its scales."""

from typing import Any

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
    """A year of STS, with the aggregation 'all' that SimCSE's fork adds."""
    subsets = {}
    for name in dict.fromkeys(examples.splits.tolist()):
        rows = examples.rows(name)
        subsets[name] = similarities(vectors, rows, measure or cosine), examples.labels[rows]
    results = {
        name: {**{kind: correlate(kind, *pair) for kind in CORRELATIONS}, "nsamples": len(pair[1])}
        for name, pair in subsets.items()
    }
    return {**results, "all": {kind: aggregate(kind, subsets) for kind in CORRELATIONS}}
