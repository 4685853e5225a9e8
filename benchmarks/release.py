"""This checkout against an earlier commit, by default release 0.1.0, in turns.

Each turn is a new process with the same libraries. Commands are timed whole, with their start-up.
For the other cases, release_case.py times only the work.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks import harness

CHECKOUT = Path(__file__).parents[1]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STARTER_SWEEP = ["sweep", MINILM, "--tasks", "starter", "--protocol", "quick", "--out", "run"]
Seconds = dict[str, float]


class Version:
    """One version of the code, with a folder of its own to work in."""

    def __init__(self, code: Path, folder: Path) -> None:
        self.code, self.folder = code, folder
        folder.mkdir()
        compileall.compile_dir(code / "layerprobe", quiet=1)  # as installing it does

    def python(self, *arguments: str) -> str:
        """Run Python with this version's code, and return what it prints."""
        environment = os.environ | {"PYTHONPATH": str(self.code), "LAYERPROBE_CACHE": "cache"}
        ended = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        if ended.returncode:
            raise SystemExit(ended.stderr)
        return ended.stdout

    def command(self, *arguments: str) -> float:
        """Run a layerprobe command, and return its seconds."""
        start = time.perf_counter()
        self.python("-m", "layerprobe", *arguments)
        return time.perf_counter() - start


def similarity(version: Version) -> Seconds:
    data = Path(os.environ.get("LAYERPROBE_TEST_DATA", "")).absolute() / "data/senteval"
    for name in ("similarity", "similarity-cache"):
        shutil.rmtree(version.folder / name, ignore_errors=True)
    arguments = ["--data", str(data), "--out", "similarity", "--cache", "similarity-cache"]
    task = "STSBenchmark-cosine"
    return {task: version.command("sweep", MINILM, "--tasks", task, *arguments)}


def rerun(version: Version) -> Seconds:
    return {"rerun": version.command(*STARTER_SWEEP), "report": version.command("report", "run")}


def inner_case(case: str, version: Version) -> Seconds:
    script = CHECKOUT / "benchmarks/release_case.py"
    seconds: Seconds = json.loads(version.python("-P", str(script), case))
    return seconds


CASES: dict[str, Callable[[Version], Seconds]] = {
    "similarity": similarity,
    "rerun": rerun,
    **{case: partial(inner_case, case) for case in ("store", "probes", "extraction")},
}


def prepare_rerun(earlier: Version, ours: Version) -> None:
    """Give each version the finished sweep, and let it run once more untimed."""
    earlier.command(*STARTER_SWEEP)
    for name in ("run", "cache"):
        shutil.copytree(earlier.folder / name, ours.folder / name)
    ours.command(*STARTER_SWEEP)


def largest_gap(earlier: Version, ours: Version, run: str) -> float:
    """The largest difference between the scores that both versions list in a run."""
    labels = ["layers", "pooling", "task", "metric"]
    theirs, mine = (
        pd.read_csv(version.folder / run / "results.csv", index_col=labels)["value"]
        for version in (earlier, ours)
    )
    return float((mine - theirs).abs().max())


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=3)
    parser.add_argument("--commit", default="a2a5f86")
    parser.add_argument("--case", action="append", choices=CASES, help="repeatable; default: all")
    arguments = parser.parse_args()
    with harness.bench("release", arguments) as bench:
        archive = bench.scratch / "code.tar"
        subprocess.run(
            ["git", "archive", "-o", archive, arguments.commit], cwd=CHECKOUT, check=True
        )
        shutil.unpack_archive(archive, bench.scratch / "code")
        earlier = Version(bench.scratch / "code", bench.scratch / "earlier")
        ours = Version(CHECKOUT, bench.scratch / "ours")
        for case in arguments.case or CASES:
            if case == "rerun":
                prepare_rerun(earlier, ours)
            runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            for _ in range(arguments.repeats):
                for side, version in ((arguments.commit, earlier), ("now", ours)):
                    for work, seconds in CASES[case](version).items():
                        runs[work][side].append(round(seconds, 3))
            for work, sides in runs.items():
                for side, times in sides.items():
                    bench.timings[f"{work}, {side}"] = {"seconds": min(times), "runs": times}
                    print(f"{work}, {side}: {times}", flush=True)
                bench.compare(f"{work}, now", f"{work}, {arguments.commit}")
            if case == "similarity":
                bench.agree("largest gap in scores", largest_gap(earlier, ours, case), 0.01)


if __name__ == "__main__":
    main()
