"""Errands on real workers. These import no torch, so they start quickly."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest

from layerprobe import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.core.progress import note_saved, progress
from layerprobe.runner.cluster import crew as crews
from layerprobe.runner.cluster import roster
from layerprobe.runner.cluster.connect import joined, scheduler_address, started
from layerprobe.runner.cluster.errand import Errand, Parcel


def errand(function, parcel=None):
    return Errand("testing", lambda _: function, parcel)


def outcomes(crew, queue):
    return [(kind, value) for _, kind, value in crew.run(queue)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def cluster(own_cluster):
    """Its one worker, of several threads, comes only after a client has begun to wait."""
    cluster = own_cluster()
    with joined(cluster.address) as crew:
        threading.Timer(0.3, cluster.add_worker, ["--nthreads", "3"]).start()
        assert outcomes(crew, [errand(lambda post: post.cores)]) == [("done", 3)]
    return cluster


def test_notices_come_once_and_progress_in_full(cluster, capsys):
    def work(post):
        logger.warning("The same from every errand.")
        with progress("Counting", 5, "tokens") as advance:
            advance(2), advance(3)

    with joined(cluster.address) as crew:
        found = outcomes(crew, [errand(work), errand(work)])
    assert sum(value for kind, value in found if kind == "tokens") == 10
    assert capsys.readouterr().err.count("The same from every errand.") == 1


def test_a_parcel_goes_once_and_not_through_the_scheduler(cluster):
    images = np.random.RandomState(0).rand(2_000_000)
    parcel = Parcel(images)
    queue = [errand(lambda post, data: (id(data), data.sum()), parcel) for _ in range(4)]
    with cluster.counting() as sizes, joined(cluster.address) as crew:
        ((_, (_, total)),) = set(outcomes(crew, queue))
    assert total == images.sum()
    assert 0 < sum(sizes) < images.nbytes / 20


def test_two_clients_never_run_at_once_on_one_worker(cluster):
    def work(post):
        start = time.monotonic()
        time.sleep(0.2)
        return start, time.monotonic()

    def client():
        with joined(cluster.address) as crew:
            spans.extend(span for _, span in outcomes(crew, [errand(work), errand(work)]))

    spans, other = [], threading.Thread(target=client)
    other.start(), client(), other.join()
    moments = np.ravel(sorted(spans))
    assert len(spans) == 4 and (np.diff(moments) >= 0).all()


def test_an_interrupted_client_frees_a_worker_that_is_not_its_own(cluster):
    def endless(post):
        with progress("Counting", None, "tokens") as advance:
            while True:
                advance(1), time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), joined(cluster.address) as crew:
        for _ in crew.run([errand(endless)]):
            raise KeyboardInterrupt
    with joined(cluster.address) as crew:
        assert outcomes(crew, [errand(lambda post: "free")]) == [("done", "free")]


def test_an_unforeseen_error_reaches_the_client(cluster):
    with joined(cluster.address) as crew, pytest.raises(FileNotFoundError, match="absent"):
        outcomes(crew, [errand(lambda post: Path("absent").read_text())])


def test_another_version_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(roster, "__version__", "9.9")
    with (
        joined(cluster.address) as crew,
        pytest.raises(LayerprobeError, match=r"cannot run layerprobe 9\.9: it has version"),
    ):
        outcomes(crew, [errand(lambda post: None)])


def test_an_errand_that_keeps_killing_workers_fails_alone(monkeypatch):
    monkeypatch.setattr(crews, "MAX_LOSSES", 2)
    parcel = Parcel("kept")  # which dies with the worker that holds it
    killer = errand(lambda post, _: os.kill(os.getpid(), signal.SIGKILL), parcel)
    with started(1, 4) as crew:
        found = outcomes(crew, [killer, errand(lambda post, data: (data, post.cores), parcel)])
    assert found[0][0] == "failed" and "2 workers in a row died while testing" in found[0][1]
    assert found[1:] == [("done", ("kept", 4))]


SCRIPT = """
import time
from layerprobe.runner.cluster.connect import started
from layerprobe.runner.cluster.errand import Errand

def work(post):
    post.send("began", (post.slot, post.cores))
    time.sleep(600)

with started(2, 5) as crew:
    for _, _, value in crew.run([Errand("", lambda _: work), Errand("", lambda _: work)]):
        print(*value, flush=True)
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_no_main_guard_and_leaves_no_process(stop, tmp_path):
    preamble = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    (tmp_path / "script.py").write_text(preamble + SCRIPT)
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [sys.executable, "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as script:
        try:
            assert {script.stdout.readline() for _ in range(2)} == {"0 2\n", "1 2\n"}
            workers = psutil.Process(script.pid).children()
            sockets = [
                s for p in [psutil.Process(script.pid), *workers] for s in p.net_connections()
            ]
            assert len(workers) == 2 and {each.laddr.ip for each in sockets} == {"127.0.0.1"}
            script.send_signal(stop)
            script.wait(60)
        finally:
            script.kill()

    def gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, workers)))


def test_a_scheduler_that_does_not_answer():
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(LayerprobeError, match=f"Could not reach .* {address}"), joined(address):
            pass


def test_a_scheduler_that_goes_away(own_cluster):
    cluster = own_cluster()
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        joined(cluster.address) as crew,
        pytest.raises(LayerprobeError, match="was lost"),
    ):
        threading.Timer(0.2, cluster.close).start()
        outcomes(crew, [errand(lambda post: None)])


@pytest.mark.parametrize("given", ["absent.json", "empty.json", ":8786", "tcp://node", "a:99999"])
def test_what_is_not_a_scheduler(given):
    Path("empty.json").write_text("{}")
    with pytest.raises(LayerprobeError, match="neither an address"):
        scheduler_address(given)


def test_a_paused_worker_gets_no_errand_until_it_resumes(cluster, capsys):
    def allow(share):
        def change(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = False
            dask_worker.status = type(dask_worker.status)[share]

        crew._client.run(change)

    with joined(cluster.address) as crew:
        assert outcomes(crew, [errand(lambda post: 1)]) == [("done", 1)]
        allow("paused")
        threading.Timer(2, allow, ["running"]).start()
        assert outcomes(crew, [errand(lambda post: 2)]) == [("done", 2)]
    assert "--memory-limit 0" in capsys.readouterr().err


def test_an_errand_that_saves_outlives_any_number_of_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(crews, "MAX_LOSSES", 2)

    def work(post):
        if (slots := len(list(tmp_path.glob("slot*")))) < 2:
            (tmp_path / f"slot{slots}").touch()
            note_saved(), time.sleep(0.5), os.kill(os.getpid(), signal.SIGKILL)
        return slots

    with started(1, 1) as crew:
        assert outcomes(crew, [errand(work)]) == [("done", 2)]
