"""A sweep for each feature that has device code, on a GPU against the same on the CPU.

The models have six layers of width 256, with random weights. Loading them is inside the timing.
"""

from functools import partial
from pathlib import Path
from typing import Any

import layerprobe
from benchmarks import harness
from tests.support.jobs import JOBS, Inputs

SHAPE = {
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
}


def sweep(keywords: dict[str, Any], device: str, folder: Path) -> Any:
    places: dict[str, Any] = {"out": folder / "run", "cache": folder / "cache"}
    return layerprobe.sweep(**keywords | places, device=device, progress=False).scores()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=1)
    parser.add_argument("--job", action="append", choices=JOBS, help="repeatable; default: all")
    arguments = parser.parse_args()
    with harness.bench("jobs", arguments) as bench:
        bench.facts["rows"] = rows = bench.size(200, 2000)
        inputs = Inputs(bench.scratch, rows, SHAPE)
        for number, job in enumerate(arguments.job or JOBS):
            keywords, ours, peer = JOBS[job](inputs), f"{job}, device", f"{job}, CPU"
            scores = {}
            for name, device in ((ours, str(bench.device)), (peer, "cpu")):
                work = partial(sweep, keywords, device)
                scores[name] = bench.time(name, work, work if number == 0 else None)
            gap = (scores[ours] - scores[peer]).abs().max(axis=None)
            bench.agree(f"largest gap in scores ({job})", gap, 3)
            bench.compare(ours, peer)


if __name__ == "__main__":
    main()
