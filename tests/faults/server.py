"""Runs commands in real processes, forked from one that has already imported and compiled it all.

A request is a line of JSON on standard input. Faults strike at a numbered event of a phase, never
after some seconds, and the checkpoints' clock counts training steps. So speed changes nothing.
"""

import ctypes
import gc
import json
import os
import resource
import shutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from layerprobe.cli import main
from layerprobe.extraction.compute import batch_hook
from layerprobe.probes import checkpoints
from layerprobe.probes.compiled import CompiledEngine
from layerprobe.runner import running
from layerprobe.store import layout

_WRITES = ("os.rename", "os.link", "os.remove")
_NEW_MOUNTS, _PRIVATE_TREE, _CAPABILITIES_V3 = 0x20000, 0x44000, 0x20080522


@contextmanager
def watching(moment, strike):
    """Tell of each event on standard error, and strike at the one that `moment` names."""
    counts, phase, lock = Counter(), ["extraction"], threading.RLock()

    def event(kind):
        with lock:
            counts[phase[0]] += 1
            counts[kind] += 1
            os.write(2, f"<<{phase[0]} {kind}>>".encode())
            if moment in ([name, counts[name]] for name in (phase[0], kind)):
                moment.clear()
                strike()

    def counted(method, kind):
        return lambda *given: event(kind) or method(*given)

    def audit(name, given):
        if name in _WRITES or (name == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)):
            event("file")

    def probe_tasks(*given, original=running.probe_tasks):
        phase[0] = "probing"
        failed = original(*given)
        phase[0] = "summary"
        return failed

    running.probe_tasks = probe_tasks
    CompiledEngine.train_pass = counted(CompiledEngine.train_pass, "step")
    checkpoints.time = SimpleNamespace(monotonic=lambda: counts["step"])
    sys.addaudithook(audit)
    with batch_hook(lambda sentences: event("batch")):
        yield


def small_disk(folder):
    """Mount a file system that only this process sees, if that is allowed."""
    folder.mkdir()
    libc = ctypes.CDLL(None)
    return not (
        libc.unshare(_NEW_MOUNTS)
        or libc.mount(None, b"/", None, _PRIVATE_TREE, None)
        or libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"size=8m")
    )


def obey_permissions():
    """Root writes where it likes, until it gives up its capabilities."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


def command(arguments):
    sys.argv = ["layerprobe", *arguments]
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0


def child(request):
    os.chdir(request["folder"])
    os.dup2(os.open("stdout", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    place = request.get("disk")
    mounted = place and small_disk(Path(place))

    def strike():
        if "signal" in request:
            os.kill(os.getpid(), request["signal"])
            time.sleep(0.05)  # so that it lands here, even if this is not the main thread
        elif mounted:  # someone else fills it, after the job was found to fit
            with Path(place, "filler").open("wb", buffering=0) as file:
                file.write(bytes(8 << 20))
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    if request.get("unprivileged"):
        obey_permissions()
    with watching(request.get("at"), strike):
        status = command(request["arguments"])
    threads = [each.name for each in threading.enumerate() if not each.daemon]
    assert threads == ["MainThread"], threads
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if mounted:
        Path(place, "filler").unlink()
        shutil.copytree(place, "kept")
        assert ctypes.CDLL(None).umount2(place.encode(), 2) == 0
        Path("kept").replace(place)
    return status


def serve():
    layout.CHUNK_BYTES, layout.MIN_SHARD_BYTES = 4096, 8192
    signal.signal(signal.SIGINT, signal.default_int_handler)
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(command(sys.argv[1:]), file=replies)
    gc.freeze()  # or each child would copy every page that the collector visits
    for line in sys.stdin:
        sys.stdout.flush()
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            os.dup2(writing, 2)
            status = 99
            try:
                signal.alarm(300)  # a hang fails the test
                status = child(json.loads(line))
            except BaseException:  # noqa: BLE001
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(status)
        os.close(writing)
        with os.fdopen(reading, errors="replace") as stderr:
            told = stderr.read()
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), told]), file=replies)


if __name__ == "__main__":
    serve()
    os._exit(0)  # unloading torch takes seconds
