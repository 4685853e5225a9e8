"""Stored data keeps opening: each archive here was written in an earlier or today's format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import layerprobe
from layerprobe.results import folder as run_folder
from layerprobe.store import root

HERE = Path(__file__).parent
TODAY = HERE / f"store-{root.FORMAT_VERSION}-run-{run_folder.FORMAT_VERSION}.zip"


@pytest.fixture(params=sorted({TODAY, *HERE.glob("*.zip")}), ids=lambda path: path.stem)
def kept(request):
    shutil.unpack_archive(request.param)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_store_opens_whole(kept, cli):
    before, store, expected = (
        contents("store"),
        layerprobe.open_store("store"),
        np.load("expected.npz"),
    )
    assert store.verify() == [] and cli("info", "store")[0] == 0
    for layer in (0, 2, 3):
        np.testing.assert_allclose(
            store.pool(layer, "mean"), expected["means"][:, layer], atol=2e-3
        )
    assert [store.sentence(row, 0).text for row in range(4)] == expected["texts"].tolist()
    np.testing.assert_allclose(store.sentence(2, 2).values, expected["tokens"], atol=2e-3)
    _, part = next(zarr.open_group("store", mode="r")["parts"].groups())
    start, stop = part["tokens/offsets"][...][part["rows"][2] :][:2]
    np.testing.assert_allclose(part["layers/2"][start:stop], expected["tokens"], atol=2e-3)
    assert contents("store") == before


@pytest.mark.parametrize("lost", [None, "results.csv", "cells/*.npz"])
def test_the_run_opens_whole(lost, kept, cli):
    written = pd.read_csv("run/results.csv", dtype={"layers": str})
    for path in Path("run").glob(lost) if lost else ():
        path.unlink()
    results, shown = layerprobe.load_results("run"), list(written)[:9]
    pd.testing.assert_frame_equal(results.table[shown], written[shown])
    tested = results.predictions(task="words.conllu", layers=2).query("split == 'test'")
    right = 100 * (tested["label"] == tested["prediction"]).mean()
    assert results.scores()["words.conllu"].iloc[1] == pytest.approx(right, abs=0.01)
    assert results.best()["ci_low"].notna().tolist() == [True] * 3
    assert cli("report", "run")[0] == 0 and "scores.csv" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "info store",
        "verify store",
        "extract random-vectors --out store",
        "report run",
        "recommend run",
        "sweep random-vectors --out run",
    ],
)
def test_a_newer_format_is_refused_and_left_alone(command, cli):
    shutil.unpack_archive(TODAY)
    for path in (Path("store/zarr.json"), Path("run/run.json")):
        header = json.loads(path.read_text())
        header.get("attributes", header)["format_version"] += 1
        path.write_text(json.dumps(header))
    before = contents(".")
    status, _, error = cli(*command.split())
    assert status == 2 and "has format version" in error and "Upgrade layerprobe" in error
    assert contents(".") == before
