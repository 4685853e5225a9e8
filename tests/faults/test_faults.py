"""After any fault, the same command gives an undisturbed run's files and redoes only the loss."""

import csv
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

import layerprobe
from layerprobe.probes.checkpoints import SAVE_SECONDS
from tests.support.user_data import reviews

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and mounts a small disk")

PHASES = ["extraction"] * 8 + ["probing"] * 8 + ["summary"] * 4
SPLITS = ["train", "train", "train", "dev", "test"]
EVENT = re.compile(r"<<(\w+ \w+)>>")
SHARDS, CELLS = "cache/*/parts/*/layers/*/c/*/0", "run/cells/[!.]*.json"


class Ended(NamedTuple):
    status: int
    stderr: str
    events: Counter
    """By phase, and by kind: 'file', 'batch' or 'step'."""


class Job:
    """One sweep: two layers, on a task with a fixed split and on one under nested k-fold."""

    def __init__(self, server, arguments, home, inputs):
        self._server, self.arguments, self.home, self.inputs = server, arguments, home, inputs
        self.undisturbed = self.run(folder=home)
        assert self.undisturbed.status == 0, self.undisturbed.stderr

    def run(self, folder=Path(), **fault):
        request = {"folder": str(folder.absolute()), "arguments": self.arguments, **fault}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        status, told = json.loads(self._server.stdout.readline())
        events = Counter(" ".join(EVENT.findall(told)).split())
        return Ended(status, EVENT.sub("", told), events)

    def copy(self, *names):
        for name in names:
            shutil.copytree(self.home / name, name)

    def finish(self, **fault):
        """Run it again, and compare every vector, score and prediction."""
        ended = self.run(**fault)
        assert ended.status == 0, ended.stderr
        assert contents(Path()) == contents(self.home)
        assert not list(Path().rglob("*.state")) and not list(Path("run").rglob(".*"))
        return ended


def contents(folder):
    patterns = SHARDS, CELLS, "run/results.csv", "run/predictions/*/*", "run/texts/*", "stdout"
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def versions(paths):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def finished_work():
    """The shards that have a record, and the cells."""
    records = Path().glob("cache/*/parts/*/layers/*/records/[!.]*.json")
    shards = [each.parent.parent / "c" / each.stem / "0" for each in records]
    return versions([*shards, *Path().glob(CELLS)])


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_elmo):
    inputs, warm, home = (tmp_path_factory.mktemp(name) for name in ("inputs", "warm", "home"))
    shutil.copytree(tiny_elmo, inputs / "elmo")
    rows = [(*row[:2], SPLITS[i % 5]) for i, row in enumerate(reviews(60))]
    for name, width in (("fixed", 3), ("nested", 2)):
        with (inputs / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(row[:width] for row in [("text", "label", "split"), *rows])
    arguments = [
        *(
            "sweep",
            f"elmo@weights={inputs / 'elmo'}",
            "--layers",
            "0,2",
            "--protocol",
            "senteval-fast",
        ),
        *("--tasks", f"{inputs / 'fixed.csv'},{inputs / 'nested.csv'}"),
        *("--device", "cpu", "--keep", "tokens", "--cache", "cache", "--out", "run"),
    ]
    own = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "XDG_CACHE_HOME": str(warm)}
    with subprocess.Popen(
        [sys.executable, str(Path(__file__).with_name("server.py")), *arguments],
        cwd=warm,
        env=os.environ | own,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        assert server.stdout.readline() == "0\n"
        made = Job(server, arguments, home, inputs)
        assert contents(home) | {"stdout": b""} == contents(warm) | {"stdout": b""}
        assert len(list(home.glob(SHARDS))) >= 6 and len(list(home.glob(CELLS))) == 4
        yield made


@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_a_random_moment(job, seed):
    phase, whole = PHASES[seed], job.undisturbed.events
    moment = random.Random(seed).randint(1, whole[phase])
    job.copy(*["cache"] * (phase == "probing"))  # which saves time, and changes no event there
    killed = job.run(signal=signal.SIGKILL, at=[phase, moment])
    assert killed.status == -signal.SIGKILL
    kept = finished_work()
    again = job.finish()
    assert versions(kept) == kept
    assert killed.events["step"] + again.events["step"] <= whole["step"] + SAVE_SECONDS
    assert phase == "extraction" or not again.events["batch"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("kind", "share"), [("extraction", 0.6), ("step", 0.8)])
def test_a_signal_stops_it_calmly(job, number, kind, share):
    whole = job.undisturbed.events
    job.copy(*["cache"] * (kind == "step"))
    stopped = job.run(signal=number, at=[kind, int(share * whole[kind])])
    assert stopped.status == 128 + number, stopped.stderr
    assert stopped.stderr.count("Stopped.") == 1 and "Traceback" not in stopped.stderr
    assert not list(Path().rglob(".*"))
    listed = json.loads(Path("run/run.json").read_text())["finished_cells"]
    assert listed == len(list(Path().glob(CELLS))) == (3 if kind == "step" else 0)
    assert stopped.events["step"] + job.finish().events["step"] == whole["step"]


def test_slots_shorter_than_a_cell_finish_the_job(job):
    job.copy("cache")
    slot, saved = 3 * int(SAVE_SECONDS) + 10, []
    assert slot < job.undisturbed.events["step"] / 5  # the two nested cells have nearly all steps
    while (ended := job.run(signal=signal.SIGKILL, at=["step", slot])).status:
        saved.append(len(list(Path().glob(CELLS))))
        assert ended.status == -signal.SIGKILL and len(saved) < 20
    assert saved.count(2) > 1 and contents(Path()) == contents(job.home)


@pytest.mark.parametrize(
    ("place", "kind", "share"),
    [("cache", "extraction", 0.8), ("run", "step", 0.2), (None, "step", 0)],
)
def test_a_full_disk(job, place, kind, share):
    """Without a place, or the right to mount one, no file anywhere may grow."""
    moment = int(share * job.undisturbed.events[kind]) + 1
    full = job.run(disk=place, at=[kind, moment])
    assert full.status == 2 and "Traceback" not in full.stderr, full.stderr
    assert re.search(r"(No space left on device|File too large).*(cache|run)", full.stderr)
    assert not list(Path().rglob(".*"))
    kept = finished_work()
    again = job.finish()
    assert versions(kept) == kept
    redone = full.events["step"] + again.events["step"] - job.undisturbed.events["step"]
    assert redone == 0 or "Cannot save the progress" in full.stderr


def test_a_deleted_and_a_damaged_shard(job):
    job.copy("cache")
    first, *others, last = sorted(Path().glob(SHARDS))
    kept, data = versions(others), last.read_bytes()
    first.unlink()
    last.write_bytes(data[:100] + bytes([data[100] ^ 1]) + data[101:])
    assert job.finish().events["batch"]
    assert versions(kept) == kept


def test_files_that_a_power_cut_left_short_are_not_trusted(job):
    job.copy("cache", "run")
    records = {path: json.loads(path.read_text()) for path in sorted(Path().glob(CELLS))}
    cut, altered, short, spared = sorted(records, key=lambda path: records[path]["task"])
    predictions = Path("run", records[short]["predictions"])
    for path in (cut, predictions, *Path("run").glob("*.*"), *Path("run/texts").iterdir()):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    records[altered]["metrics"]["acc"] += 1
    altered.write_text(json.dumps(records[altered]))
    with pytest.raises(layerprobe.LayerprobeError, match=r"run\.json is damaged\. Run the sweep"):
        layerprobe.load_results("run")
    kept = versions([spared])
    assert job.finish().stderr.count("is damaged or gone") == 3
    assert versions(kept) == kept


def test_stores_weights_and_data_may_be_read_only(job):
    job.copy("cache")
    paths = [path for top in (Path("cache"), job.inputs) for path in (top, *top.rglob("*"))]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        killed = job.run(signal=signal.SIGKILL, at=["step", 200], unprivileged=True)
        assert list(Path("run").glob("checkpoints/*.state")), killed.stderr
        steps = killed.events["step"] + job.finish(unprivileged=True).events["step"]
        assert steps <= job.undisturbed.events["step"] + SAVE_SECONDS
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)


def test_the_library_leaves_signals_to_its_caller(tiny_elmo, monkeypatch):
    installed = []
    monkeypatch.setattr(signal, "signal", lambda number, handler: installed.append(number))
    layerprobe.sweep(
        f"elmo@weights={tiny_elmo}", tasks="starter-length", layers="0", limit=60, protocol="quick"
    )
    assert not {signal.SIGINT, signal.SIGTERM} & set(installed)
    assert not list(Path().rglob("checkpoints"))
