"""Runs calls on a Dask worker, through a plugin that opens the client's encoder and store there."""

import os
import pickle
import platform
import threading
import warnings
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import locket
import torch
from distributed import Worker, WorkerPlugin, get_worker

from layerprobe.core import cuda
from layerprobe.core.devices import choose_devices, cpu, device_for, exact_arithmetic, free_memory
from layerprobe.core.errors import LayerprobeError, LayerprobeWarning
from layerprobe.core.hashing import digest
from layerprobe.core.messages import logger
from layerprobe.core.plugins import origins
from layerprobe.core.progress import showing_progress
from layerprobe.core.version import __version__
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.failures import ClusterError
from layerprobe.store.root import find_header

_one_at_a_time = threading.Lock()  # however many threads a worker has, it has room for one model


class EncoderPlugin(WorkerPlugin):
    """Holds an encoder on each worker, from its first call until the plugin is unregistered.

    It is made on the client, and carries what a worker needs to open the same encoder and store.
    """

    def __init__(self, name: str, extractor: Extractor, encoder: EncoderName) -> None:
        self.name, self._encoder = name, encoder
        self._version, self._client_process = __version__, (platform.node(), os.getpid())
        self._label, self._identity = extractor.encoder.label, _identity(extractor.encoder)
        self._folder, self._log_level = Path.cwd(), logger.getEffectiveLevel()
        path = str(extractor.path)
        self._store = path if "://" in path else str(Path(path).absolute())
        memory, workers = extractor.settings.memory, extractor.settings.workers
        if workers and not memory:  # or each local worker would count on all of it
            memory = free_memory(cpu()) // workers
        self._settings = replace(extractor.settings, memory=memory)
        self._extractor: Extractor | None = None
        self._loaded = False
        self._store_created: str | None = None

    def teardown(self, worker: Worker) -> None:
        """Free the encoder."""
        if self._extractor is not None:
            self._extractor, self._loaded = None, False
            cuda.release_memory()

    def run(self, code: bytes, data: bytes, store_created: str | None) -> list[Any] | ClusterError:
        """Run a pickled call on its pickled data, and return its results.

        A `ClusterError` is returned, as Dask would hide a raised one by trying another worker.
        """
        worker = get_worker()
        # Relative paths may hide in any option, or in a model's files.
        folder = chdir(self._folder) if self._folder.is_dir() else nullcontext()
        quiet = warnings.catch_warnings(action="ignore", category=LayerprobeWarning)
        with _one_at_a_time, folder, exact_arithmetic(), showing_progress(False), quiet:
            try:
                extractor = self._extractor = self._extractor or self._open(worker)
                self._check_store(worker, extractor, store_created)
            except ClusterError as error:
                return error
            except (LayerprobeError, OSError) as error:
                return ClusterError(
                    f"Worker {worker.address} cannot open {self._label} or {self._store}, though "
                    f"this machine can: {error}"
                )
            torch.set_num_threads(_cores(worker))
            cuda.use_gpu(choose_devices(extractor.settings.device)[0])
            call = replace(pickle.loads(code), data=pickle.loads(data))
            if self._loaded and not call.uses_encoder:
                extractor.unload()
                cuda.release_memory()
            self._loaded = call.uses_encoder
            return list(call.run(extractor))

    def _open(self, worker: Worker) -> Extractor:
        if self._version != __version__:
            raise ClusterError(
                f"Worker {worker.address} cannot run layerprobe {self._version}: it has version "
                f"{__version__}. Install the same version in its environment."
            )
        if self._client_process == (platform.node(), os.getpid()):
            raise ClusterError(
                "The cluster's workers are threads of this process. Give each its own: "
                "processes=True."
            )
        for plugin in list(worker.plugins.values()):
            if isinstance(plugin, EncoderPlugin):  # perhaps of a client that has died
                plugin.teardown(worker)
        slot, _ = _claim_slot(Path(worker.local_directory).parent)
        device = device_for(self._settings.device, slot, cuda.gpu_count())
        settings = replace(self._settings, device=device)
        cuda.use_gpu(choose_devices(device)[0])
        logger.setLevel("ERROR")  # the client has said what there is to say on opening it
        try:
            encoder = settings.open_encoder(self._encoder)
        finally:
            logger.setLevel(self._log_level)
        ours = _identity(encoder)
        if differ := [k for k, v in self._identity.items() if digest(ours.get(k)) != digest(v)]:
            raise ClusterError(
                f"On worker {worker.address}, {self._label} has another {', '.join(differ)} than "
                "here, and so would give other values. Give every machine the same files and "
                "packages."
            )
        if worker.state.nthreads > 1:
            logger.warning(
                "A worker with several threads takes more tasks than it can run at once, while "
                "others may idle. Start workers with --nthreads 1 and OMP_NUM_THREADS=CORES."
            )
        encoder.label = self._label
        scratch = None if settings.workers else Path(worker.local_directory)
        return Extractor(encoder, settings, self._store, scratch)

    def _check_store(self, worker: Worker, extractor: Extractor, created: str | None) -> None:
        """Raise unless the store here is the one that the client saw `created` at that time."""
        if created not in (None, self._store_created):
            header = find_header(extractor.path)
            if header is None or header.created != created:
                raise ClusterError(
                    f"Worker {worker.address} does not see the store {self._store}. Put --cache on "
                    "a file system that every machine mounts at the same path, or on S3."
                )
            self._store_created = created


def _identity(encoder: Encoder) -> dict[str, Any]:
    """Return what a worker must share with the client, whose keys its results are saved under."""
    installed = {f"{kind} plugin": origins(f"{kind}s") for kind in ("pooling", "probe", "metric")}
    return {**encoder.identity, **installed}


@cache
def _claim_slot(folder: Path) -> tuple[int, object]:
    """Return the lowest number that no live worker of this machine has, and the lock on it."""
    slot = 0
    while True:
        lock = locket.lock_file(str(folder / f"layerprobe-{platform.node()}-{slot}"), timeout=0)
        try:
            lock.acquire()
        except locket.LockError:
            slot += 1
        else:
            return slot, lock


def _cores(worker: Worker) -> int:
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return max(worker.state.nthreads, int(allowed) if allowed.isdecimal() else 1)
