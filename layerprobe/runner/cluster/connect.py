"""Starting a cluster on this machine, or joining one."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster

from layerprobe.core.errors import first_line
from layerprobe.core.files import read_json
from layerprobe.runner.cluster.crew import Crew
from layerprobe.runner.cluster.errand import ClusterError

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
_MAX_FALSE_STARTS = 3


class _Processes:
    """Workers as plain subprocesses. Dask's own would import the user's script again."""

    def __init__(self, scheduler: str, count: int, cores: int, folder: str) -> None:
        module = f"{__package__}.child"
        self._command = [sys.executable, "-P", "-m", module, scheduler, str(cores), folder]
        self._environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_COUNTS, str(cores)),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "DASK_LOGGING__DISTRIBUTED": "critical",
        }
        self._running: list[subprocess.Popen[bytes]] = []
        self._count, self._failures = count, 0

    def tend(self) -> None:
        """Start the workers, or replace those that have died."""
        ended = [process for process in self._running if process.poll() is not None]
        for process in ended:
            self._end(process)
            self._failures += process.returncode > 0  # not by a signal
        if self._failures > _MAX_FALSE_STARTS * self._count:
            raise ClusterError(
                "The workers keep exiting; their messages are above. Try without --workers."
            )
        while len(self._running) < self._count:
            self._running.append(
                subprocess.Popen(
                    self._command,
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,  # Ctrl-C is for the client, which then ends them
                )
            )

    def close(self) -> None:
        """Nothing that a worker has half done counts, so it can be killed."""
        for process in list(self._running):
            self._end(process)

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.communicate()
        self._running.remove(process)


@contextmanager
def started(workers: int, cores: int) -> Iterator[Crew]:
    """A cluster on the loopback interface, with `cores` shared out among its workers."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="layerprobe-"))
        stack.enter_context(dask.config.set({"distributed.scheduler.http.routes": []}))
        log = logging.getLogger("distributed")  # we tell of lost workers in our own words
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        cluster: Any = LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        stack.enter_context(cluster)
        client = stack.enter_context(closing(_client(cluster.scheduler_address)))
        processes = _Processes(cluster.scheduler_address, workers, max(1, cores // workers), folder)
        stack.enter_context(closing(processes))
        yield Crew(client, workers, processes.tend)


@contextmanager
def joined(scheduler: str) -> Iterator[Crew]:
    """The cluster at an address, or in a scheduler file. It runs on afterwards."""
    address = scheduler_address(scheduler)
    try:
        client = _client(address)
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(
            f"Could not reach a Dask scheduler at {address}: {first_line(error)}. Check that it is "
            "running and that this machine can reach it, or start a local one with --workers."
        ) from error
    with closing(client):
        yield Crew(client)


def scheduler_address(scheduler: str) -> str:
    """Read `--scheduler`. Dask would wait for ever for a file that is not there."""
    path = Path(scheduler).expanduser()
    address = (read_json(path) or {}).get("address") if path.is_file() else scheduler
    host, _, port = str(address).rpartition("://")[2].rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ClusterError(
            f"--scheduler {scheduler} is neither an address such as tcp://10.0.0.1:8786 nor a "
            "scheduler file. Give the one that `dask scheduler` prints, or its --scheduler-file."
        )
    return str(address)


def _client(address: str) -> Any:
    return Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
