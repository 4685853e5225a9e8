"""Scores against those that SentEval itself gave."""

import runpy

import pandas as pd
import pytest
import torch

import layerprobe
from layerprobe.datasets.catalogue import select_tasks
from layerprobe.datasets.examples import load_examples
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.split import evaluate_split

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PROBING = [task.name for task in select_tasks("probing")]
CASES = [
    *((protocol, task) for protocol in ("senteval", "senteval-fast") for task in PROBING),
    *((p, task) for p in ("senteval-mlp", "perone") for task in ("Length", "SubjNumber", "Tense")),
    ("perone", "WordContent"),
    ("perone-logreg", "Tense"),
]


@pytest.fixture(scope="module")
def reference(shared):
    return pd.read_csv(shared / "reference/senteval_scores.csv", dtype={"layer": str})


@pytest.mark.parametrize(("protocol", "task"), CASES)
def test_hashed_features(protocol, task, shared, reference):
    examples = load_examples(select_tasks(task)[0], shared / "data/senteval")
    hashed = runpy.run_path(shared / "tools/toy_features.py")["hashed"]
    features = torch.from_numpy(hashed([sentence.split() for sentence in examples.sentences]))
    features = features.cuda() if torch.cuda.is_available() else features
    (outcome,) = evaluate_split(features[None], examples, PROTOCOLS[protocol], 1111)
    rows = reference.query("features == 'hashed128' and protocol == @protocol and task == @task")
    assert outcome.metrics == pytest.approx(dict(rows[["metric", "value"]].to_numpy()), abs=0.25)


def test_minilm_layers(shared, reference):
    results = layerprobe.sweep(MINILM, tasks="bshift,tense", data=shared / "data/senteval")
    keys = {"left_on": ["layers", "task", "metric"], "right_on": ["layer", "task", "metric"]}
    both = results.table.merge(reference[reference["features"] == MINILM], **keys)
    assert len(both) == 7 * 2 * 2
    assert (both["value_x"] - both["value_y"]).abs().max() <= 0.5
    assert set(results.table["data"]) == {"unofficial"}
