"""What a sweep will take in disk, memory and time, and whether it fits."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby

from layerprobe.core.devices import probe_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import free_disk
from layerprobe.core.memory import RESERVE, memory_cap, spare_memory, used_memory
from layerprobe.core.scratch import VECTORS_SHARE
from layerprobe.core.units import human_bytes
from layerprobe.evaluation.folds import training_sets
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import kind_of
from layerprobe.extraction.estimate import START_SECONDS, closing_lines, speed_up
from layerprobe.extraction.failures import TASK_ERRORS, reason_for
from layerprobe.extraction.room import (
    Demand,
    Rehearsed,
    ample_size,
    model_over_cap,
    over_cap,
    refuse,
    same_disk,
)
from layerprobe.extraction.sizes import Blocks
from layerprobe.pooling.variants import Variant
from layerprobe.probes.features import PIECES
from layerprobe.runner import rehearsal
from layerprobe.runner.grid import EncoderPlan, SweepPlan, TaskPlan

_REPORT_BYTES, _REPORT_BYTES_PER_CELL, _BYTES_PER_METRIC = 90_000, 1500, 200
_READ_BYTES_PER_SECOND = 500e6  # assumed, for reading and pooling what is stored


def _vector_bytes(unit: TaskPlan, variant: Variant) -> int:
    width = variant.raw_width + variant.width * variant.fitted
    return 0 if unit.role == "majority" else 4 * width * unit.examples.vector_count


def _working_bytes(unit: TaskPlan, variant: Variant, protocol: Protocol) -> int:
    """What a probe holds beside the vectors, and cannot stream."""
    examples = unit.examples
    scheme, width = examples.task.scheme, variant.width * PIECES[examples.task.pairs]
    rows = training_sets(examples, protocol.kfold)[1]
    checking = variant.width * min(examples.vector_count, 1 << 14)  # for NaN, a block at a time
    if scheme in (*rehearsal.UNTRAINED, *rehearsal.OWN_PROBES):
        return checking
    if protocol.probe == "ridge":
        return 40 * width**2 + 20 * width * min(rows, 8192)
    if protocol.probe == "sklearn" and examples.classes:
        return (12 if examples.task.pairs else 8) * width * rows
    units = protocol.training.hidden or len(examples.classes)
    return max(checking, 24 * width * units * len(protocol.penalties(examples.task)))


class Forecast:
    """For some of a sweep's studies. Each figure is measured when it is first asked for."""

    def __init__(self, sweep: SweepPlan, studies: Sequence[EncoderPlan]) -> None:
        self._sweep, self._studies = sweep, studies
        self._units = [unit for study in studies for unit in study.units if unit.pending]
        self._blocks = Blocks.at(sweep.folder.path)
        self._before, self._failed = used_memory(), list[str]()

    @cached_property
    def _jobs(self) -> list[Rehearsed]:
        jobs = []
        for study in self._studies:
            try:
                jobs.append(self._sweep.job(study, study.needs).rehearsed())
            except TASK_ERRORS as error:  # the run goes on without it, too
                self._failed.append(f"{study.entry.label} would fail: {reason_for(error)}")
            study.extractor.encoder.unload()
        self._before = max(self._before, used_memory())
        return jobs

    @cached_property
    def _saved(self) -> list[tuple[TaskPlan, rehearsal.SavedCell]]:
        """A task that cannot be scored is left out. The run itself will say why."""
        known: dict[tuple[str, str], rehearsal.SavedCell] = {}
        saved = []
        for unit in self._units:
            task, variant = unit.examples.task, unit.pending[0]
            with suppress(LayerprobeError):
                if (key := (task.name, task.scheme)) not in known:
                    known[key] = rehearsal.save_cell(
                        unit.cells[variant],
                        unit.examples,
                        variant,
                        self._sweep.protocol,
                        self._blocks,
                    )
                saved.append((unit, known[key]))
        return saved

    @cached_property
    def _texts(self) -> dict[str, int]:
        """The bytes of the texts that the run folder has yet to get."""
        tasks = {unit.corpus.name: unit.examples for unit in self._units if not unit.role}
        return {
            name: sum(len(text.encode()) + 9 for text in examples.scored_texts().values())
            for name, examples in tasks.items()
            if not self._sweep.folder.texts_path(examples.key).is_file()
        }

    def _folder_bytes(self, cells: float, shares: Mapping[str, float]) -> float:
        """For a share of the cells, and of each text."""
        blocks, size = self._blocks, 0.0
        for unit, cell in self._saved:
            each = blocks.file(cell.prediction_bytes * shares.get(unit.corpus.name, 1))
            each += cell.fixed_bytes + _REPORT_BYTES_PER_CELL + _BYTES_PER_METRIC * cell.metrics
            size += math.ceil(cells * len(unit.pending)) * each
        for name, text in self._texts.items():
            size += blocks.file(text * shares.get(name, 1)) + blocks.folder
        return size + (not self._sweep.folder.earlier) * (_REPORT_BYTES + 4 * blocks.folder)

    def _room(self) -> float:
        """For vectors, in one process."""
        settings = self._sweep.settings
        with memory_cap(settings.memory):
            sharing = 1 if settings.memory else settings.workers or 1
            return VECTORS_SHARE * spare_memory() / sharing

    def _scratch_bytes(self, shares: Mapping[str, float]) -> float:
        """Vectors that fit no memory lie in the run folder while they are probed."""
        room, settings = self._room(), self._sweep.settings
        sizes = (
            _vector_bytes(unit, variant) * shares.get(unit.corpus.name, 1)
            for unit in self._units
            for variant in unit.pending
        )
        spilled = sorted((size for size in sizes if size > room), reverse=True)
        return 0 if settings.scheduler else sum(spilled[: settings.workers or 1])

    def _beside(self, cells: float, shares: Mapping[str, float]) -> float:
        return self._folder_bytes(cells, shares) + self._scratch_bytes(shares)

    def _surely_fits(self) -> bool:
        """Without loading or timing anything."""
        jobs = [self._sweep.job(study, study.needs) for study in self._studies]
        stores = sum(ample_size(job, job.missing()) for job in jobs)
        folder = self._scratch_bytes({}) + _REPORT_BYTES
        for unit in self._units:
            folder += len(unit.pending) * (150_000 + 200 * len(unit.examples.labels))
            folder += 4 * sum(map(len, unit.corpus.rows))
        path, caches = self._sweep.folder.path, {job.extractor.path.parent for job in jobs}
        return folder <= free_disk(path) and all(
            stores + folder * same_disk(cache, path) <= free_disk(cache) for cache in caches
        )

    def check(self) -> None:
        """Refuse the studies if they cannot fit the disk, or `--memory`."""
        refuse(self.refusals())

    def refusals(self) -> Iterator[str | None]:
        """Each reason why the sweep cannot run, among Nones."""
        if not self._units:
            return
        settings, path = self._sweep.settings, self._sweep.folder.path
        if not self._surely_fits():
            cache = self._studies[0].extractor.path.parent
            if same_disk(cache, path):
                yield Demand(cache, self._jobs, self._beside).refusal()
            else:
                yield Demand(cache, self._jobs).refusal()
                yield Demand(path, [], self._beside).refusal()
        if settings.memory:
            yield next(filter(None, (model_over_cap(each.estimate) for each in self._jobs)), None)
            protocol = self._sweep.protocol
            working, name = max(
                (_working_bytes(unit, variant, protocol), unit.examples.task.name)
                for unit in self._units
                for variant in unit.pending
            )
            streaming = "--protocol senteval-fast, which streams, " * (protocol.probe != "torch")
            needed = self._before + RESERVE + working / (1 - VECTORS_SHARE)
            what = f"probing {name} under protocol {protocol.name}"
            yield over_cap(settings, needed, what, f"{streaming}fewer tasks, or --limit")

    def _probing_memory(self) -> float:
        room, most = self._room(), 0.0
        for unit in self._units:
            for variants in _kinds(unit):
                each = _vector_bytes(unit, variants[0])
                held = each * min(len(variants), room // max(each, 1))
                most = max(most, held + _working_bytes(unit, variants[0], self._sweep.protocol))
        return self._before + RESERVE + most

    def _probing_seconds(self) -> float:
        sweep, device = self._sweep, probe_device(self._sweep.settings.device)
        known: dict[object, float] = {}
        seconds = 0.0
        for unit, cell in self._saved:
            task, seconds = unit.examples.task, seconds + len(unit.pending) * cell.seconds
            for variants in _kinds(unit):
                key = task.name, task.scheme, kind_of(variants[0]), len(variants)
                if key not in known:
                    train = partial(rehearsal.training_seconds, unit.examples, variants[0])
                    with suppress(LayerprobeError):
                        known[key] = train(len(variants), sweep.protocol, device)
                seconds += known.get(key, 0)
        return seconds

    def describe(self) -> str:
        """The output of `--dry-run`."""
        so_far = time.process_time()  # importing and planning, which a real run does too
        sweep, jobs, workers = self._sweep, self._jobs, self._sweep.settings.workers
        lines = [line for each in jobs for line in each.lines()] + self._failed
        pending = sum(len(unit.pending) for unit in self._units)
        stores, folder = sum(each.estimate.size(each.work) for each in jobs), self._beside(1, {})
        scratch = self._scratch_bytes({})
        memory = max([self._probing_memory(), *(each.estimate.memory for each in jobs)])
        probing = (self._probing_seconds() + stores / _READ_BYTES_PER_SECOND) / speed_up(
            sweep.settings
        )
        extracting = sum(each.estimate.seconds for each in jobs)
        # The report takes about half as long as our imports, and starting workers as long.
        rest = so_far + START_SECONDS * (0.5 + bool(workers))
        rest += sum(each.estimate.load_seconds for each in jobs)
        spilled = f", and for a time {human_bytes(scratch)} of vectors" * bool(scratch)
        lines += [
            f"{pending} of {len(sweep.cells)} cells to train ({sweep.protocol.name}) -> "
            f"{sweep.folder.path}",
            f"Disk: about {human_bytes(stores + folder - scratch)}: {human_bytes(stores)} in "
            f"stores, {human_bytes(folder - scratch)} in the run folder{spilled}.",
        ]
        stages = {"to extract": extracting, "to probe": probing, "to start and report": rest}
        return "\n".join(lines + closing_lines(sweep.settings, memory, stages, self.refusals()))


def _kinds(unit: TaskPlan) -> list[list[Variant]]:
    return [list(alike) for _, alike in groupby(sorted(unit.pending, key=kind_of), kind_of)]
