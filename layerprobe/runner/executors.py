"""Where work is done: in this process, or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from layerprobe.core.cuda import gpu_count, release_memory
from layerprobe.core.devices import CPU, choose_devices, free_memory, probe_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.failures import TASK_ERRORS, reason_for
from layerprobe.core.messages import logger
from layerprobe.core.progress import progress
from layerprobe.encoders.request import EncoderName, LiveModule
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.runner.grid import SweepPlan, TaskPlan
from layerprobe.runner.scoring import groups, score_group

if TYPE_CHECKING:
    from layerprobe.runner.cluster.crew import Crew
    from layerprobe.runner.cluster.shift import Shift

Failures = Iterator[tuple[TaskPlan, str]]
"""Each unit that fails, with the reason."""


class LocalExecutor:
    """This process."""

    @contextmanager
    def using(self, extractor: Extractor, encoder: EncoderName) -> Iterator[None]:
        """Surrounds all extraction and probing with one encoder."""
        yield

    def probe(self, sweep: SweepPlan, extractor: Extractor, units: Sequence[TaskPlan]) -> Failures:
        """Score and save the units' pending cells."""
        device, scratch = probe_device(sweep.settings.device), sweep.folder.path
        for unit in units:
            try:
                with progress(f"Probing {unit.corpus.title}", len(unit.pending), "cells") as tick:
                    for group in groups(unit, device):
                        cells = score_group(extractor, unit, group, sweep.protocol, device, scratch)
                        with closing(cells):  # or an error here would leave it training
                            for cell in cells:
                                sweep.folder.save(cell)
                                tick(1)
            except TASK_ERRORS as error:
                yield unit, reason_for(error)


class Cluster(LocalExecutor):
    """Dask workers. They are started, or joined, only when there is work for them."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        self._settings, self._stack = settings, stack
        self._shift: Callable[[], Shift]

    @cached_property
    def _crew(self) -> "Crew":
        from layerprobe.runner.cluster.connect import joined, started

        workers = self._settings.workers
        if workers is None:
            return self._stack.enter_context(joined(str(self._settings.scheduler)))
        devices = choose_devices(self._settings.device)
        gpus = len(devices) if ":" in self._settings.device else gpu_count()
        if devices[0].type == "cuda" and workers > gpus:
            logger.warning(
                f"{workers} workers share {gpus} GPU(s), each with its own copy of a model."
            )
        return self._stack.enter_context(started(workers, torch.get_num_threads()))

    @contextmanager
    def using(self, extractor: Extractor, encoder: EncoderName) -> Iterator[None]:
        from layerprobe.runner.cluster.extracting import fill
        from layerprobe.runner.cluster.shift import Shift

        @cache
        def shift() -> Shift:
            extractor.encoder.unload()  # planning may have loaded it, on a worker's GPU
            release_memory()
            settings = replace(extractor.settings)  # without its cached word counts
            if settings.workers and not settings.memory:  # or each would count on all of it
                settings = replace(settings, memory=free_memory(CPU) // settings.workers)
            made = Shift(self._crew, extractor, str(encoder), settings)
            return stack.enter_context(closing(made))

        with ExitStack() as stack:
            self._shift, extractor.filler = shift, lambda work: fill(shift(), work)
            stack.callback(setattr, extractor, "filler", None)
            yield

    def probe(self, sweep: SweepPlan, extractor: Extractor, units: Sequence[TaskPlan]) -> Failures:
        from layerprobe.runner.cluster.probing import probe

        if units:
            scratch = sweep.folder.path.absolute() if self._settings.workers else None
            yield from probe(self._shift(), units, sweep.protocol, scratch, sweep.folder.save)


@contextmanager
def place_for(settings: Settings, encoders: Sequence[EncoderName]) -> Iterator[LocalExecutor]:
    """Where `--workers` and `--scheduler` say that these encoders should run."""
    if not (settings.workers or settings.scheduler):
        yield LocalExecutor()
        return
    if not find_spec("distributed"):
        raise LayerprobeError("--workers and --scheduler need Dask: pip install 'layerprobe[dask]'")
    if any(isinstance(encoder, LiveModule) for encoder in encoders):
        raise LayerprobeError(
            "A live module exists only in this process, so workers cannot open it. Leave out "
            "workers= and scheduler=, or save the model and name its folder, or register it as a "
            "plugin."
        )
    with ExitStack() as stack:
        yield Cluster(settings, stack)
