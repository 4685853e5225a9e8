"""Time and memory of whole sweeps at SentEval's real sizes, on generated data.

Each case runs `layerprobe sweep random-vectors` in a process of its own, after its --dry-run.
The cases are the probing task Tense, SNLI, and ImageCaptionRetrieval with one pass of its ranker.
--size gives the training examples (for retrieval, images) instead of the real number.

The case `ranker` times the first steps of that pass against SentEval's way, on a smaller set.
"""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import embedding_bag

from benchmarks import harness
from layerprobe.core.ragged import Ints, Strings, offsets_of
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE
from layerprobe.datasets.loading import load_examples
from layerprobe.probes import ranker
from layerprobe.probes.features import Features
from tests.cost.measuring import disk_usage, run_command, stated
from tests.support.full_size_data import write_coco, write_snli, write_tense
from tests.support.plain_ranker import plain_image_ranks, train_plain_ranker

_MOST_BYTES = 8e9
# Runs in the command's process. It prints the clocks and the peak memory as each stage ends.
# No option ends the ranker's training early, so this lowers its limit of 21 passes to one.
_PRELUDE = """
import atexit, re, time
from pathlib import Path
began = time.monotonic()
from layerprobe.extraction.job import ExtractionJob
from layerprobe.probes import ranker
from layerprobe.runner import running

assert ranker._MAX_PASSES == 21
ranker._MAX_PASSES = 1

def end(stage):
    peak = re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]
    print(f"\\nend of {stage}:", time.monotonic() - began, time.process_time(), peak, flush=True)

def between(earlier, stage, function):
    def run(*arguments, **keywords):
        if earlier:
            end(earlier)
        result = function(*arguments, **keywords)
        end(stage)
        return result
    return run

ExtractionJob.run = between("starting and reading", "extracting", ExtractionJob.run)
running.probe_tasks = between("", "probing", running.probe_tasks)
atexit.register(end, "reporting")
"""


class Case(NamedTuple):
    task: str
    write: Callable[[Path, Sequence[int]], None]
    sizes: tuple[int, int, int]
    """The examples, or images, in the training, dev and test splits."""
    chance: float
    """The main score of a guess."""


CASES = {
    "probing": Case("Tense", write_tense, (100_000, 10_000, 10_000), 50),
    "snli": Case("SNLI", write_snli, (549_367, 9_842, 9_824), 100 / 3),
    "coco": Case("ImageCaptionRetrieval", write_coco, (113_287, 5_000, 5_000), 0.1),
}


def generate(case: Case, folder: Path, size: int | None) -> Path:
    """Return a data folder under `folder` with the case's files, writing them if they are new."""
    root = folder / f"size-{size}" if size else folder
    finished = root / f"{case.task}.generated"
    if not finished.exists():
        if any((root / name).exists() for name in catalogue()[case.task].files.values()):
            raise SystemExit(f"{root} has other files for {case.task}. Give --data a new folder.")
        case.write(root, (size or case.sizes[0], *case.sizes[1:]))
        finished.touch()
    return root


def stages(output: str) -> dict[str, str]:
    """Return each stage's seconds and the peak memory so far, from what `_PRELUDE` printed."""
    found, wall, processor = {}, 0.0, 0.0
    for stage, *numbers in re.findall(r"^end of (.+): (\S+) (\S+) (\d+)$", output, re.MULTILINE):
        ended, spent, kilobytes = map(float, numbers)
        found[stage] = (
            f"{ended - wall:.1f} s, {spent - processor:.1f} s of processor time, "
            f"peak so far {1024 * kilobytes / 1e9:.2f} GB"
        )
        wall, processor = ended, spent
    return found


def run_case(bench: harness.Bench, name: str, arguments: argparse.Namespace) -> None:
    case = CASES[name]
    data = generate(case, (arguments.data or bench.scratch / "data").absolute(), arguments.size)
    command = ["sweep", "random-vectors", "--tasks", case.task, "--data", data]
    command += ["--device", bench.device, "--cache", "cache", "--out", "run"]
    clock = "time.perf_counter = time.process_time" if arguments.processor_time else ""
    plan = run_command([*command, "--dry-run"], bench.scratch, _PRELUDE + clock).output
    run = bench.time(name, partial(run_command, command, prelude=_PRELUDE), None)
    folder = bench.keep_work()
    scores = pd.read_csv(folder / "run/results.csv").set_index("metric")["value"]
    seconds = run.processor_seconds if arguments.processor_time else run.seconds
    outcomes = {"Disk": disk_usage(folder), "Memory": run.private, "Time": seconds}
    bench.facts[name] = facts = {
        "processor seconds": round(run.processor_seconds, 1),
        "stages": stages(run.output),
        "scores": scores.to_dict(),
        "estimate, outcome, ratio": {
            what: f"{(said := stated(plan, f'{what}:')):.4g}, {was:.4g}, {said / was:.2f}"
            for what, was in outcomes.items()
        },
    }
    print(name, facts, flush=True)
    bench.agree(f"{name}: peak resident bytes", run.resident, _MOST_BYTES)
    score = scores[catalogue()[case.task].metric]
    bench.agree(f"{name}: chance over the score", case.chance / score, 0.8)


def ranker_against_plain(bench: harness.Bench, steps: int) -> None:
    """Train our ranker and the plain one for one pass of so many steps, and compare their ranks."""
    root = bench.scratch / "sample"
    write_coco(root, (steps * 128, 1000, 1))
    examples = load_examples(catalogue()[CASES["coco"].task], root)
    words = Strings.of(map(str.split, examples.sentences))
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(len(words.vocabulary), 300, generator=generator)
    starts = torch.from_numpy(offsets_of(words.lengths)[:-1])
    captions = embedding_bag(torch.from_numpy(words.ids).long(), table, starts).to(bench.device)
    images, image_of = torch.as_tensor(examples.images, device=bench.device), examples.labels
    # One caption for each image, so that negatives seldom repeat, as at the real size.
    train, dev = examples.rows("train")[::CAPTIONS_PER_IMAGE], examples.rows("dev")

    def ours(_: Path) -> Ints:
        of_captions, of_images = (Features(x[None], device=x.device) for x in (captions, images))
        with mock.patch.object(ranker, "_MAX_PASSES", 1):
            model = ranker.Ranker(of_captions, 0, of_images, image_of, 0)
            return model.fit(train, dev, lambda ranks: 0).of_images

    def plain(_: Path) -> Ints:
        maps = train_plain_ranker(captions[train], images, image_of[train], 1000, 1, 0)
        return plain_image_ranks(*maps, captions[dev], images, image_of[dev])

    torch.optim.Adam([torch.zeros(1)]).step()  # its first use imports for seconds
    recalls = [
        100 * np.mean(bench.time(name, work, None) < 10)
        for name, work in {"ranker": ours, "plain ranker": plain}.items()
    ]
    bench.facts["ranker: steps, and both image recalls at 10"] = steps, *recalls
    bench.agree("ranker: gap in recall", abs(recalls[0] - recalls[1]), 0.5)
    bench.compare("ranker", "plain ranker")


def main() -> None:
    parser = harness.parser(__doc__)
    names = [*CASES, "ranker"]
    parser.add_argument("--case", choices=names, action="append", help="by default, all")
    parser.add_argument("--steps", type=int, default=200, help="for --case ranker")
    parser.add_argument("--data", type=Path, help="keep the generated data here, and use it again")
    parser.add_argument(
        "--processor-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1"
    )
    parser.set_defaults(repeats=1)
    arguments = parser.parse_args()
    with harness.bench("full-size", arguments) as bench:
        for name in arguments.case or names:
            if name == "ranker":
                clock = time.process_time if arguments.processor_time else time.perf_counter
                with mock.patch.object(time, "perf_counter", clock):
                    ranker_against_plain(bench, arguments.steps)
            else:
                run_case(bench, name, arguments)


if __name__ == "__main__":
    main()
