import json
import re
import shlex
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer

import layerprobe
from layerprobe.analysis.comparison import Gap
from layerprobe.extraction.settings import Settings
from layerprobe.recommend import timing
from layerprobe.recommend.ranking import rate_gap
from tests.support.models import TINY, save_transformer
from tests.support.runs import forge_results
from tests.support.user_data import reviews

ROOT = Path(__file__).parents[2]
TEMPLATE = "it's $a: {text}"


def table():
    """The label is the first word, which layer 0 cannot show at [CLS]."""
    rng = np.random.RandomState(0)
    labels = rng.choice(["a", "z"], 900)
    text = [f"{label} {label} {label} {i % 10} {i // 10}" for i, label in enumerate(labels)]
    return pd.DataFrame({"text": text, "label": labels, "split": ["train", "dev", "test"] * 300})


@pytest.fixture(scope="module")
def run(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommend")
    table().to_csv(folder / "easy.csv", index=False)
    # With this seed, the best dev score on noise happens to be above chance.
    noise = np.random.RandomState(4).permutation(table()["label"])
    table().assign(label=noise).to_csv(folder / "noise.csv", index=False)
    return layerprobe.sweep(
        tiny_bert,
        tasks=[folder / "easy.csv", folder / "noise.csv"],
        layers="3,2,1,0",
        pooling="first",
        protocol="sklearn",
        options={"template": TEMPLATE},
        cache=folder / "cache",
        out=folder / "run",
    )


def rows(output):
    """Each layer's line of the first table."""
    found = re.findall(r"^ +(\S+) +(?:first|mean) +(\S+) .*\d +([a-z ,]+)$", output, re.M)
    return {layer: (time, word) for layer, time, word in found}


def task(run, name):
    return next(label for label in run.info["tasks"] if label.endswith(f"{name}.csv"))


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-1.0, 0.5, "as good"),
        (-0.9, -0.1, "as good"),
        (-1.1, 0.5, "cannot tell"),
        (-3.0, -0.5, "lower, perhaps within tolerance"),
        (-3.0, -1.1, "clearly worse"),
        (np.nan, np.nan, "cannot tell"),
    ],
)
def test_as_good_means_that_a_loss_is_ruled_out(low, high, expected):
    assert rate_gap(Gap((low + high) / 2, low, high, 0.5), 1.0) == expected


def test_the_cheapest_good_layer_is_named_and_its_command_works(run, cli, tiny_bert):
    status, output, errors = cli(
        "recommend", run.path, "--tasks", task(run, "easy"), "--tolerance=5"
    )
    assert status == 0, errors
    found = rows(output)
    assert list(found) == ["0", "1", "2", "3"] and found["0"][1] == "clearly worse"
    assert "Cheapest that is as good: layer 1, first pooling, at " in output
    command = shlex.split(output.splitlines()[-1])
    assert command[:2] == ["layerprobe", "export"] and cli(*command[1:])[0] == 0
    text = ["a a z 1 2", "another text"]
    store = layerprobe.extract(tiny_bert, text, dtype="float32", options={"template": TEMPLATE})
    vectors = SentenceTransformer(command[-1], device="cpu").encode(text)
    np.testing.assert_allclose(vectors, store.pool(1, "first"), atol=1e-4)
    choice = run.recommend(tasks=task(run, "easy"), tolerance=5).choice
    variant = {"encoder": str(tiny_bert), "layers": "1", "pooling": "first"}
    assert choice.export_arguments == variant | {"options": {"template": TEMPLATE}}


def test_noise_is_not_called_as_good_unless_the_tolerance_is_wide(run, cli):
    _, output, _ = cli("recommend", run.path, "--tasks", task(run, "noise"))
    assert sorted(word for _, word in rows(output).values()) == ["best", *["cannot tell"] * 3]
    assert "its lead may be chance" in output
    _, output, _ = cli("recommend", run.path, "--tolerance", 30)
    assert re.search(r"Cheapest that is as good: layer 0, first", output)  # on noise alone
    assert re.search(r"as good on all of easy, noise: layer 1, first", output)


def test_test_scores_do_not_move_the_choice(run, cli):
    shutil.copytree(run.path, "run")
    results = pd.read_csv("run/results.csv", dtype=str)
    on_test = results["metric"] == "acc"
    results.loc[on_test, "value"] = np.where(results["layers"][on_test] == "0", "100", "1")
    forge_results(Path("run"), results)
    before, after = (cli("recommend", path, "--tolerance", 5)[1] for path in (run.path, "run"))
    choices = [re.findall(r"(?:data|good): (layer \d)", output) for output in (before, after)]
    assert choices[0] == choices[1] and len(choices[0]) == 4 and " 1.00 " in after


def test_noise_cannot_make_a_deeper_layer_cheaper(tiny_bert, sentences, monkeypatch):
    clock = np.random.RandomState(0).pareto(0.5, 10_000).cumsum()  # now and then a huge stall
    ticks = count()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[next(ticks)])
    encoder = Settings(device="cpu").open_encoder(tiny_bert)
    layers = list(encoder.layer_spec.widths)
    seconds = timing.seconds_per_text(encoder, layers[::-1], sentences)
    assert len(layers) == 13 and (np.diff([seconds[layer] for layer in layers]) > 0).all()


@pytest.mark.parametrize("lost", ["changed", "gone"])
def test_an_encoder_that_is_no_longer_the_runs_is_ordered_by_depth(lost, run, cli, tokenizer):
    shutil.copytree(run.path, "run")
    info = json.loads(Path("run/run.json").read_text())
    (about,) = info["encoders"].values()
    about["options"]["name"] = str(Path("model").resolve())
    if lost == "changed":
        save_transformer(Path("model"), "bert", tokenizer, **TINY | {"initializer_range": 0.1})
    else:
        about["store"] = "nowhere"
    shutil.rmtree("run/predictions/noise.csv")  # which leaves those cells unfinished
    Path("run/run.json").write_text(json.dumps(info | {"finished_cells": 4}))
    status, output, _ = cli("recommend", "run", "--tasks", task(run, "easy"), "--tolerance", 5)
    assert status == 0 and "ordered by depth" in output and "layerprobe export" not in output
    assert ("checkpoint has changed" in output) == (lost == "changed")
    assert (
        "Shallowest that is as good: layer 1, first pooling." in output and "Unfinished" in output
    )
    assert [(layer, time) for layer, (time, _) in rows(output).items()] == [
        (n, "-") for n in "0123"
    ]


def test_several_encoders_one_of_them_a_live_module(tiny_elmo, tokenizer, cli):
    torch.manual_seed(0)
    live = torch.nn.Sequential(torch.nn.Embedding(len(tokenizer), 32), torch.nn.Linear(32, 32))
    encoders = [live, f"elmo@weights={tiny_elmo}"]
    layerprobe.sweep(
        encoders, tokenizer=tokenizer, tasks=table(), layers="1,0", protocol="quick", out="run"
    )
    status, output, errors = cli("recommend", "run", "--tolerance", 100)
    assert status == 0 and "could not be timed: it was a live module" in output, errors
    assert re.search(r"Cheapest that is as good: elmo \(unofficial weights\), layer 0", output)
    assert re.search(r"Shallowest that is as good: Sequential, layer 0", output)
    assert "only Hugging Face models" in output.splitlines()[-1]


def test_a_task_without_dev_data_chooses_nothing(tiny_bert, shared, cli):
    data = shared / "data/senteval"
    layerprobe.sweep(tiny_bert, tasks="STS14", layers="0,1", data=data, limit=60, out="run")
    status, output, _ = cli("recommend", "run")
    assert status == 0 and "no validation data" in output and "subsample" in output
    assert "Best" not in output and "export" not in output


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--tolerance=-1", "0 or more"),
        ("--tolerance=nan", "0 or more"),
        ("--tasks=MR", "easy, noise"),
    ],
)
def test_bad_options(option, message, run, cli):
    status, output, errors = cli("recommend", run.path, option)
    assert status == 2 and not output and message in errors


def test_the_commands_of_the_how_to_run(cli, tiny_bert):
    page = (ROOT / "docs/how-to/ship.md").read_text()
    frame = pd.DataFrame(reviews(), columns=["text", "label", "author"])
    frame.to_csv("reviews.csv", index=False)
    Path("sentences.txt").write_text("\n".join(frame["text"][:5]))
    for command in "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).splitlines():
        words = [
            tiny_bert if word == "bert-base-uncased" else word for word in shlex.split(command)
        ]
        if words[0] == "layerprobe":
            protocol = ["--protocol", "quick"] if "sweep" in words else []
            status, output, errors = cli(*words[1:], *protocol)
            assert status == 0 and output, errors
    scope = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), scope)
    assert scope["vectors"].shape == (2, 32)
    assert Path("shipped-from-python/modules.json").is_file()
