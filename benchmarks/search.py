"""Time and memory to search ten times the corpus, once its vectors are in the store.

With --scifact, MiniLM's layers on SciFact against the reference scores in the test data.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import layerprobe
from benchmarks import harness
from layerprobe.runner.arguments import encoder_entries
from layerprobe.runner.scoring import score_group
from layerprobe.runner.sweep_plan import EncoderPlan
from layerprobe.runner.sweep_planning import plan_sweep
from tests.cost.measuring import run_command
from tests.support.search import save_beir

_QUERIES, _WORDS, _VOCABULARY = 1000, 20, 5000
_POOLINGS = "mean,max"


def save_task(folder: Path, count: int) -> Path:
    """Documents of random words. A query is half the words of its relevant document."""
    rows = np.random.RandomState(0).randint(_VOCABULARY, size=(count, _WORDS)).astype(str)
    documents = {f"d{i}": " ".join(row) for i, row in enumerate(rows.tolist())}
    asked = range(min(_QUERIES, count))
    queries = {f"q{i}": " ".join(rows[i, ::2]) for i in asked}
    save_beir(folder, queries, documents, {"test": {f"q{i}": {f"d{i}": 1} for i in asked}})
    return folder


def _search(bench: harness.Bench, encoder_plan: EncoderPlan, folder: Path) -> None:
    (plan,) = encoder_plan.task_plans
    list(score_group(encoder_plan.extractor, plan, plan.pending, bench.device, folder))


def scale(arguments: argparse.Namespace) -> None:
    with harness.bench("search", arguments) as bench:
        size, seconds, peaks = bench.size(20_000, 100_000), [], []
        bench.facts |= {"queries": min(_QUERIES, size), "poolings": _POOLINGS}
        for count in (size, 10 * size):
            options: dict[str, Any] = {
                "tasks": f"{save_task(bench.scratch / str(count), count)}@dev=0.5",
                "pooling": _POOLINGS,
                "keep": "pooled",
                "cache": bench.scratch / "cache",
                "device": str(bench.device),
            }
            layerprobe.extract("random-vectors", **options)
            entries = encoder_entries({"encoders": "random-vectors", **options})
            (plan,) = plan_sweep(entries, None, bench.scratch / "unused").encoder_plans
            search, name = partial(_search, bench, plan), f"search {count} documents"
            bench.time(name, search, search)
            seconds.append(bench.timings[name]["seconds"])
            # The memory is that of the whole command, with the texts that it reads.
            flags = [f"--{key}={value}" for key, value in options.items()]
            run = run_command(
                ["sweep", "random-vectors", *flags, f"--out=run{count}"], bench.scratch
            )
            peaks.append(run.resident)
            bench.facts[f"peak resident bytes, {count} documents"] = run.resident
        bench.agree("time for ten times the corpus", seconds[1] / seconds[0], 11)
        bench.agree("memory for ten times the corpus", peaks[1] / peaks[0], 1.3)


def scifact(arguments: argparse.Namespace) -> None:
    shared = Path(os.environ.get("LAYERPROBE_TEST_DATA", ""))
    if not (shared / "data/scifact").is_dir():
        raise SystemExit("Set LAYERPROBE_TEST_DATA to the folder with data/scifact and reference/.")
    reference = pd.read_csv(shared / "reference/mteb_layers.csv").query("task == 'scifact'")
    if arguments.pooling:
        reference = reference[reference["pooling"] == arguments.pooling]
    with harness.bench("scifact", arguments) as bench:
        for (encoder, pooling), rows in reference.groupby(["encoder", "pooling"]):
            results = layerprobe.sweep(
                str(encoder),
                tasks=shared / "data/scifact",
                layers=rows["layers"].unique().tolist(),
                pooling=str(pooling),
                keep="pooled",
                cache=arguments.cache or bench.scratch / "cache",
                out=bench.scratch / "run",
                device=str(bench.device),
            )
            found = results.table.set_index(["layers", "metric"])["value"]
            for layer, metric, value in rows[["layers", "metric", "value"]].to_numpy():
                gap = abs(found[str(layer), metric] - value)
                bench.agree(f"layer {layer}, {pooling}: gap in {metric} from {value}", gap, 0.05)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--scifact", action="store_true")
    parser.add_argument("--pooling", help="for --scifact: only the reference's rows with this one")
    parser.add_argument("--cache", type=Path, help="for --scifact: keeps the extraction")
    arguments = parser.parse_args()
    (scifact if arguments.scifact else scale)(arguments)


if __name__ == "__main__":
    main()
