"""Real processes that start at once, since they inherit this one's imports."""

import multiprocessing
import os
import signal
import sys

import torch

_FILE_EVENTS = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}
context = multiprocessing.get_context("fork")


def start(work, *arguments):
    def run():
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        work(*arguments)

    process = context.Process(target=run, daemon=True)
    process.start()
    return process


def finish(process):
    """Its exit status."""
    process.join(200)
    process.kill()
    return process.exitcode


def killed_at(step, work):
    """Run `work`, with kill -9 just before its file operation `step`. False if it had fewer."""

    def run():
        left = iter(range(step, -1, -1))

        def count(event, _):
            if event in _FILE_EVENTS and not next(left):
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        work()
        os._exit(0)

    status = finish(start(run))
    assert status in (0, -signal.SIGKILL)
    return bool(status)
