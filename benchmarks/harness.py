"""What the benchmarks share: arguments, text, timing, and the JSON and plot that each writes."""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd
import torch
from matplotlib.figure import Figure

from layerprobe.core import provenance
from layerprobe.core.devices import choose_devices, describe_device
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import ExtractionJob
from layerprobe.extraction.public_store import Store
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import parse_variants
from tests.support.models import generated_sentences

Result = TypeVar("Result")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every benchmark takes."""
    common = argparse.ArgumentParser(description=description)
    common.add_argument("--device", default="auto")
    common.add_argument("--size", type=int, help="sentences or rows; the default suits the device")
    common.add_argument("--repeats", type=int, default=2, help="the fastest one counts")
    common.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return common


def sentences(count: int) -> tuple[list[str], str]:
    """Film reviews from SentEval's MR if the test data has enough of them, else generated text."""
    folder = Path(os.environ.get("LAYERPROBE_TEST_DATA", "")) / "data/senteval/downstream/MR"
    if folder.is_dir():
        lines = (folder / "rt-polarity.pos").read_text("latin-1").split("\n")
        distinct = list(dict.fromkeys(" ".join(line.split()) for line in lines if line))
        if count <= len(distinct):
            return distinct[:count], "MR"
    return generated_sentences(count), "generated"


def cities(path: Path | None) -> pd.DataFrame:
    """Marks and Tegmark's true and false statements, from `path` or else from the test data."""
    path = path or Path(os.environ.get("LAYERPROBE_TEST_DATA", "")) / "data/truth/cities.csv"
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Pass --cities FILE, or set LAYERPROBE_TEST_DATA.")
    return pd.read_csv(path)


def extract(encoder: Encoder, text: list[str], settings: Settings, out: Path) -> Store:
    """All that `layerprobe.extract` does for every layer, apart from loading the model."""
    variants = parse_variants("all", "mean", encoder.layer_spec, settings.pooling_options)
    extractor = Extractor(encoder, settings, out / "store")
    ExtractionJob(extractor, [(Corpus.of_text(text, True), variants)], settings.keep).run(deep=True)
    return Store(extractor.path)


class Bench:
    """One benchmark's measurements."""

    def __init__(self, name: str, arguments: argparse.Namespace, scratch: Path) -> None:
        self.name, self.scratch = name, scratch
        self.device = choose_devices(arguments.device)[0]
        self.on_gpu = self.device.type == "cuda"
        self._arguments, self._work = arguments, scratch / "work"
        self.facts: dict[str, Any] = {
            "hardware": describe_device(self.device),
            **provenance.versions(),
        }
        self.timings: dict[str, dict[str, Any]] = {}
        self.ratios: dict[str, float] = {}

    def size(self, cpu: int, gpu: int) -> int:
        """`--size`, or the default for this device."""
        return int(self._arguments.size or (gpu if self.on_gpu else cpu))

    def time(
        self, name: str, work: Callable[[Path], Result], warm_up: Callable[[Path], object] | None
    ) -> Result:
        """Time `work`, which gets an empty folder each time, and return its last result.

        Timing the same name again adds to its runs.
        """
        folder = self._work
        runs: list[Callable[[Path], Any]] = [work] * self._arguments.repeats
        seconds = []
        for run in [warm_up, *runs] if warm_up else runs:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            if self.on_gpu:
                torch.cuda.synchronize()
                torch.cuda.reset_peak_memory_stats()
            start = time.perf_counter()
            result: Any = run(folder)
            if self.on_gpu:
                torch.cuda.synchronize()
            seconds.append(round(time.perf_counter() - start, 4))
        seconds = self.timings.get(name, {}).get("runs", []) + seconds[-len(runs) :]
        self.timings[name] = {"seconds": min(seconds), "runs": seconds}
        if self.on_gpu:
            self.timings[name]["peak_card_bytes"] = torch.cuda.max_memory_allocated()
        print(f"{name}: {self.timings[name]}", flush=True)
        return cast(Result, result)

    def keep_work(self) -> Path:
        """Leave the last timing's files in place until the next call, and return their folder."""
        kept = self._work
        self._work = self.scratch / ("other" if kept.name == "work" else "work")
        return kept

    def compare(self, ours: str, peer: str) -> None:
        """Record how many times faster `ours` was."""
        ratio = self.timings[peer]["seconds"] / self.timings[ours]["seconds"]
        self.ratios[f"{ours} / {peer}"] = round(ratio, 2)

    def agree(self, what: str, gap: float, bound: float) -> None:
        """Record a disagreement with a peer. Past `bound`, the timings would mean nothing."""
        self.facts[what] = float(f"{gap:.3g}")
        if not gap <= bound:
            raise SystemExit(f"{what} is {gap:.3g}, over the bound of {bound}.")

    def save(self) -> None:
        """Print the ratios, and write the JSON and the plot."""
        record = {"facts": self.facts, "timings": self.timings, "times_faster": self.ratios}
        print(json.dumps({"facts": self.facts, "times_faster": self.ratios}, indent=1))
        stem = self._arguments.out / f"{self.name}-{self.device.type}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".json").write_text(json.dumps(record, indent=1))
        figure = Figure(figsize=(9, 1.2 + 0.35 * len(self.timings)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(list(self.timings), [each["seconds"] for each in self.timings.values()])
        axes.bar_label(bars, fmt=" %.3g")
        axes.invert_yaxis()
        axes.set(xlabel="seconds", title=f"{self.name}: {self.facts['hardware']}")
        figure.savefig(stem.with_suffix(".png"))


@contextmanager
def bench(name: str, arguments: argparse.Namespace) -> Iterator[Bench]:
    """Measurements with a scratch folder, saved at the end."""
    # cuDNN's attention compiles once per shape. That would handicap the peers, so it is off.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with tempfile.TemporaryDirectory() as scratch:
        measurements = Bench(name, arguments, Path(scratch))
        yield measurements
        measurements.save()
