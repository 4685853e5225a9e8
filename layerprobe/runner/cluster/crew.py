"""Handing errands to workers that come and go.

Dask carries the errands and their data, but we choose the worker. Each gets one errand at a time,
whatever its threads, so none waits behind another and a death is laid to the right one.
"""

import operator
import pickle
import uuid
import zlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped,unused-ignore]
from distributed import KilledWorker, fire_and_forget

from layerprobe.core.messages import logger
from layerprobe.runner.cluster.door import TOPIC, this_process
from layerprobe.runner.cluster.errand import Errand, Message, Parcel
from layerprobe.runner.cluster.roster import Roster

MAX_LOSSES = 3
_PATIENCE_SECONDS = 0.05


class _Attempt(NamedTuple):
    errand: Errand
    worker: str
    future: Any


class Crew:
    """A cluster's workers, at work for one client."""

    def __init__(
        self, client: Any, expected: int = 0, tend: Callable[[], None] | None = None
    ) -> None:
        self._client, self._expected, self._roster = client, expected, Roster(client, tend)
        self._inbox: SimpleQueue[tuple[float, tuple[str, str, bytes]]] = SimpleQueue()
        self._running: dict[str, _Attempt] = {}
        self._sent: dict[int, Any] = {}  # the future of each parcel, by its id
        self._begun: set[str] = set()
        self._told: set[str] = set()
        self._direct = True
        client.subscribe_topic(TOPIC, self._inbox.put)

    @property
    def size(self) -> int:
        """How many workers there are, or are about to be."""
        return max(1, self._expected, len(self._roster.members))

    def run(self, queue: list[Errand]) -> Generator[Message, None, None]:
        """Do the errands, first to last. The caller may change `queue` meanwhile."""
        try:
            while queue or self._running:
                self._roster.refresh()
                ended = {key for key in self._running if self._has_ended(key)}
                yield from self._messages()  # its last words come before its end is acted on
                for key in ended & self._running.keys():
                    yield from self._recover(self._running.pop(key), queue)
                self._dispatch(queue)
        finally:
            if self._client.status == "running":
                self._client.cancel([attempt.future for attempt in self._running.values()])
            self._running.clear()
            self._sent.clear()
            self._begun.clear()

    def tell_all(self, function: Callable[..., object]) -> None:
        """Have each worker run `function` once it is free, without waiting for that."""
        if self._client.status == "running":
            for worker in self._roster.ready():
                future = self._submit(worker, function, [], allow_other_workers=True)
                fire_and_forget(future)  # type: ignore[no-untyped-call]

    def _messages(self) -> Iterator[Message]:
        wait = _PATIENCE_SECONDS
        while True:
            try:
                _, (key, kind, packed) = self._inbox.get(timeout=wait)
            except Empty:
                return
            wait = 0
            if key not in self._running:  # another client's, or from a worker given up for lost
                continue
            errand, value = self._running[key].errand, pickle.loads(zlib.decompress(packed))
            if kind == "done":
                self._roster.prefer(self._running.pop(key).worker)
            if kind == "begun":
                self._begun.add(key)
                errand.attempts += 1
            elif kind == "saved":
                errand.losses = 0
            elif kind != "notice":
                yield Message(errand, kind, value)
            elif value not in self._told:  # every worker says the same of a model
                self._told.add(value)
                logger.warning(value)

    def _has_ended(self, key: str) -> bool:
        _, worker, future = self._running[key]
        if worker in self._roster.paused and key not in self._begun:
            return True
        return worker not in self._roster.members or future.status not in ("pending", "finished")

    def _recover(self, attempt: _Attempt, queue: list[Errand]) -> Iterator[Message]:
        errand, worker, future = attempt
        self._roster.refresh(now=True)  # word of a lost parcel may outrun that of its worker
        died = worker not in self._roster.members
        if future.status == "error":
            with suppress(CancelledError):
                if not isinstance(error := future.exception(), KilledWorker):
                    raise error
                died = True
        future.cancel()
        errand.losses += died  # otherwise its worker is paused, or its parcel was lost
        if errand.losses >= MAX_LOSSES:
            reason = (
                f"{errand.losses} workers in a row died while {errand.title}, perhaps for lack of "
                "memory. See their logs; give them more, or use fewer workers or --memory."
            )
            yield Message(errand, "failed", reason)
            return
        if died:
            logger.warning(
                f"Lost worker {worker} while {errand.title}; another will do what is left."
            )
        queue.insert(0, errand)

    def _dispatch(self, queue: list[Errand]) -> None:
        busy = {attempt.worker for attempt in self._running.values()}
        for worker in self._roster.ready():
            if queue and worker not in busy:
                parcels = [self._send(queue[0].parcel, worker)] if queue[0].parcel else []
                if None not in parcels:
                    errand = queue.pop(0)
                    future = self._submit(worker, errand.call(errand), parcels)
                    self._running[future.key] = _Attempt(errand, worker, future)
        errands = [*queue, *(attempt.errand for attempt in self._running.values())]
        for unused in self._sent.keys() - {id(errand.parcel) for errand in errands}:
            del self._sent[unused]

    def _submit(self, worker: str, function: object, parcels: list[Any], **options: bool) -> Any:
        """The scheduler sees only bytes and futures, so it needs neither layerprobe nor torch."""
        key, member = f"layerprobe-{uuid.uuid4().hex}", self._roster.members[worker]
        order = cloudpickle.dumps((key, member.slot, this_process(), function))
        return self._client.submit(
            operator.call, member.door, order, *parcels, key=key, workers=[worker], **options
        )

    def _send(self, parcel: Parcel, worker: str) -> Any:
        """Its future, or None if `worker` did not take it. Other workers fetch it from this one."""
        sent = self._sent.get(id(parcel))
        if sent is None or sent.status != "finished":
            try:
                (sent,) = self._client.scatter(
                    [parcel], workers=[worker], direct=self._direct, hash=False, timeout=2
                )
            except OSError:
                self._roster.refresh(now=True)
                if worker in self._roster.members:  # alive, so perhaps behind a firewall
                    if not self._direct:
                        raise
                    self._direct = False
                return None
            self._sent[id(parcel)] = sent
        return sent
