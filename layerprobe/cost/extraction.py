"""The cost of one encoder's extraction, from a sample of each text and a few real batches."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from layerprobe.core.layer_spec import SENTENCE
from layerprobe.core.lazy import inference_mode, torch
from layerprobe.core.memory import memory_cap, used_memory, watching_memory
from layerprobe.core.units import human_bytes
from layerprobe.cost.disk import store_bytes
from layerprobe.cost.text_size import TextSample, TextSize, sample_text, upper_bound
from layerprobe.extraction.compute import RANGES, BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor, Work
from layerprobe.extraction.job import ExtractionJob
from layerprobe.extraction.pipeline import OutputArrays, batches_of
from layerprobe.store.integrity import checksum

_TIMING_SECONDS = 1.0
_SORTING_BYTES_PER_TOKEN = 50  # as `benchmarks/scale.py --million` shows
_BATCHES_AWAITING_THE_WRITER = 3
_ALLOCATOR_SLACK = 1.25


def most_store_bytes(job: ExtractionJob) -> int:
    """Return an upper bound on a job's disk, without tokenising or running anything."""
    work = job.missing()
    layers = {name.layer for _, names in work for name in names}
    return store_bytes(job.extractor, work, upper_bound, float32_layers=layers)


class ExtractionCost:
    """The disk, memory and time of what a job still lacks.

    Creating it loads the model and runs it for about a second, unless nothing is missing. The
    speed on the largest text stands for all texts.

    Attributes:
        load_seconds: The time to load the model.
        seconds: The time to tokenise, compute and write, in one process.
        memory: The process's peak on the host, in bytes.
    """

    def __init__(self, job: ExtractionJob) -> None:
        self.job, self.work = job, job.missing()
        self.load_seconds, self.seconds, self.memory = 0.0, 0.0, 0
        self._samples: dict[str, TextSample] = {}
        self._overflowing: set[str] = set()
        if self.work:
            job.extractor.require_layers(name.layer for _, names in self.work for name in names)
            with memory_cap(None):
                self._measure(job.extractor)

    def _measure(self, extractor: Extractor) -> None:
        with watching_memory() as peak:
            began = time.perf_counter()
            devices = len(extractor.encoder.networks)
            extractor.encoder.tokenize(["a"], self.work[0][0].pretokenized)
            self.load_seconds = time.perf_counter() - began
            tokens = [self._sample(corpus).size.rows() for corpus, _ in self.work]
            largest, names = self.work[int(np.argmax(tokens))]
            timing = _time_batches(extractor, self._sample(largest), names)
        self._overflowing = timing.overflowing
        for (corpus, names), count in zip(self.work, tokens, strict=True):
            missing = count * missing_share(extractor, corpus, names)
            self.seconds += self._sample(corpus).seconds + missing * timing.per_token / devices
        sorting = _SORTING_BYTES_PER_TOKEN * sum(sorted(tokens)[-2:])  # two texts at a time
        self.memory = max(timing.memory, peak()) + sorting

    def _sample(self, corpus: Corpus) -> TextSample:
        encoder = self.job.extractor.encoder
        key = corpus.key(encoder)
        if key not in self._samples:
            self._samples[key] = sample_text(corpus, encoder)
        return self._samples[key]

    def disk(
        self,
        work: Work | None = None,
        new_dtype: str | None = None,
        shares: Mapping[str, float] | None = None,
    ) -> int:
        """Return the bytes that the job adds to its store, or that it would under other options.

        Args:
            work: Other arrays than those that the job lacks.
            new_dtype: Counts the work for a new store with this dtype.
            shares: The share of each text that is kept, by the text's name.
        """

        def size_of(corpus: Corpus) -> TextSize:
            return self._sample(corpus).size.scaled((shares or {}).get(corpus.name, 1))

        return store_bytes(
            self.job.extractor,
            self.work if work is None else work,
            size_of,
            float32_layers=self._overflowing,
            new_dtype=new_dtype,
        )

    def lines(self) -> list[str]:
        """Return the job's plan, with a line for each text."""
        extractor = self.job.extractor
        lines = [f"{extractor.encoder.label} -> {extractor.path} (keeping {self.job.keep})"]
        for corpus, names in self.work:
            lines.append(
                f"  {corpus.title}: {len(corpus.rows):,} rows, about "
                f"{self._sample(corpus).size.rows():,} tokens, {len(names)} array(s), "
                f"{human_bytes(self.disk([(corpus, names)]))}"
            )
        return [*lines, f"  To extract: about {human_bytes(self.disk())} on disk."]


def missing_share(extractor: Extractor, corpus: Corpus, names: OutputArrays) -> float:
    """Return the share of a text that must go through the model, from 0 to 1."""
    share = 0.0
    for name in names:
        array = extractor.part(corpus).array(name)
        missing = len(array.damage(deep=False)) / max(array.layout.shards, 1) if array else 1
        share = max(share, missing)
    if share and extractor.encoder.stateful:  # it cannot begin in the middle
        return 1
    return share


class _BatchTiming(NamedTuple):
    """What running a few batches showed."""

    per_token: float
    """Seconds."""
    memory: int
    overflowing: set[str]
    """The layers with values too large for float16."""


@inference_mode()
def _time_batches(extractor: Extractor, sample: TextSample, names: OutputArrays) -> _BatchTiming:
    """Compute batches of a sample and write them to a temporary file, until the time is up."""
    encoder, layer_spec, plan = extractor.encoder, extractor.layer_spec, sample.plan
    network, sample_tokens = encoder.networks[0], max(int(plan.offsets[-1]), 1)
    wanted = {}
    for name, pooler in names.items():
        is_per_sentence = layer_spec.axis(name.layer) == SENTENCE
        wanted[name] = OutputSpec(
            "float32" if is_per_sentence else extractor.settings.dtype, pooler
        )

    began = time.perf_counter()
    runner = BatchRunner(network, plan, layer_spec, encoder.stateful)
    # Starting embeds each distinct word, and those grow as the square root of the text.
    total_tokens = max(sample.size.rows(), 1)
    starting = (time.perf_counter() - began) * (total_tokens / sample_tokens) ** 0.5

    overflowing: set[str] = set()
    output_bytes = 0

    def run(start: int, stop: int) -> int:
        nonlocal output_bytes
        for batch in runner.run(start, stop, wanted):
            outputs = batch.outputs.wait()
            output_bytes = max(output_bytes, sum(output.nbytes for output in outputs.values()))
            largest = outputs.pop(RANGES, torch.empty(0)).reshape(-1, 2).abs().amax(1)
            for layer, value in zip(batch.layers, largest, strict=True):
                if value.half().isinf():
                    overflowing.add(layer)
            with tempfile.TemporaryFile() as file:
                for values in map(np.ascontiguousarray, outputs.values()):
                    checksum(values)
                    file.write(values.data)
        return int(plan.offsets[stop] - plan.offsets[start])

    bounds, on_cpu = batches_of(plan, encoder, names), network.device.type == "cpu"
    before = used_memory()
    with watching_memory() as peak:
        run(0, 1 if on_cpu else int(bounds[1]))  # a first call is slow
        tokens, began = 0, time.perf_counter()
        # Batches are sorted by length, so the middle one is typical. Then any other will do.
        count = len(bounds) - 1
        for batch in dict.fromkeys([count // 2, *np.random.RandomState(0).permutation(count)]):
            tokens += run(int(bounds[batch]), int(bounds[batch + 1]))
            if tokens and time.perf_counter() - began > _TIMING_SECONDS:
                break
        seconds = time.perf_counter() - began
    batch_bytes = _ALLOCATOR_SLACK * (peak() - before + _BATCHES_AWAITING_THE_WRITER * output_bytes)
    if on_cpu:  # a sample of short sentences may not fill a batch
        batch_bytes *= max(1, min(total_tokens, network.cpu_batch_tokens) / sample_tokens)
    per_token = seconds / max(tokens, 1) + starting / total_tokens
    return _BatchTiming(per_token, before + round(batch_bytes), overflowing)
