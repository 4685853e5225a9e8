"""Small search tasks, and their scores by pytrec_eval from a whole matrix of cosines."""

import json
from pathlib import Path

import numpy as np
import pytrec_eval

from tests.support.models import generated_sentences

TREC_NAMES = {"ndcg_at_10": "ndcg_cut_10", "mrr_at_10": "recip_rank", "recall_at_100": "recall_100"}


def trec_scores(qrels, queries, documents, cosines):
    """Each metric's value for each query of `qrels`, x100. `cosines` is (queries, documents)."""
    run = {
        query: dict(zip(documents, map(float, row), strict=True))
        for query, row in zip(queries, cosines, strict=True)
    }
    found = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    for scores in found.values():  # trec_eval's has no cutoff
        scores["recip_rank"] *= scores["recip_rank"] >= 0.1
    return {
        ours: {query: 100 * scores[theirs] for query, scores in found.items()}
        for ours, theirs in TREC_NAMES.items()
    }


def trec_means(*arguments):
    """The mean over the queries of each of `trec_scores`."""
    return {name: np.mean([*scores.values()]) for name, scores in trec_scores(*arguments).items()}


def all_cosines(queries, documents):
    """(queries, documents) in float64. A zero vector has a cosine of 0."""
    first, second = (np.asarray(vectors, float) for vectors in (queries, documents))
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return first @ second.T / np.where(lengths, lengths, 1)


def generated_search(queries=60, documents=150):
    """Queries, documents and each split's qrels. A query is some of its best document's words."""
    rng, texts = np.random.default_rng(0), generated_sentences(documents)
    corpus = {f"d{i}": text for i, text in enumerate(texts)}
    asked, qrels = {}, {"dev": {}, "test": {}}
    for i in range(queries):
        words = [word for word in texts[i].split() if rng.random() < 0.6]
        asked[f"q{i}"] = " ".join(["which", *words])
        qrels["test" if i % 2 else "dev"][f"q{i}"] = {f"d{i}": 2, f"d{i + 1}": 1, f"d{i + 2}": 0}
    return asked, corpus, qrels


def save_beir(folder, queries, documents, qrels):
    """Write texts by id, and each split's {query: {document: grade}}, in BEIR's layout."""
    folder = Path(folder)
    (folder / "qrels").mkdir(parents=True)
    for name, texts in (("queries", queries), ("corpus", documents)):
        lines = [json.dumps({"_id": key, "text": text}) + "\n" for key, text in texts.items()]
        (folder / f"{name}.jsonl").write_text("".join(lines))
    for split, judged in qrels.items():
        rows = [f"{q}\t{d}\t{grade}\n" for q in judged for d, grade in judged[q].items()]
        (folder / f"qrels/{split}.tsv").write_text("".join(["query-id\tcorpus-id\tscore\n", *rows]))
    return folder
