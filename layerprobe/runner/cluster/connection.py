"""Starts a local Dask cluster or connects to an existing one, and shows its workers' messages."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import dask
import torch
from distributed import Client, LocalCluster

from layerprobe.core.cuda import gpu_count
from layerprobe.core.devices import choose_devices
from layerprobe.core.errors import first_line
from layerprobe.core.files import read_json
from layerprobe.core.messages import logger
from layerprobe.extraction.failures import ClusterError
from layerprobe.extraction.settings import Settings

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.deploy.lost-worker-timeout": "1h",  # or a replacement that starts slowly is closed
    "distributed.nanny.pre-spawn-environ": {},  # by default one core each, and a slower malloc
    "distributed.worker.daemon": False,  # or a plugin's encoder could start no process
}
# Ctrl-C reaches the workers too. It is for the client, which then ends them.
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connect(settings: Settings) -> Iterator[Client]:
    """Yield a client of the cluster that `--workers` starts, or that `--scheduler` names."""
    with ExitStack() as stack:
        if settings.workers:
            address = stack.enter_context(_local_cluster(settings.workers, settings.device))
        else:
            address = scheduler_address(str(settings.scheduler))
        try:
            client = stack.enter_context(closing(Client(address, set_as_default=False)))
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(
                f"Could not reach a Dask scheduler at {address}: {first_line(error)}. Check that "
                "it is running and that this machine can reach it, or start one with --workers."
            ) from error
        stack.enter_context(_showing_messages(client))
        yield client


def scheduler_address(scheduler: str) -> str:
    """Return the address that `--scheduler` gives. Dask would wait for ever for a missing file."""
    path = Path(scheduler).expanduser()
    address = (read_json(path) or {}).get("address") if path.is_file() else scheduler
    host, _, port = str(address).rpartition("://")[2].rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ClusterError(
            f"--scheduler {scheduler} is neither an address such as tcp://10.0.0.1:8786 nor a "
            "scheduler file. Give the one that `dask scheduler` prints, or its --scheduler-file."
        )
    return str(address)


@contextmanager
def _local_cluster(workers: int, device: str) -> Iterator[str]:
    """Run a cluster on the loopback interface, and yield its address."""
    devices = choose_devices(device)
    gpus = len(devices) if ":" in device else gpu_count()
    if devices[0].type == "cuda" and workers > gpus:
        logger.warning(f"{workers} workers share {gpus} GPU(s), each with its own copy of a model.")
    with (
        tempfile.TemporaryDirectory(prefix="layerprobe-") as folder,
        dask.config.set({**_LOCAL_CONFIG, "temporary-directory": folder}),
        _spawning_workers(max(1, torch.get_num_threads() // workers)),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,  # Dask cannot spill a model, and would only pause the worker
            preload=[_IGNORE_CTRL_C, *dask.config.get("distributed.worker.preload")],
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        yield cluster.scheduler_address


@contextmanager
def _spawning_workers(cores: int) -> Iterator[None]:
    """Give new processes `cores` threads, and keep them from running the user's script again."""
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    earlier = {name: os.environ.get(name) for name in (*_THREAD_COUNTS, "PYTHONHASHSEED")}
    main.__spec__ = ModuleSpec("__main__", None)  # multiprocessing imports any other main module
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, str(cores)))
    try:
        yield
    finally:
        main.__spec__ = spec
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)  # Dask sets the hash seed, and leaves it
            else:
                os.environ[name] = value


@contextmanager
def _showing_messages(client: Client) -> Iterator[None]:
    """Log here what the workers log, once however many of them say it, and when one is lost."""
    seen = set()

    def is_new(record: logging.LogRecord) -> bool:
        repeated = record.process != os.getpid() and record.getMessage() in seen
        seen.add(record.getMessage())
        return not repeated

    def report_loss(timed_event: tuple[float, Any]) -> None:
        _, event = timed_event
        if event.get("action") == "remove-worker" and event.get("processing-tasks"):
            logger.warning(f"Lost worker {event['worker']}; others will do what it had left.")

    client.subscribe_topic("all", report_loss)
    for name in (logger.name, "distributed.worker.memory"):  # the second says why a worker pauses
        with suppress(OSError):  # a worker has just died
            client.forward_logging(name)
    if not client.nthreads():
        logger.warning("The cluster has no workers; waiting for some to join.")
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
        if client.status == "running":  # or the scheduler logs an error as the client leaves
            client.unsubscribe_topic("all")
