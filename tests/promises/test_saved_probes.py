"""Saved probes keep opening, and keep predicting what their runs did."""

import json
import shutil
from pathlib import Path

import pytest

import layerprobe
from layerprobe.trained.files import FORMAT_VERSION

FOLDER = Path(__file__).with_name("probes")
TODAY = FOLDER / f"probe-{FORMAT_VERSION}.zip"


@pytest.mark.parametrize("name", ["linear", "hidden", "grades"])
@pytest.mark.parametrize("kept", sorted({TODAY, *FOLDER.glob("*.zip")}), ids=lambda path: path.stem)
def test_it_predicts_as_its_run_did(kept, name):
    shutil.unpack_archive(kept)
    probe, expected = layerprobe.load_probe(name), json.loads(Path(f"{name}.json").read_text())
    found = probe.predict(expected["inputs"]).tolist()
    assert found == pytest.approx(expected["prediction"], abs=1e-4)
    if "probability" in expected:
        found = probe.predict_proba(expected["inputs"]).max(1)
        assert found == pytest.approx(expected["probability"], abs=1e-4)


def test_a_newer_format_is_refused():
    shutil.unpack_archive(TODAY)
    path = Path("linear/probe.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(layerprobe.LayerprobeError, match=r"format version 99.*Upgrade"):
        layerprobe.load_probe("linear")
