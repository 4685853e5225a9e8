"""Submits calls to a Dask cluster as named tasks, and yields their results as they finish.

Dask chooses the workers, and runs a task again if its worker dies. Calls and their data travel as
bytes, so that the scheduler needs neither layerprobe nor torch.
"""

import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import cloudpickle
import dask
from distributed import Client, Future, KilledWorker, as_completed, get_worker

from layerprobe.core.cuda import release_memory
from layerprobe.core.errors import first_line
from layerprobe.core.version import __version__
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.executor import Call, Executor, Failure
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.failures import ClusterError
from layerprobe.runner.cluster.worker import EncoderPlugin

_RETRIES = 1  # after an error that is not one of ours, such as a network file system's
_GROWN_CLUSTER = 16  # a cluster with one worker or none may be adaptive, and waiting for a backlog
_INLINE_BYTES = 100_000  # larger data is a task of its own, and so is sent only once
_CONNECTION_LOST = (
    "The connection to the Dask scheduler was lost. Finished work is kept: start the cluster "
    "again, and repeat the command."
)


class DaskExecutor(Executor):
    """Runs calls on Dask workers, which each open the encoder `name`. It connects on first use."""

    remote = True

    def __init__(
        self, extractor: Extractor, name: EncoderName, get_client: Callable[[], Client]
    ) -> None:
        super().__init__(extractor)
        self._name, self._get_client = name, get_client
        self._token, self._numbers = uuid.uuid4().hex, count()
        self._plugin: EncoderPlugin | None = None

    def worker_count(self) -> int:
        if workers := self.extractor.settings.workers:
            return workers
        present = len(self._client().nthreads())
        return present if present > 1 else _GROWN_CLUSTER

    def run(self, calls: deque[Call]) -> Generator[tuple[Call, Any], None, None]:
        submitted: dict[Future[Any], Call] = {}
        finished = as_completed(loop=self._client().loop)
        # Dask blames a death on every task that it had assigned to the worker, begun or not.
        # So a call that it gives up on is tried once more at the end, on its own.
        suspects: deque[Call] = deque()
        alone = None
        try:
            while calls or submitted or suspects:
                if not calls and not submitted:
                    alone = suspects.popleft()
                    calls.append(alone)
                futures = self._submit(calls)
                calls.clear()
                submitted.update(futures)
                finished.update(futures)
                future = next(finished)
                call = submitted.pop(future)
                try:
                    results = _results_of(future)
                except KilledWorker:
                    if call is not alone:
                        suspects.append(call)
                        continue
                    reason = (
                        f"Workers keep dying as they {call.action} {call.subject}, perhaps for "
                        "lack of memory. See their logs; give them more, or use fewer workers."
                    )
                    results = [Failure(reason)]
                for result in results:
                    yield call, result
        finally:
            for future in submitted:
                future.release()  # which cancels it

    def close(self) -> None:
        """Have the workers free the encoder. The cluster runs on."""
        if self._plugin is not None and self._get_client().status == "running":
            with suppress(OSError, KeyError):  # a worker has died, or never had the plugin
                self._get_client().unregister_worker_plugin(self._plugin.name)

    def _client(self) -> Client:
        """Return the client, having told present and future workers about the encoder."""
        if self._plugin is None:
            self.extractor.unload()  # planning may have loaded it, on a worker's GPU
            release_memory()
            client = self._get_client()
            self._plugin = EncoderPlugin(f"layerprobe-{self._token}", self.extractor, self._name)
            try:
                with suppress(OSError):  # a worker has just died, and needs no plugin
                    client.register_plugin(self._plugin)
            except Exception as error:  # Dask gives a failed import no narrower type
                raise ClusterError(
                    f"A worker cannot run layerprobe {__version__}: {first_line(error)}. "
                    "Install that version in the environment of every worker."
                ) from error
        if self._get_client().status != "running":
            raise ClusterError(_CONNECTION_LOST)
        return self._get_client()

    def _submit(self, calls: Iterable[Call]) -> dict[Future[Any], Call]:
        client, plugin = self._client(), f"layerprobe-{self._token}"

        def run_call(*arguments: Any) -> Any:  # nested, so that it is pickled by value
            return get_worker().plugins[plugin].run(*arguments)  # type: ignore[attr-defined]

        def submit(action: str, subject: str, *task: Any) -> Future[Any]:
            number = next(self._numbers)
            key = (f"{action}-{self._token}", subject, number)
            return client.submit(*task, key=key, priority=-number, retries=_RETRIES)

        futures = {}
        packed: dict[int, bytes | Future[Any]] = {}
        # Data is in the graph on purpose: what is scattered instead is lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            for call in calls:
                if id(call.data) not in packed:
                    packed[id(call.data)] = data = cloudpickle.dumps(call.data)
                    if len(data) > _INLINE_BYTES:
                        packed[id(call.data)] = submit("data", call.subject, bytes, data)
                code = cloudpickle.dumps(replace(call, data=None))
                arguments = code, packed[id(call.data)], self.extractor.store_created
                futures[submit(call.action, call.subject, run_call, *arguments)] = call
        return futures


def _results_of(future: Future[Any]) -> list[Any]:
    """Fetch a finished task's results, and let the cluster forget it."""
    try:
        results: list[Any] | ClusterError = future.result()
    except CancelledError as error:
        raise ClusterError(_CONNECTION_LOST) from error
    finally:
        future.release()
    if isinstance(results, ClusterError):
        raise results
    return results
