"""Defines the metrics of search, as trec_eval does: nDCG, reciprocal rank and recall.

A row is a query. Its `grades` are those of its relevant documents, and its `ranks` say where each
was found: from 1, or 0 if not among the first `DEPTH`. Both are numbers with spaces between them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from layerprobe.core.ragged import Ints, gather_index
from layerprobe.metrics.metric import PERCENT, Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import Draws, Floats

DEPTH = 100
"""How many documents a search returns."""


class RelevantDocuments(NamedTuple):
    """The relevant documents of all queries, one query after another."""

    counts: Ints
    """(queries,) how many each query has."""
    grades: Ints
    ranks: Floats
    """From 1. That of a document that was not found is infinite."""

    @classmethod
    def of(cls, predictions: Predictions) -> "RelevantDocuments":
        """Parse the columns `grades` and `ranks`."""
        grades, ranks = (
            np.array(" ".join(predictions[name]).split(), np.int64) for name in ("grades", "ranks")
        )
        return cls(predictions["label"].astype(np.int64), grades, np.where(ranks, ranks, np.inf))

    @property
    def queries(self) -> Ints:
        """The query of each document."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def sums(self, values: Floats) -> Floats:
        """Add up a value for each document to (queries,) totals."""
        return np.bincount(self.queries, values, len(self.counts)).astype(float)


def ndcg(relevant: RelevantDocuments, cutoff: int) -> Floats:
    """Return each query's normalised discounted cumulative gain. A document's gain is its grade."""

    def gain(grades: Ints, ranks: Floats) -> Floats:
        return relevant.sums(np.where(ranks <= cutoff, grades / np.log2(ranks + 1), 0))

    best_first = relevant.grades[np.lexsort([-relevant.grades, relevant.queries])]
    ideal_ranks = gather_index(np.ones_like(relevant.counts), relevant.counts).astype(float)
    ideal = gain(best_first, ideal_ranks)
    return gain(relevant.grades, relevant.ranks) / np.where(ideal, ideal, 1)


def reciprocal_rank(relevant: RelevantDocuments, cutoff: int) -> Floats:
    """Return 1 over the rank of each query's first relevant document, or 0 beyond the cutoff."""
    first = np.full(len(relevant.counts), np.inf)
    np.minimum.at(first, relevant.queries, relevant.ranks)
    return np.where(first <= cutoff, 1 / first, 0)


def recall(relevant: RelevantDocuments, cutoff: int) -> Floats:
    """Return the share of each query's relevant documents that rank within the cutoff."""
    found = relevant.sums((relevant.ranks <= cutoff).astype(float))
    return np.asarray(found / relevant.counts.clip(1))


def search_metric(
    title: str, by_query: Callable[[RelevantDocuments, int], Floats], cutoff: int
) -> Metric:
    """Return the record of a metric that is the mean of `by_query` over the queries, times 100."""

    def value(predictions: Predictions) -> float:
        return 100 * float(by_query(RelevantDocuments.of(predictions), cutoff).mean())

    def resampled(predictions: Predictions) -> Draws:
        scores = by_query(RelevantDocuments.of(predictions), cutoff)
        return predictions.resampling.percentage(scores, np.ones(len(scores)))

    return Metric(title, value, PERCENT, resampled)


SEARCH_METRICS = {
    "ndcg_at_10": search_metric("nDCG@10", ndcg, 10),
    "mrr_at_10": search_metric("MRR@10", reciprocal_rank, 10),
    "recall_at_100": search_metric("recall@100", recall, DEPTH),
}
