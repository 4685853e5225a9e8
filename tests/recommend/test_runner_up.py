"""The runner-up, on layers whose dev errors are planted, so that each loss is known."""

import re

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import layerprobe
from tests.report import planted

DEV = 200
ERRORS = {"one": [13, 9, 7, 7, 6], "two": [13, 7, 9, 7, 6]}
"""For each task and layer, the dev examples that it gets wrong. No two layers share an error."""


class Planted(nn.Module):
    """Each text is a token, whose vector is its label, or the other label where it is to err."""

    def __init__(self):
        super().__init__()
        for layer in range(5):
            signs = torch.arange(6 * DEV) % 2 - 0.5
            for number, errors in enumerate(ERRORS.values()):
                first = (3 * number + 1) * DEV + 20 * layer
                signs[first : first + errors[layer]] *= -1
            self.add_module(str(layer), nn.Embedding.from_pretrained(signs[:, None].repeat(1, 4)))

    def forward(self, ids):
        return sum(layer(ids) for layer in self.children())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner-up")
    for number, name in enumerate(ERRORS):
        splits = np.repeat(["train", "dev", "test"], DEV)
        rows = [f"w{3 * DEV * number + i},{'ab'[i % 2]},{split}" for i, split in enumerate(splits)]
        (folder / f"{name}.csv").write_text("\n".join(["text,label,split", *rows]))
    return layerprobe.sweep(
        Planted(),
        tokenizer=planted.tokenize,
        tasks=[folder / f"{name}.csv" for name in ERRORS],
        protocol="sklearn",
        cache=folder / "cache",
        out=folder / "run",
    )


@pytest.mark.parametrize(
    ("tasks", "tolerance", "choice", "runner_up"),
    [
        # On task one, layers 0 to 3 lose 3.5, 1.5, 0.5 and 0.5 points.
        ("one.csv", 0.4, "4", None),
        ("one.csv", 1, "4", "2"),
        ("one.csv", 1.5, "4", "1"),
        ("one.csv", 3.5, "4", "0"),
        ("one.csv", 20, "0", None),
        ("two.csv", 1, "4", "1"),
        (["one.csv", "two.csv"], 1, "4", "3"),
    ],
)
def test_it_is_the_cheapest_with_a_small_loss(results, tasks, tolerance, choice, runner_up):
    advice = results.recommend(tasks=tasks, tolerance=tolerance)
    assert advice.choice.layers == choice and advice.choice.export_arguments is None
    assert (advice.runner_up and advice.runner_up.layers) == runner_up
    named = re.findall(r"Runner-up[^:]*: layer (\d)", str(advice))
    assert named[-1:] == ([runner_up] if runner_up else [])


def test_its_interval_is_that_of_the_paired_errors(results, cli):
    advice = results.recommend(tasks="one.csv")
    assert list(advice.table["dev"]) == [100 - 100 * n / DEV for n in ERRORS["one"]]
    row = advice.table.set_index("layers").loc["2"]
    assert row.gap == pytest.approx(-0.5) and row.verdict == "cannot tell"
    # McNemar's standard error, from the 7 + 6 examples on which the two disagree, and one more.
    # Tukey's range gives the threshold for all pairs of five variants.
    error = 100 * np.sqrt(7 + 6 + 1) / DEV
    margin = 100 / DEV + stats.studentized_range.ppf(0.95, 5, np.inf) / np.sqrt(2) * error
    assert (row.ci_low, row.ci_high) == pytest.approx((-0.5 - margin, -0.5 + margin), abs=0.5)
    status, output, _ = cli("recommend", results.path, "--tasks", "one.csv")
    assert status == 0 and output == f"{advice}\n"
    (line,) = re.findall("Runner-up.*", output)
    assert f"-0.50 [{row.ci_low:+.2f}, {row.ci_high:+.2f}]" in line


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tolerance": "1"}, "a number of points"),
        ({"tolerance": -1}, "0 or more"),
        ({"tasks": "MR"}, "one, two"),
        ({"tasks": []}, "`tasks` is empty"),
    ],
)
def test_bad_arguments(results, keywords, message):
    with pytest.raises(layerprobe.LayerprobeError, match=message):
        results.recommend(**keywords)


def test_a_deeper_layer_wins_only_by_bytes_if_it_can_be_narrowed(cli):
    """Layer 0 has the label in its last dimension, and layer 1 in its first."""
    layers = np.random.default_rng(0).normal(0, 0.01, (2, 3 * DEV, 8))
    layers[0, :, -1] = layers[1, :, 0] = np.arange(3 * DEV) % 2 - 0.5
    labels = {"label": ["a", "b"] * 300, "split": np.repeat(["train", "dev", "test"], DEV)}
    results = layerprobe.sweep(
        layerprobe.from_arrays(list(layers)),
        tasks=labels,
        pooling="none,/dim2",
        protocol="mean-diff",
    )
    by_time, by_bytes = (results.recommend(tolerance=5, cost=cost) for cost in ("time", "bytes"))
    assert by_time.choice[1:3] == ("0", "none") and by_bytes.choice[1:3] == ("1", "none/dim2")
    line = "Smallest that is as good: layer 1, none/dim2 pooling, at 25% of the best's bytes."
    assert line in str(by_time) and "Shallowest" not in str(by_bytes)
