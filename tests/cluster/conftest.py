import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client

from tests.cluster import spy
from tests.support.s3 import s3  # noqa: F401

ROOT = Path(__file__).parents[2]
_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class OwnCluster:
    """A scheduler and workers on loopback, each in a process, started as a user would."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self.scheduler = self._start("dask_scheduler", "--port", "0", "--scheduler-file", file)
        self.client = Client(scheduler_file=str(file), set_as_default=False, timeout=120)
        self.address = json.loads(file.read_text())["address"]

    def _start(self, program, *flags, **environment):
        command = [sys.executable, "-m", f"distributed.cli.{program}", *_LOOPBACK, *flags]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
        return subprocess.Popen(command, cwd=self.folder, env=environment)

    def add_worker(self, *flags, **environment):
        flags += ("--no-nanny", "--memory-limit", "0", "--local-directory", self.folder)
        self.processes.append(self._start("dask_worker", self.address, *flags, **environment))

    def close(self):
        self.client.close()
        for process in [*self.processes, self.scheduler]:
            process.kill()
            process.wait()


@pytest.fixture
def empty_cluster(tmp_path_factory):
    """A cluster for this test alone, without workers."""
    cluster = OwnCluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory, request):
    if shutil.which("weed"):
        request.getfixturevalue("s3")  # first, so that the workers inherit its keys
    cluster = OwnCluster(tmp_path_factory.mktemp("cluster"))
    try:
        for resources in ("GPU=1", "DISK=1"):
            flags = "--nthreads", "1", "--resources", resources
            cluster.add_worker(*flags, **spy.environment(cluster.folder))
        cluster.client.wait_for_workers(2, timeout=120)
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def cluster(two_workers):
    """Two workers with `spy` preloaded, and an empty log."""
    (two_workers.folder / "log").write_text("")
    return two_workers
