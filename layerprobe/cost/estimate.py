"""The estimate for a whole command: what `--dry-run` prints, and what is refused before a run."""

import time
from collections.abc import Sequence
from functools import cached_property

from layerprobe.core.cuda import gpu_count
from layerprobe.core.devices import choose_devices
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import free_disk
from layerprobe.core.memory import used_memory
from layerprobe.core.units import human_bytes, human_time
from layerprobe.cost.alternatives import DiskUse
from layerprobe.cost.disk import same_disk
from layerprobe.cost.extraction import ExtractionCost, most_store_bytes
from layerprobe.cost.probing import ProbingCost
from layerprobe.encoders.base import ModelTooLarge
from layerprobe.extraction.failures import reason_for, task_errors
from layerprobe.extraction.job import ExtractionJob
from layerprobe.extraction.settings import Settings

_IMPORT_SECONDS = time.process_time()
_READ_BYTES_PER_SECOND = 500e6  # assumed, for reading and pooling what is stored


class Estimate:
    """The disk, memory and time of an `extract` or a `sweep`. Each is measured on first use.

    Args:
        settings: The command's settings.
        jobs: The extraction of each encoder.
        probing: For a sweep, the cost of its unfinished cells.
    """

    def __init__(
        self, settings: Settings, jobs: Sequence[ExtractionJob], probing: ProbingCost | None = None
    ) -> None:
        self._settings, self._jobs, self._probing = settings, jobs, probing
        self._failures: list[str] = []
        self._too_large: list[str] = []
        self._resting_memory = used_memory()

    def check(self) -> None:
        """Raise if the job cannot fit the disk, or `--memory`."""
        if refusals := self._refusals():
            raise LayerprobeError("\n".join(refusals))

    def describe(self) -> str:
        """Return the output of `--dry-run`."""
        planning = time.process_time()  # importing and planning, which a real run does too
        settings, probing, extractions = self._settings, self._probing, self._extractions
        lines = [line for cost in extractions for line in cost.lines()] + self._failures
        stores = sum(cost.disk() for cost in extractions)
        memory: float = max([used_memory(), *(cost.memory for cost in extractions)])
        stages = {"to extract": sum(cost.seconds for cost in extractions) / self._speed_up()}
        starting = planning + sum(cost.load_seconds for cost in extractions)
        if settings.workers:
            starting += _IMPORT_SECONDS
        caveat = ""
        if probing is None:
            lines.append(f"Disk: about {human_bytes(stores)}.")
            stages["to start"] = starting
        else:
            lines += probing.lines(stores)
            memory = max(memory, self._resting_memory + probing.peak_memory())
            reading = stores / _READ_BYTES_PER_SECOND
            stages["to probe"] = (probing.seconds() + reading) / self._speed_up()
            stages["to start and report"] = starting + _IMPORT_SECONDS / 2
            caveat = " Early stopping makes the probes' passes a guess."

        whose = " in each worker" if settings.workers or settings.scheduler else ""
        where = "one machine like this; workers divide it" if settings.scheduler else "this machine"
        times = ", ".join(f"{human_time(seconds)} {stage}" for stage, seconds in stages.items())
        lines += [
            f"Memory: about {human_bytes(memory)} at the peak{whose}.",
            f"Time: about {human_time(sum(stages.values()))}: {times}.",
            f"Times are scaled up from samples, for {where}, with storage that keeps up.{caveat}",
            *(f"It would be refused. {refusal}" for refusal in self._refusals()),
        ]
        return "\n".join(lines)

    @cached_property
    def _extractions(self) -> list[ExtractionCost]:
        costs = []
        for job in self._jobs:
            if self._probing is None:
                costs.append(ExtractionCost(job))
                continue
            try:
                costs.append(ExtractionCost(job))
            except task_errors() as error:  # a sweep goes on without it, too
                label = job.extractor.encoder.label
                reason = reason_for(error)
                if isinstance(error, ModelTooLarge) and self._settings.memory:
                    self._too_large.append(reason)
                    reason = "it does not fit, so the figures leave it out."
                self._failures.append(f"{label} would fail: {reason}")
            job.extractor.encoder.unload()
        self._resting_memory = max(self._resting_memory, used_memory())
        return costs

    def _speed_up(self) -> int:
        """Return the gain from local workers. They share the cores, so only GPUs give one."""
        workers, device = self._settings.workers, self._settings.device
        devices = choose_devices(device)
        if not workers or devices[0].type != "cuda":
            return 1
        return min(workers, len(devices) if ":" in device else gpu_count())

    def _refusals(self) -> list[str]:
        if not self._jobs or (self._probing is not None and not self._probing.pending):
            return []
        choose_devices(self._settings.device)  # which refuses a device that is not there
        refusals = [] if self._surely_fits() else [use.refusal() for use in self._disk_uses()]
        if self._settings.memory:
            refusals += [self._model_over_cap(), *self._too_large, self._probes_over_cap()]
        return [refusal for refusal in refusals if refusal]

    def _surely_fits(self) -> bool:
        """Return whether the upper bounds fit, which spares most runs all measuring."""
        stores = sum(most_store_bytes(job) for job in self._jobs)
        store = self._jobs[0].extractor.path
        if self._probing is None:
            return stores <= free_disk(store)
        folder, folder_bytes = self._probing.folder.path, self._probing.most_disk()
        if same_disk(store, folder):
            return stores + folder_bytes <= free_disk(store)
        return stores <= free_disk(store) and folder_bytes <= free_disk(folder)

    def _disk_uses(self) -> list[DiskUse]:
        store = self._jobs[0].extractor.path
        if self._probing is None:
            return [DiskUse(store, self._extractions)]
        cache, folder = store.parent, self._probing.folder.path
        if same_disk(cache, folder):
            return [DiskUse(cache, self._extractions, self._probing.disk)]
        return [DiskUse(cache, self._extractions), DiskUse(folder, [], self._probing.disk)]

    def _model_over_cap(self) -> str | None:
        for cost in self._extractions:
            extractor = cost.job.extractor
            advice = "lower --layers, a smaller model, or less text (--limit, or a shorter --text)"
            if extractor.settings.precision == "fp32":
                advice = f"--precision bf16, {advice}"
            if refusal := self._over_cap(cost.memory, f"running {extractor.encoder.label}", advice):
                return refusal
        return None

    def _probes_over_cap(self) -> str | None:
        if self._probing is None:
            return None
        needed, cells = self._probing.least_memory()
        task, protocol = cells.examples.task.name, cells.protocol
        what, advice = f"probing {task} under protocol {protocol.name}", "fewer tasks, or --limit"
        if not protocol.probe_record.takes_steps:
            advice = f"--protocol senteval-fast, which streams, {advice}"
        return self._over_cap(self._resting_memory + needed, what, advice)

    def _over_cap(self, needed: float, what: str, advice: str) -> str | None:
        cap = int(self._settings.memory or 0)
        if needed <= cap:
            return None
        return (
            f"--memory is {human_bytes(cap)}, but {what} needs about {human_bytes(needed)}, with "
            f"Python and its libraries. Allow that much, or use {advice}."
        )
