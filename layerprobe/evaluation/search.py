"""Evaluates search: each query ranks all the documents by cosine, with nothing trained."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from layerprobe.datasets.documents import Documents
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import best_documents
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.search import DEPTH, SEARCH_METRICS

_QUOTED_CHARACTERS = 80


def evaluate_search(request: EvaluationRequest) -> Iterator[Outcome]:
    """Rank the corpus for the dev and test queries, in one pass for all variants.

    A query's prediction is the rank of its first relevant document, or 0 if none is found.
    """
    examples, documents = request.examples, request.examples.documents
    assert documents is not None and request.cosines is not None
    depth = DEPTH + 1 if documents.skips_same_id else DEPTH
    found = best_documents(request.cosines(), len(examples.labels), documents.by_id, depth)
    measures = [Measure(name) for name in SEARCH_METRICS]
    if "dev" in examples.splits:
        measures += [Measure(name, "dev") for name in SEARCH_METRICS]
    for variant, rankings in found.items():
        rows = [_query_row(documents, query, row.tolist()) for query, row in enumerate(rankings)]
        yield _outcome(variant, examples, rows).measured(examples, measures)


def _query_row(documents: Documents, query: int, ranking: list[int]) -> dict[str, object]:
    """Return a query's row of the predictions, from the positions of its best documents."""
    name, grades = documents.query_ids[query], documents.relevant[query]
    if documents.skips_same_id:
        ranking = [position for position in ranking if documents.ids[position] != name][:DEPTH]
    rank_of = {documents.ids[position]: rank for rank, position in enumerate(ranking, 1)}
    ranks = [rank_of.get(document, 0) for document in grades]
    top_id = top_text = ""
    if ranking:
        top_id, top_text = documents.ids[ranking[0]], documents.texts[ranking[0]]
    return {
        "prediction": min(filter(None, ranks), default=0),
        "query_id": name,
        "grades": " ".join(map(str, grades.values())),
        "ranks": " ".join(map(str, ranks)),
        "top_id": top_id,
        "top_text": " ".join(top_text[:_QUOTED_CHARACTERS].split()),
    }


def _outcome(variant: int, examples: Examples, rows: Sequence[Mapping[str, object]]) -> Outcome:
    of_split = {split: np.flatnonzero(examples.splits == split) for split in ("test", "dev")}
    columns = {name: np.array([row[name] for row in rows], object) for name in rows[0]}
    first_ranks = columns.pop("prediction").astype(np.int64)
    return Outcome(
        variant,
        {split: (queries, first_ranks[queries]) for split, queries in of_split.items()},
        extra={
            name: {split: column[queries] for split, queries in of_split.items()}
            for name, column in columns.items()
        },
    )
