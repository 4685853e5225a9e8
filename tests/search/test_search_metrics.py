"""The ranking and its metrics, against pytrec_eval on the whole matrix of cosines."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerprobe.datasets.documents import Documents
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.declaration import user_task
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.metrics.measure import Measure
from tests.support.search import all_cosines, trec_scores

TASK = replace(user_task("search", "beir"), scheme="search", metric="ndcg_at_10")
QUERIES = 12


def random_search(rng, count):
    """Ids that sort otherwise than the file, grades from -1 to 3, and some missing documents."""
    names = [f"{rng.choice(['', 'é', 'Z', 'a'])}{i}" for i in rng.permutation(count + 5)]
    qrels = {}
    for query in range(QUERIES):
        judged = rng.permutation(names)[: rng.integers(1, 30)].tolist()
        grades = rng.integers(-1, rng.integers(1, 5), len(judged))
        qrels[str(query)] = dict(zip(judged, grades.tolist(), strict=True))
        qrels[str(query)][judged[0]] = abs(grades[0].item())  # pytrec_eval needs one from 0
    return names[:count], qrels


def outcome_of(ids, qrels, vectors, **options):
    relevant = [{name: grade for name, grade in row.items() if grade > 0} for row in qrels.values()]
    documents = Documents(ids, [""] * len(ids), list(qrels), relevant, **options)
    columns = np.array(list(map(len, relevant))), np.full(len(qrels), "test"), np.arange(len(qrels))
    examples = Examples(TASK, "own", list(qrels), [], *columns, documents=documents)
    (outcome,) = evaluate(vectors[None].astype(np.float32), examples, PROTOCOLS["quick"], 0)
    return outcome, outcome.table(examples)


def test_scores_equal_pytrec_evals_with_grades_and_ties(monkeypatch):
    monkeypatch.setattr("layerprobe.evaluation.cosines.COSINES_AT_ONCE", 500)

    @given(
        st.integers(0, 2**32), st.integers(1, 260), st.sampled_from([30, 101, 2048]), st.booleans()
    )
    @settings(max_examples=25)
    def check(seed, count, block, has_ties):
        monkeypatch.setattr("layerprobe.evaluation.cosines.DOCUMENTS_AT_ONCE", block)
        rng = np.random.default_rng(seed)
        ids, qrels = random_search(rng, count)
        vectors = rng.normal(size=(QUERIES + count, 3)).astype(np.float32)
        if has_ties:  # a few distinct vectors, of which one is zero
            vectors = np.r_[vectors[:4], np.zeros((1, 3))][rng.integers(0, 5, len(vectors))]
        outcome, table = outcome_of(ids, qrels, vectors)
        cosines = all_cosines(vectors[:QUERIES], vectors[QUERIES:])
        for name, by_query in trec_scores(qrels, qrels, ids, cosines).items():
            expected = [by_query[query] for query in qrels]
            each = [Measure(name).value(table.take(np.array([row]))) for row in range(QUERIES)]
            assert each == pytest.approx(expected, abs=1e-9)
            assert outcome.metrics[name] == pytest.approx(np.mean(expected), abs=1e-9)

    check()


def test_resamples_draw_whole_queries():
    rng = np.random.default_rng(0)
    ids, qrels = random_search(rng, 40)
    vectors = rng.normal(size=(QUERIES + 40, 3))
    _, table = outcome_of(ids, qrels, vectors)
    counts = next(table.resampling.weights(np.arange(QUERIES)))
    cosines = all_cosines(vectors[:QUERIES], vectors[QUERIES:])
    for name, by_query in trec_scores(qrels, qrels, ids, cosines).items():
        expected = np.array([by_query[query] for query in qrels]) @ counts / QUERIES
        assert Measure(name).record.resampled(table).values == pytest.approx(expected)


def test_a_query_can_skip_its_own_id_and_still_gets_a_hundred_documents():
    ids, angles = list(map(str, range(102))), np.r_[0, np.arange(102) / 100]
    vectors = np.c_[np.cos(angles), np.sin(angles)]
    qrels = {"0": {"1": 1, "100": 1, "101": 1}}
    assert outcome_of(ids, qrels, vectors)[1]["ranks"][0] == "2 0 0"
    assert outcome_of(ids, qrels, vectors, skips_same_id=True)[1]["ranks"][0] == "1 100 0"
