"""Scripts written for SentEval."""

import numpy as np
import pytest
import torch
from torch import nn

from layerprobe import LayerprobeError, senteval
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.loading import load_examples
from tests.support.reference import COCO, HASHED

FAST = {"nhid": 0, "optim": "rmsprop", "batch_size": 128, "tenacity": 3, "epoch_size": 2}


@pytest.fixture
def run(reference):
    def run(task, batcher=None, prepare=None, **params):
        params = {"task_path": str(reference.data), "kfold": 5, "classifier": FAST, **params}
        return senteval.engine.SE(
            params, batcher or (lambda _, batch: reference.hashed(batch)), prepare
        ).eval(task)

    return run


def expected(reference, protocol, task):
    return dict(reference.rows(HASHED, protocol, task)[["metric", "value"]].to_numpy())


def test_classification_results(run, reference):
    results = run(["CR", "MRPC", "Tense"])
    for task, sizes in (("CR", (3775, 3775)), ("MRPC", (4076, 1725)), ("Tense", (500, 986))):
        wanted = expected(reference, "senteval-fast", task) | dict(
            zip(("ndev", "ntest"), sizes, strict=True)
        )
        assert results[task] == pytest.approx(wanted, abs=0.25)
    sklearn = run("Tense", usepytorch=False)["acc"]
    assert sklearn == pytest.approx(expected(reference, "sklearn", "Tense")["acc"], abs=0.5)


def test_relatedness_results(run, reference):
    result, wanted = run("SICKRelatedness"), expected(reference, "senteval", "SICKRelatedness")
    assert set(result) == {"devpearson", "pearson", "spearman", "mse", "yhat", "ndev", "ntest"}
    assert result["pearson"] == pytest.approx(wanted["pearson"] / 100, abs=0.002)
    examples = load_examples(catalogue()["SICKRelatedness"], reference.data)
    gold = examples.labels[examples.rows("test")]
    assert np.mean((result["yhat"] - gold) ** 2) == pytest.approx(wanted["mse"], abs=0.005)


def test_sts_results(run, reference):
    result, wanted = run("STS16"), expected(reference, "senteval-fast", "STS16")
    assert result["headlines"]["nsamples"] == 249
    assert result["headlines"]["spearman"].correlation == result["headlines"]["spearman"][0]
    assert result["headlines"]["pearson"][1] < 1e-6
    assert set(result["all"]["spearman"]) == {"mean", "wmean", "all"}
    assert result["all"]["pearson"]["wmean"] == pytest.approx(
        wanted["pearson_wmean"] / 100, abs=5e-4
    )
    flipped = run(
        "STS16", similarity=lambda u, v: -np.dot(u, v) / np.linalg.norm(u) / np.linalg.norm(v)
    )
    assert flipped["all"]["pearson"]["mean"] == pytest.approx(-result["all"]["pearson"]["mean"])


def test_retrieval_results(run, reference, monkeypatch):
    monkeypatch.setattr("layerprobe.probes.ranker._MAX_PASSES", 1)
    result = run(COCO, task_path=reference.retrieval_data)
    assert (result["ndev"], result["ntest"]) == (25000, 25000)
    for r1, r5, r10, median in result["acc"]:
        assert 0.2 < r1 < r5 < r10 < 100
        assert median < 400
    assert result["devacc"] == pytest.approx(sum(sum(way[:3]) for way in result["acc"]), rel=0.2)


def test_what_prepare_and_the_batcher_see(run, reference):
    batches = []

    def prepare(params, samples):
        assert (params.current_task, params.mine, params.absent) == ("STS13", 7, None)
        params.count = len(samples)

    def batcher(params, batch):
        assert params["count"] == 3000
        batches.append(batch)
        return torch.from_numpy(reference.hashed(batch)).requires_grad_()

    run("STS13", batcher, prepare, mine=7, batch_size=100)
    assert [len(batch) for batch in batches[:4]] == [100, 100, 89, 89]
    lengths = [len(words) for words in batches[0] + batches[2]]
    assert lengths == sorted(lengths)
    assert all(word and isinstance(word, str) for words in batches[0] for word in words)


def test_another_optimiser_and_dropout_train_as_plain_torch_does(run, reference, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("layerprobe.evaluation.protocols.Protocol.penalties", lambda *_: (1e-3,))
    classifier = {"nhid": 8, "optim": "sgd,lr=0.5", "dropout": 0.2, "max_epoch": 0, "epoch_size": 3}
    examples = load_examples(catalogue()["Tense"], reference.data)
    x = torch.from_numpy(reference.hashed([sentence.split() for sentence in examples.sentences]))
    y, train, test = (
        torch.from_numpy(examples.labels),
        examples.rows("train"),
        examples.rows("test"),
    )
    torch.manual_seed(1111)
    rng = np.random.RandomState(1111)
    model = nn.Sequential(nn.Linear(128, 8), nn.Dropout(0.2), nn.Sigmoid(), nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, weight_decay=1e-3)
    for _ in range(3):
        for rows in torch.as_tensor(train[rng.permutation(len(train))]).split(64):
            optimizer.zero_grad()
            nn.CrossEntropyLoss()(model(x[rows]), y[rows]).backward()
            optimizer.step()
    accuracy = 100 * (model.eval()(x[test]).argmax(1) == y[test]).double().mean().item()
    with torch.no_grad():  # as many scripts call it
        assert run("Tense", classifier=classifier)["acc"] == round(accuracy, 2)


@pytest.mark.parametrize(
    ("batcher", "message"),
    [
        (lambda _, batch: [[0.0] * (i + 1) for i in range(len(batch))], "not an array of numbers"),
        (lambda _, batch: np.ones((len(batch) - 1, 4)), r"shape \(127, 4\) for 128 sentences"),
        (lambda _, batch: np.ones(len(batch)), r"shape \(128,\) for 128 sentences"),
        (lambda _, batch: np.ones((len(batch), len(batch))), "one row of one width"),
        (lambda _, batch: np.full((len(batch), 4), np.nan), "NaN or infinite"),
    ],
)
def test_a_bad_batcher_is_named(batcher, message, run):
    with pytest.raises(LayerprobeError, match=message):
        run("Tense", batcher)


def test_bad_names_and_settings():
    with pytest.raises(AssertionError, match="Did you mean 'SST2'"):
        senteval.SE({"task_path": "."}, print).eval(["MR", "SST22"])
    with pytest.raises(AssertionError, match="nhid"):
        senteval.SE({"classifier": {"optim": "adam"}}, print)
    for optim, message in (
        ("addam", "Did you mean 'adam'"),
        ("sgd", "learning rate"),
        ("adam,rate=1", "lr"),
    ):
        with pytest.raises(LayerprobeError, match=message):
            senteval.SE({"classifier": {"nhid": 0, "optim": optim}}, print)
