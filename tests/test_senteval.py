"""Scripts written for SentEval."""

import copy
import logging
import os
import runpy
import subprocess
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial import distance
from torch import nn

from layerprobe import LayerprobeError, senteval
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.loading import load_examples
from layerprobe.probes.registry import PROBES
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
    own = {"devpearson", "pearson", "spearman", "mse", "yhat", "ndev", "ntest"}
    assert set(result) == own | {"train", "dev", "test", "all"}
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


def test_retrieval_results(run, reference, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "layerprobe")
    monkeypatch.setattr("layerprobe.probes.ranker._MAX_PASSES", 1)
    result = run(COCO, task_path=reference.retrieval_data)
    assert (result["ndev"], result["ntest"]) == (25000, 25000)
    assert "Test scores | Text to image: {}, {}, {}, {}".format(*result["acc"][1]) in caplog.text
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
    monkeypatch.setitem(PROBES, "torch", replace(PROBES["torch"], penalties=(1e-3,)))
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


def test_a_missing_task_file_points_to_task_path(tmp_path):
    engine = senteval.SE({"task_path": tmp_path}, drawn)
    with pytest.raises(LayerprobeError, match=r"Point params\['task_path'\] at") as caught:
        engine.eval("CR")
    assert f"`layerprobe download CR --data {tmp_path}`" in str(caught.value)


def drawn(_, batch):
    """A batcher that gives float64 means of seeded random word vectors."""

    def vector(word):
        return np.random.RandomState(zlib.crc32(word.encode())).randn(8)

    return np.array([np.mean([vector(word) for word in words], 0) for words in batch])


@pytest.fixture
def pairs(tmp_path):
    """Writes a small STSBenchmark and SICK under data/. Gives each split's (text, text, score)."""
    rng = np.random.RandomState(0)
    text = (" ".join(rng.choice(list("abcdefghijklmnop"), rng.randint(3, 7))) for _ in range(160))
    sick_names = {"train": "train", "dev": "trial", "test": "test_annotated"}
    found = {}
    for split, size in (("train", 40), ("dev", 18), ("test", 22)):
        rows = found[split] = [(next(text), next(text), rng.uniform(1, 5)) for _ in range(size)]
        files = {
            f"STS/STSBenchmark/sts-{split}.csv": [f"g\tf\ty\t0\t{s}\t{a}\t{b}" for a, b, s in rows],
            f"SICK/SICK_{sick_names[split]}.txt": [
                "pair_ID\tsentence_A\tsentence_B\trelatedness_score\tentailment_judgment",
                *(f"0\t{a}\t{b}\t{s}\tNEUTRAL" for a, b, s in rows),
            ],
        }
        for name, lines in files.items():
            path = tmp_path / "data/downstream" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(lines) + "\n")
    return found


@pytest.mark.parametrize("task", ["STSBenchmark", "SICKRelatedness", "STSBenchmark-cosine"])
def test_simcses_keys_hold_untrained_cosines(task, pairs):
    result = senteval.SE({"task_path": "data"}, drawn).eval(task)
    cosines, gold = {}, {}
    for split, rows in pairs.items():
        sides = [drawn(None, [a.split(), b.split()]) for a, b, _ in rows]
        cosines[split] = [1 - distance.cosine(*each) for each in sides]
        gold[split] = [score for _, _, score in rows]
        assert result[split]["nsamples"] == len(rows)
    for kind, function in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
        each = [function(cosines[split], gold[split]) for split in pairs]
        for split, wanted in zip(pairs, each, strict=True):
            assert tuple(result[split][kind]) == pytest.approx(tuple(wanted), abs=1e-12)
            assert result[split][kind].correlation == result[split][kind][0]
        joined = function(*(np.concatenate([*side.values()]) for side in (cosines, gold)))
        scores = [wanted[0] for wanted in each]
        assert result["all"][kind] == pytest.approx(
            {"all": joined[0], "mean": np.mean(scores), "wmean": np.dot(scores, [40, 18, 22]) / 80}
        )
    # SentEval's own keys are as they are for float32 embeddings.
    rounded = senteval.SE({"task_path": "data"}, lambda *given: drawn(*given).astype("f4"))
    assert result["pearson"] == rounded.eval(task)["pearson"]


def test_simcses_keys_follow_the_scripts_similarity_even_if_it_is_constant(pairs):
    params = {"task_path": "data", "similarity": lambda u, v: 1.0}
    result = senteval.SE(params, drawn).eval("STSBenchmark")
    assert np.isnan(result["test"]["spearman"].correlation) and result["spearman"] != 0


def test_a_script_that_reads_simcses_keys(shared, monkeypatch, capsys):
    monkeypatch.chdir(shared / "cases/simcse-result-keys")
    runpy.run_path("run.py")
    assert float(capsys.readouterr().out) == pytest.approx(0.5816, abs=5e-5)


def test_scores_are_logged_under_sentevals_labels(run, caplog):
    caplog.set_level(logging.DEBUG, "layerprobe")
    results = run(["Tense", "MRPC", "STS16"], kfold=2)
    tense, mrpc, sts = results.values()
    headlines = [sts["headlines"][kind][0] for kind in ("pearson", "spearman")]
    weighted = [sts["all"][kind]["wmean"] for kind in ("pearson", "spearman")]
    assert {record.message for record in caplog.records if record.levelname == "DEBUG"} >= {
        "***** Transfer task : Tense *****",
        f"Dev acc : {tense['devacc']} Test acc : {tense['acc']} for Tense",
        f"Dev acc : {mrpc['devacc']} Test acc {mrpc['acc']}; Test F1 {mrpc['f1']} for MRPC.",
        "headlines : pearson = {:.4f}, spearman = {:.4f}".format(*headlines),
        "ALL (weighted average) : Pearson = {:.4f}, Spearman = {:.4f}".format(*weighted),
    }


def test_the_regressors_scores_are_logged_after_the_cosines(pairs, caplog):
    caplog.set_level(logging.DEBUG, "layerprobe")
    result = senteval.SE({"task_path": "data"}, drawn).eval("STSBenchmark")
    assert caplog.messages[-2:] == [
        f"Dev : Pearson {result['devpearson']}",
        "Test : Pearson {pearson} Spearman {spearman} MSE {mse} for STSBenchmark".format(**result),
    ]


@pytest.mark.parametrize("asked", [False, True])
def test_compiling_logs_nothing_unless_numbas_own_logger_is_turned_on(asked):
    # Numba compiles a small function here, since the probes' own may come from its cache.
    script = f"""
import logging
logging.basicConfig(level=logging.DEBUG, format="%(name)s")
if {asked}:
    logging.getLogger("numba").setLevel(logging.DEBUG)
from layerprobe.probes.steps import numba
numba.njit(lambda x: x + 1)(1)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert ("numba" in done.stderr) == asked


def test_utils():
    utils = senteval.utils
    words, numbers = utils.create_dictionary([["b", "a", "</s>"], ["c", "a"]])
    assert words == ["<s>", "</s>", "<p>", "a", "b", "c"]
    assert numbers == {"<s>": 0, "</s>": 1, "<p>": 2, "a": 3, "b": 4, "c": 5}
    assert utils.cosine([3, 4], [4, 3]) == pytest.approx(24 / 25)
    assert utils.get_optimizer("sgd,lr=0.1") == (torch.optim.SGD, {"lr": 0.1})
    params = utils.dotdict({"task_path": "."})
    params.kfold = 7
    assert (params["kfold"], params.task_path, params.absent) == (7, ".", None)
    given = senteval.SE(copy.deepcopy(params), print).params
    assert isinstance(given, utils.dotdict) and given.kfold == 7
