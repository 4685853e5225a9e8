"""SentEval's API and `sweep` give the scores that SentEval itself gave on the same files."""

import json
from pathlib import Path

import numpy as np
import pytest

import layerprobe
from layerprobe import senteval

INPUTS = Path(__file__).parent / "inputs"
CASES = json.loads((Path(__file__).parent / "expected/senteval.json").read_text())
TOLERANCE = 1e-4
"""For unscaled correlations and predictions. Accuracies have two decimals, so must be equal."""

# SentEval's API has no way to ask for a summed loss, and `sweep` takes only named protocols.
API_CASES = [case for case in CASES if not case.startswith("perone")]
SWEEP_CASES = [case for case in CASES if not case.startswith(("sgd", "other-seed"))]


@pytest.fixture(scope="module")
def batcher():
    rows = [line.split() for line in (INPUTS / "vectors.txt").read_text("utf-8").splitlines()]
    vectors = {word: np.array(values, np.float32) for word, *values in rows}

    def mean_vectors(params, batch):
        return np.array([np.mean([vectors[word] for word in words], axis=0) for words in batch])

    return mean_vectors


@pytest.mark.parametrize("case", API_CASES)
def test_the_api_gives_sentevals_results(case, batcher):
    params = {"task_path": str(INPUTS / "senteval"), **CASES[case]["params"]}
    results = senteval.SE(params, batcher).eval(case.split()[1])
    for path, expected in CASES[case]["results"].items():
        found = results
        for key in path.split("/"):
            found = found[key]
        np.testing.assert_allclose(found, expected, atol=TOLERANCE, rtol=0, err_msg=path)


def as_metrics(results):
    """Return SentEval's scores under the names of a sweep's metrics, with each one's scale."""
    metrics = {}
    for path, value in results.items():
        if path in ("acc", "devacc", "f1", "mse"):
            metrics[path] = value, 1
        elif path in ("pearson", "spearman", "devpearson"):
            metrics[path] = value, 100
        elif path.startswith("all/"):
            metrics[path.removeprefix("all/").replace("/", "_")] = value, 100
    return metrics


@pytest.mark.parametrize("case", SWEEP_CASES)
def test_a_sweep_gives_sentevals_scores(case):
    protocol, task = case.split()
    table = layerprobe.sweep(
        "glove",
        weights=INPUTS / "vectors.txt",
        data=INPUTS / "senteval",
        tasks=task,
        protocol=protocol,
        dtype="float32",
    ).table
    found = dict(zip(table["metric"], table["value"], strict=True))
    expected = as_metrics(CASES[case]["results"])
    assert len(expected) >= 2
    for metric, (value, scale) in expected.items():
        assert found[metric] / scale == pytest.approx(value, abs=TOLERANCE), metric
