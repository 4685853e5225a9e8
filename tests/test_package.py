import os
import subprocess
import sys
import zipfile
from pathlib import Path

import layerprobe

ROOT = Path(__file__).parents[1]


def test_every_public_name_exists_and_sweep_is_the_function():
    assert all(getattr(layerprobe, name) for name in layerprobe.__all__)
    assert layerprobe.sweep.__module__ == "layerprobe.api"


def test_the_wheel_runs_a_sweep_outside_the_checkout(tmp_path, tiny_elmo):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wheel.filename.endswith(f"{layerprobe.__version__}-py3-none-any.whl")
        assert "layerprobe/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path / "site")
    sweep = f"sweep('elmo', weights={str(tiny_elmo)!r}, limit=20)"
    script = f"import layerprobe; print(layerprobe.__file__, layerprobe.{sweep})"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
    assert "starter-subj-number" in done.stdout
