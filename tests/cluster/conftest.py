import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed import LocalCluster
from distributed.comm import tcp

ROOT = Path(__file__).parents[2]


class OwnCluster:
    """A scheduler on loopback, and workers started as a user would start them."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self._cluster = LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        self.address = self._cluster.scheduler_address

    def add_worker(self, *flags, **environment):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        command += ["--memory-limit", "0", "--local-directory", self.folder, *flags]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment))

    def wait_for(self, count):
        self._cluster.wait_for_workers(count, timeout=120)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self._cluster.close()

    @contextmanager
    def counting(self):
        """Yields a list that gains the size of everything that the scheduler receives."""
        sizes, port, original = [], int(self.address.rpartition(":")[2]), tcp.read_bytes_rw

        async def read(stream, count):
            if stream.socket and stream.socket.getsockname()[1] == port:
                sizes.append(count)
            return await original(stream, count)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tcp, "read_bytes_rw", read)
            yield sizes


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    """Makes clusters without workers, which last until the module's tests are done."""
    made = []
    yield lambda: made.append(OwnCluster(tmp_path_factory.mktemp("cluster"))) or made[-1]
    for cluster in made:
        cluster.close()
