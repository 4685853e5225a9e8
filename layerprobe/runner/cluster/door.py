"""Where every errand enters a worker, and how word of it gets back to the client."""

import os
import pickle
import platform
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from distributed import get_worker

from layerprobe.core.progress import relayed
from layerprobe.core.version import __version__
from layerprobe.runner.cluster.errand import ClusterError, Parcel

TOPIC = "layerprobe"
"""Of all our events. A scheduler keeps the latest of every topic for good, so there is only one."""
_PROGRESS_SECONDS = 0.5
_one_at_a_time = threading.Lock()  # however many threads the worker has, it has one model


class _Unwanted(BaseException):
    """The client has cancelled the errand, or has gone."""


def this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()


class Post:
    """An errand's view of its worker, and its line to the client."""

    def __init__(self, key: str, slot: int) -> None:
        self._key, self._worker = key, get_worker()
        self.slot = slot
        """The worker's number among those on its machine."""
        self.address: str = self._worker.address
        self.cores: int = self._worker.state.nthreads
        self.folder: str = self._worker.local_directory
        self._unsent: defaultdict[str, float] = defaultdict(float)
        self._sent = time.monotonic()

    def send(self, kind: str, value: object) -> None:
        """Messages arrive in order. Raises if the client no longer wants them."""
        self.check()
        self._emit(kind, value)

    def _emit(self, kind: str, value: object) -> None:
        self._worker.log_event(TOPIC, [self._key, kind, zlib.compress(pickle.dumps(value), 1)])

    def check(self) -> None:
        """End the errand if it has been cancelled."""
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled":
            raise _Unwanted

    def notice(self, message: str) -> None:
        self.send("notice", message)

    def saved(self) -> None:
        self._emit("saved", None)

    def advance(self, amount: float, unit: str) -> None:
        self.check()
        self._unsent[unit] += amount
        if time.monotonic() - self._sent > _PROGRESS_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._sent = time.monotonic()
        while self._unsent:
            self.send(*self._unsent.popitem())


def door_for(version: str) -> Callable[..., None]:
    """`perform`, for a client of this version. Every release must keep this name and signature."""
    if version != __version__:
        raise RuntimeError(f"it has version {__version__}")
    return perform


def perform(order: bytes, *parcels: Parcel) -> None:
    """Run an errand's `call(post, *contents)`. Its result is the last message, 'done'."""
    key, slot, client, call = pickle.loads(order)
    if client == this_process():
        raise ClusterError(
            "The cluster's workers are threads of this process. Give each its own: processes=True."
        )
    post = Post(key, slot)
    with _one_at_a_time, relayed(post), suppress(_Unwanted):
        post.send("begun", None)
        outcome = call(post, *(parcel.contents for parcel in parcels))
        post.flush()
        post.send("done", outcome)
