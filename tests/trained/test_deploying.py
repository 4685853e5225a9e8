"""The how-to from a CSV file to a classifier, and `export --probe`."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer

import layerprobe
from layerprobe import LayerprobeError
from tests.support.probes import table

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/how-to/classifier.md").read_text()
TEXTS = ["A fine film.", "Far too long."]


def test_the_how_to_runs_and_another_process_gives_the_runs_predictions(cli, tiny_bert):
    frame = table()
    frame.to_csv("reviews.csv", index=False)
    frame.query("split == 'test'")[["text"]].to_csv("new.csv", index=False)
    for command in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).splitlines():
        words = [tiny_bert if "MiniLM" in word else word for word in shlex.split(command)[1:]]
        status, _, errors = cli(*words)
        assert status == 0, errors
    results = layerprobe.load_results("runs/reviews")
    tested = results.predictions(layers=results.best()["layers"][0]).query("split == 'test'")
    written = pd.read_csv("predictions.csv", dtype={"prediction": str})
    assert written["prediction"].tolist() == tested["prediction"].tolist()
    np.testing.assert_allclose(written["probability"], tested["probability"], atol=1e-3)

    with_layerprobe, without = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    script = f"""{without}
import sys
assert "layerprobe" not in sys.modules
sys.path.insert(0, {str(ROOT)!r})
{with_layerprobe}
import csv
print(probe.predict([row["text"] for row in csv.DictReader(open("new.csv"))]).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    expected = layerprobe.load_probe("probe-2").predict(TEXTS), tested["prediction"]
    assert done.stdout.splitlines() == [str(each.tolist()) for each in expected], done.stderr


def test_a_standardised_regressor_is_folded_and_brings_its_options(tiny_bert):
    probe = layerprobe.sweep(
        f"{tiny_bert}@max_length=6", tasks=table("numbers"), layers=1, pooling="max/standardize"
    ).probe()
    description = layerprobe.export(tiny_bert, layers=1, probe=probe, out="model")
    assert "predicted number" in description and "first 6 tokens" in description
    found = SentenceTransformer("model", device="cpu").encode(TEXTS)
    np.testing.assert_allclose(found[:, 0], probe.predict(TEXTS), atol=0.02)


def test_a_head_with_wrong_weights_fails_the_check(saved, tiny_bert, monkeypatch):
    wrong = np.zeros((2, 32)) + 0.01, np.zeros(2)
    monkeypatch.setattr("layerprobe.trained.tensors.ProbeTensors.linear_map", lambda *_: wrong)
    with pytest.raises(LayerprobeError, match="failed its check"):
        layerprobe.export(tiny_bert, layers=2, probe=saved[1], out="model")
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"layers": 1}, "Use layers=2"),
        ({"pooling": "max"}, "brings its own"),
        ({"options": {"max_length": 5}}, "differs in its max_length"),
    ],
)
def test_other_vectors_than_the_probes_are_refused(keywords, message, saved, tiny_bert):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.export(tiny_bert, **{"layers": 2, "probe": saved[1], "out": "model"} | keywords)


@pytest.mark.parametrize(
    ("name", "message"), [("hidden", "takes pairs"), ("grades", "five grades")]
)
def test_probes_that_no_dense_module_expresses_are_refused(name, message, tiny_bert):
    shutil.unpack_archive(ROOT / "tests/promises/probes/probe-1.zip")
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.export(tiny_bert, layers=0, probe=name, out="model")
