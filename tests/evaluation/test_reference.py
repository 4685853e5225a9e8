"""The quicker part of the comparison with SentEval. benchmarks/reference.py runs all of it."""

import pytest

from layerprobe.datasets.catalogue import task_names
from tests.support.reference import COCO, HASHED

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FAST = [
    *task_names("probing"),
    *task_names("sts"),
    "MR",
    "CR",
    "SUBJ",
    "MPQA",
    "SST2",
    "SST5",
    "MRPC",
]
CASES = [
    *((HASHED, "senteval-fast", task) for task in FAST),
    *((HASHED, "senteval", task) for task in ("TREC", "SNLI", "SICKEntailment", "SICKRelatedness")),
    *((HASHED, "senteval", task) for task in ("STSBenchmark", "Length", "Depth", COCO)),
    (HASHED, "senteval-mlp", "SST5"),
    (HASHED, "perone", "SNLI"),
    (HASHED, "perone-logreg", "Tense"),
    (HASHED, "sklearn", "CR"),
    (HASHED, "sklearn", "MRPC"),
    *((MINILM, "senteval", task) for task in ("BigramShift", "STS16")),
]


@pytest.mark.parametrize(("features", "protocol", "task"), CASES)
def test_scores_are_sentevals(features, protocol, task, reference):
    rows = reference.compare(features, protocol, task)
    assert len(rows) >= 2
    assert (rows["gap"] <= rows["allowed"]).all(), rows.to_string()
