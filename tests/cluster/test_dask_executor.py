"""The Dask executor on real clusters on loopback, with calls that are made up for the purpose."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import closing, contextmanager
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import torch
from distributed import LocalCluster, get_task_stream, get_worker

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.extraction.executor import Call, Failure
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.runner.cluster import worker
from layerprobe.runner.cluster.connection import scheduler_address
from layerprobe.runner.executor_choice import executors_for

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


@contextmanager
def executor_on(scheduler=None, workers=None):
    settings, name = Settings(scheduler=scheduler, workers=workers), "random-vectors"
    with (
        executors_for(settings, [name]) as open_executor,
        open_executor(Extractor(settings.open_encoder(name), settings), name) as executor,
    ):
        yield executor


def calls_of(functions, data=None):
    return deque(Call("test", "nothing", function, data) for function in functions)


def results_on(scheduler, *functions, data=None):
    with executor_on(scheduler) as executor:
        return [result for _, result in executor.run(calls_of(functions, data))]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def tasks_known_to(cluster):
    return cluster.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


def test_dask_sees_the_backlog_by_name_and_an_interruption_clears_it(cluster):
    def work(extractor, number):
        while number and not Path("go").exists():
            time.sleep(0.01)

    calls = deque(Call("probe", f"task {number}", work, number) for number in range(20))
    try:
        with executor_on(cluster.address) as executor, closing(executor.run(calls)) as results:
            next(results)
            wait_until(lambda: len(tasks_known_to(cluster)) == 19)
            names = {(key[0].split("-")[0], key[1]) for key in tasks_known_to(cluster)}
        assert names == {("probe", f"task {number}") for number in range(1, 20)}
        wait_until(lambda: not tasks_known_to(cluster))
    finally:
        Path("go").touch()
    plugins = cluster.client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if name.startswith("layerpr")]


def test_large_data_goes_once_through_a_scheduler_that_needs_only_dask(cluster):
    images = np.random.RandomState(0).rand(2_000_000)
    with get_task_stream(cluster.client) as stream:
        sums = results_on(cluster.address, *[lambda _, data: data.sum()] * 4, data=images)
    assert sums == [images.sum()] * 4
    assert sorted(task["key"][0].split("-")[0] for task in stream.data) == ["data", *["test"] * 4]
    imported = cluster.client.run_on_scheduler(lambda: list(sys.modules))
    assert not {"layerprobe", "torch"} & set(imported)


def test_what_workers_log_is_shown_once(cluster, capsys):
    results_on(cluster.address, *[lambda *_: logger.warning("The same from every call.")] * 4)
    assert capsys.readouterr().err.count("The same from every call.") == 1


def test_an_unforeseen_error_is_tried_again_and_then_reaches_the_client(cluster):
    def fail_once(*_):
        if not Path("tried").exists():
            Path("tried").touch()
            raise OSError
        return "recovered"

    assert results_on(cluster.address, fail_once) == ["recovered"]
    with pytest.raises(FileNotFoundError, match="absent"):
        results_on(cluster.address, lambda *_: Path("absent").read_text())


def test_dasks_annotations_choose_the_workers(cluster):
    with dask.annotate(resources={"GPU": 1}):
        pids = results_on(cluster.address, *[lambda *_: time.sleep(0.05) or os.getpid()] * 6)
    assert set(pids) == {cluster.processes[0].pid}


def test_workers_of_one_machine_take_different_numbers(cluster):
    for resource in ("GPU", "DISK"):
        with dask.annotate(resources={resource: 1}):
            results_on(cluster.address, lambda *_: None)
    assert sorted(path.name[-1] for path in cluster.folder.glob("*/layerprobe-*")) == ["0", "1"]


def test_a_worker_without_the_clients_plugin_is_refused(cluster, tmp_path, monkeypatch):
    info = tmp_path / "owl_metrics-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: owl-metrics\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[layerprobe.metrics]\narea = owl_metrics:AREA\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LayerprobeError, match="another metric plugin than here"):
        results_on(cluster.address, lambda *_: 1)


def test_another_version_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(worker, "__version__", "9.9")
    with pytest.raises(LayerprobeError, match=r"cannot run layerprobe 9\.9: it has version"):
        results_on(cluster.address, lambda *_: None)


def test_a_worker_without_layerprobe_is_refused(empty_cluster, tmp_path):
    (tmp_path / "layerprobe.py").write_text("raise ImportError('not installed')")
    empty_cluster.add_worker(PYTHONPATH=str(tmp_path))
    empty_cluster.client.wait_for_workers(1, timeout=120)
    with pytest.raises(LayerprobeError, match=r"cannot run layerprobe .*not installed"):
        results_on(empty_cluster.address, lambda *_: None)


def test_workers_that_are_threads_of_the_client_are_refused():
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as threads,
        pytest.raises(LayerprobeError, match="processes=True"),
    ):
        results_on(threads, lambda *_: None)


def test_a_late_worker_with_three_threads_runs_one_call_on_three_cores(empty_cluster, capsys):
    def work(*_):
        start = time.monotonic()
        time.sleep(0.1)
        return start, time.monotonic(), torch.get_num_threads()

    with executor_on(empty_cluster.address) as executor:
        assert executor.worker_count() > 1  # as the cluster may be adaptive
        empty_cluster.add_worker("--nthreads", "3", OMP_NUM_THREADS="1")
        found = np.array(sorted(result for _, result in executor.run(calls_of([work] * 3))))
    assert (np.diff(found[:, :2].ravel()) >= 0).all() and found[:, 2].tolist() == [3] * 3
    messages = capsys.readouterr().err
    assert "has no workers" in messages and messages.count("--nthreads 1") == 1


def test_an_adaptive_cluster_grows_with_the_backlog(monkeypatch):
    def wait_for_a_second_worker(*_):
        Path(f"{os.getpid()}.began").touch()
        deadline = time.monotonic() + 120
        while len(list(Path().glob("*.began"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return get_worker().address

    monkeypatch.setattr(os, "environ", os.environ.copy())  # which Dask's nannies change
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, memory_limit=0, **LOOPBACK) as adaptive,
        executor_on(adaptive) as executor,
    ):
        adaptive.adapt(maximum=2, interval="100ms", target_duration="100ms", wait_count=1000)
        ((_, planned),) = executor.run(calls_of([lambda *_: time.sleep(0.5)]))
        assert planned is None and len(adaptive.workers) == 1
        backlog = calls_of([wait_for_a_second_worker] * 8)
        assert len({address for _, address in executor.run(backlog)}) == 2


def test_the_cells_of_one_task_make_a_backlog_for_an_adaptive_cluster(monkeypatch):
    options = {"tasks": "starter-tense", "limit": 200, "pooling": "mean,max,min,first,last"}
    expected = layerprobe.sweep("random-vectors", **options, protocol="quick", out="local")
    monkeypatch.setattr(os, "environ", os.environ.copy())  # which Dask's nannies change
    with LocalCluster(n_workers=0, threads_per_worker=1, memory_limit=0, **LOOPBACK) as adaptive:
        adaptive.adapt(maximum=3, interval="100ms", target_duration="100ms", wait_count=10_000)
        found = layerprobe.sweep("random-vectors", **options, protocol="quick", scheduler=adaptive)
        assert len(adaptive.workers) == 3
    assert found.scores().equals(expected.scores())


def test_a_call_that_keeps_killing_workers_fails_alone():
    kept = np.arange(100_000)  # a task of its own, whose result dies with the worker
    calls = calls_of(
        [lambda *_: os.kill(os.getpid(), signal.SIGKILL), lambda _, data: data[-1]], kept
    )
    killer, other = calls
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        executor_on(workers=1) as executor,
    ):
        results = dict(executor.run(calls))
    assert results[other] == 99_999
    assert isinstance(results[killer], Failure)
    assert "Workers keep dying as they test nothing" in results[killer].reason


SCRIPT = """
import os, signal, time, torch
from contextlib import suppress
from tests.cluster.test_dask_executor import calls_of, executor_on

def work(*_):
    print(os.getpid(), torch.get_num_threads(), flush=True)
    time.sleep(600)

print("The script runs.", flush=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(2)
with suppress(KeyboardInterrupt), executor_on(workers=1) as executor:
    list(executor.run(calls_of([work])))
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_no_main_guard_and_leaves_no_process(stop, tmp_path):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    (tmp_path / "script.py").write_text(SCRIPT)
    root = Path(__file__).parents[2]
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(root)}
    with subprocess.Popen(
        [sys.executable, "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        start_new_session=True,
    ) as script:
        try:
            assert script.stdout.readline() == "The script runs.\n"
            pid, cores = map(int, script.stdout.readline().split())
            parent = psutil.Process(script.pid)
            children = parent.children(recursive=True)
            assert cores == 2 and pid in [child.pid for child in children]
            sockets = [s for process in [parent, *children] for s in process.net_connections()]
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
            if stop == signal.SIGINT:
                os.killpg(script.pid, stop)  # as a terminal sends it
                assert script.communicate(timeout=60)[1] == ""
        finally:
            script.kill()
    wait_until(lambda: all(map(gone, children)))


def test_a_scheduler_that_does_not_answer():
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(LayerprobeError, match=f"Could not reach .* {address}"):
            results_on(address, lambda *_: None)


def test_a_scheduler_that_goes_away(empty_cluster):
    def kill_it():
        wait_until(lambda: tasks_known_to(empty_cluster))
        empty_cluster.client.close()
        empty_cluster.scheduler.kill()

    threading.Thread(target=kill_it).start()
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        pytest.raises(LayerprobeError, match="was lost"),
    ):
        results_on(empty_cluster.address, lambda *_: None)


@pytest.mark.parametrize("given", ["absent.json", "empty.json", ":8786", "tcp://node", "a:99999"])
def test_what_is_not_a_scheduler(given):
    Path("empty.json").write_text("{}")
    with pytest.raises(LayerprobeError, match="neither an address"):
        scheduler_address(given)
