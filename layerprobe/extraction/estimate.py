"""What an extraction will take, from a rehearsal: a few real batches, whose values are dropped."""

import math
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from layerprobe.core.cuda import gpu_count
from layerprobe.core.devices import choose_devices
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.memory import memory_cap, used_memory, watching_memory
from layerprobe.core.units import human_bytes
from layerprobe.extraction.compute import RANGES, BatchRunner, OutputSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor, Work
from layerprobe.extraction.pipeline import OutputArrays, batches_of
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.sizes import Blocks, TextSize, measure_text, part_bytes
from layerprobe.store.records import checksum
from layerprobe.store.root import find_header

START_SECONDS = time.process_time()
"""What importing the library took."""
_REHEARSAL_SECONDS = 1.5
_PLAN_BYTES = 50  # for each token while a text is sorted, as `scale.py --million` shows
_WAITING_BATCHES, _SLACK = 3, 1.25  # for the writer; and for what the allocator holds on to
_GOLDEN = (5**0.5 - 1) / 2


def human_time(seconds: float) -> str:
    """A duration such as '3.5 h'."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def closing_lines(
    settings: Settings, memory: float, stages: Mapping[str, float], refusals: Iterable[str | None]
) -> list[str]:
    """The end of a dry run. `stages` has the seconds of each."""
    each = " in each worker" * bool(settings.workers or settings.scheduler)
    where = "one machine like this; workers divide it" if settings.scheduler else "this machine"
    parts = ", ".join(f"{human_time(seconds)} {stage}" for stage, seconds in stages.items())
    guess = " Early stopping makes the probes' passes a guess." if "to probe" in stages else ""
    return [
        f"Memory: about {human_bytes(memory or used_memory())} at the peak{each}.",
        f"Time: about {human_time(sum(stages.values()))}: {parts}.",
        f"Times are scaled up from samples, for {where}, with storage that keeps up.{guess}",
        *(f"It would be refused. {refusal}" for refusal in refusals if refusal),
    ]


def speed_up(settings: Settings) -> int:
    """Local workers share this machine's cores, so they gain only with a GPU each."""
    devices = choose_devices(settings.device)
    if devices[0].type != "cuda" or not settings.workers:
        return 1
    return min(settings.workers, len(devices) if ":" in settings.device else gpu_count())


@dataclass
class Estimate:
    """For one encoder's work."""

    extractor: Extractor
    layer_spec: LayerSpec
    """Kept, as asking again may load the model again."""
    texts: dict[str, TextSize] = field(default_factory=dict)
    """By the part's key."""
    wide: set[str] = field(default_factory=set)
    """Layers that were seen to overflow float16."""
    load_seconds: float = 0
    seconds: float = 0
    memory: int = 0
    """The process's peak, on the host."""

    def text(self, corpus: Corpus) -> TextSize:
        key = corpus.key(self.extractor.encoder)
        if key not in self.texts:
            self.texts[key] = measure_text(corpus, self.extractor.encoder)
        return self.texts[key]

    def part_size(
        self, corpus: Corpus, names: OutputArrays, dtype: str | None = None, share: float = 1
    ) -> int:
        """Bytes still to write. Another `dtype`, or a `share` of the text, starts from nothing."""
        extractor, text = self.extractor, self.text(corpus).shrunk(share)
        begun = extractor.part(corpus) if dtype is None and share == 1 else None
        dtype, blocks = dtype or extractor.settings.dtype, Blocks.at(extractor.path)
        return part_bytes(text, names, self.layer_spec, dtype, self.wide, blocks, begun)

    def size(
        self, work: Work, dtype: str | None = None, shares: Mapping[str, float] | None = None
    ) -> int:
        """The same for all of `work`. `shares` go by the texts' names."""
        sizes = (
            self.part_size(c, names, dtype, (shares or {}).get(c.name, 1)) for c, names in work
        )
        new = bool(work) and (dtype is not None or find_header(self.extractor.path) is None)
        return sum(sizes) + new * Blocks.at(self.extractor.path).store()


def estimate_extraction(extractor: Extractor, work: Work) -> Estimate:
    """The largest texts are rehearsed. Once the time for that is up, the rest go at their rate."""
    began, encoder = time.perf_counter(), extractor.encoder
    if not work:
        return Estimate(extractor, extractor.layer_spec)
    with memory_cap(None), watching_memory() as peak:
        copies, estimate = len(encoder.networks), Estimate(extractor, encoder.layer_spec)
        encoder.tokenize(["a"], work[0][0].pretokenized)
        estimate.load_seconds = time.perf_counter() - began
        texts = sorted(work, key=lambda each: -estimate.text(each[0]).tokens)
        total = sum(estimate.text(corpus).tokens for corpus, _ in work) or 1
        deadline, rates = time.perf_counter() + _REHEARSAL_SECONDS, list[float]()
        for corpus, names in texts:
            text = estimate.text(corpus)
            estimate.seconds += text.seconds
            if not (left := text.tokens * _share_missing(extractor, corpus, names)):
                continue
            if not rates or time.perf_counter() < deadline:
                allowed = _REHEARSAL_SECONDS * text.tokens / total
                rates.append(rate := _rehearse(estimate, text, names, allowed))
            else:
                rate = float(np.mean(rates))
            estimate.seconds += left * rate / max(copies, speed_up(extractor.settings))
        largest = sum(estimate.text(corpus).tokens for corpus, _ in texts[:2])  # two at a time
        estimate.memory = max(estimate.memory, peak()) + _PLAN_BYTES * largest
    return estimate


def _share_missing(extractor: Extractor, corpus: Corpus, names: OutputArrays) -> float:
    arrays = map(extractor.part(corpus).array, names)
    shares = (len(a.damage(deep=False)) / max(a.layout.shards, 1) if a else 1 for a in arrays)
    share = max(shares, default=0)
    return math.ceil(share) if extractor.encoder.stateful else share


@torch.inference_mode()
def _rehearse(estimate: Estimate, text: TextSize, names: OutputArrays, allowed: float) -> float:
    """Seconds for a token, over batches that are spread from the longest to the shortest."""
    extractor, plan = estimate.extractor, text.sample
    encoder, layer_spec, dtype = extractor.encoder, extractor.layer_spec, extractor.settings.dtype
    wanted = {
        name: OutputSpec("float32" if layer_spec.axis(name.layer) == SENTENCE else dtype, pooler)
        for name, pooler in names.items()
    }
    bounds = batches_of(plan, encoder, names)
    began = time.perf_counter()
    worker = BatchRunner(encoder.networks[0], plan, layer_spec, encoder.stateful)
    starting = (time.perf_counter() - began) * text.vocabulary_growth

    network, before, sizes = encoder.networks[0], used_memory(), [(1, 0)]

    def run(start: int, stop: int) -> int:
        tokens = int(plan.offsets[stop] - plan.offsets[start])
        for batch in worker.run(start, stop, wanted):
            outputs = batch.outputs.wait()
            sizes.append((tokens, sum(each.nbytes for each in outputs.values())))
            peaks = outputs.pop(RANGES, torch.empty(0)).reshape(-1, 2).abs().amax(1)
            estimate.wide |= {
                n for n, p in zip(batch.layers, peaks, strict=True) if p.half().isinf()
            }
            with tempfile.TemporaryFile() as file:
                for values in (np.ascontiguousarray(each) for each in outputs.values()):
                    checksum(values)
                    file.write(values.data)
        return tokens

    with watching_memory() as peak:
        # A first call is slow, and on a GPU so is the first of each size.
        run(0, 1 if network.device.type == "cpu" else int(bounds[1]))
        tokens, began = 0, time.perf_counter()
        for batch in ((0.5 + _GOLDEN * np.arange(len(bounds) - 1)) % 1).argsort().argsort():
            tokens += run(int(bounds[batch]), int(bounds[batch + 1]))
            if tokens and time.perf_counter() - began > allowed:
                break
        seconds, working = time.perf_counter() - began, peak() - before
    # A sample of short sentences may not fill a batch.
    longest, output = max(sizes)
    full = min(text.tokens, network.cpu_batch_tokens) if network.device.type == "cpu" else 0
    larger = max(1, full / max(int(plan.offsets[-1]), longest))
    batches = larger * _SLACK * (working + _WAITING_BATCHES * output)
    estimate.memory = max(estimate.memory, before + round(batches))
    return seconds / max(tokens, 1) + starting / max(text.tokens, 1)
