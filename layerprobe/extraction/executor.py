"""Defines `Call`, a function to run here or on a worker, and the executor that runs it here.

Extraction and probing are each written once, as calls. An executor decides where they run: the one
here uses this process, and the one in `runner/cluster` uses Dask workers.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.failures import ClusterError, reason_for, task_errors


@dataclass(frozen=True)
class Failure:
    """The result of a call that ended with one of `task_errors`."""

    reason: str


@dataclass(frozen=True, eq=False)
class Call:
    """A unit of work, `function(extractor, data)`. It must be picklable, and safe to run twice."""

    action: str
    """One word for what it does, such as 'extract'."""
    subject: str
    """The text or the encoder that it works on, for messages and for Dask's dashboard."""
    function: Callable[[Extractor, Any], Any]
    """Returns the result, or is a generator of several results."""
    data: Any = None
    """The bulky argument. Calls that have the same object share one copy on a cluster."""
    preprocess: Callable[[Extractor, Any], Any] | None = None
    """Turns `data` into the argument of `function`. It may run in a thread, ahead of its turn."""
    uses_encoder: bool = True
    """Whether it runs the encoder. If not, a worker first frees the weights."""

    def run(
        self, extractor: Extractor, preprocessed: Future[Any] | None = None
    ) -> Generator[Any, None, None]:
        """Yield the call's results. If it raises one of `task_errors`, the last is a `Failure`."""
        try:
            data = self.data
            if preprocessed is not None:
                data = preprocessed.result()
            elif self.preprocess is not None:
                data = self.preprocess(extractor, data)
            result = self.function(extractor, data)
            if isinstance(result, Generator):
                yield from result
            else:
                yield result
            return
        except ClusterError:
            raise
        except task_errors() as error:
            failure = Failure(reason_for(error))
        # Outside the except block, whose traceback would keep the failed call's tensors alive.
        yield failure


class Executor(ABC):
    """Runs calls with one encoder and its store."""

    remote: bool
    """Whether calls run in other processes, so that it pays to cut work into many calls."""

    def __init__(self, extractor: Extractor) -> None:
        self.extractor = extractor

    @abstractmethod
    def worker_count(self) -> int:
        """Return the number of workers to divide work for, which is at least 1."""

    @abstractmethod
    def run(self, calls: deque[Call]) -> Generator[tuple[Call, Any], None, None]:
        """Run `calls`, earlier ones first, and yield each result with its call.

        The caller may append further calls between results. It must close the generator if it
        stops early.
        """


class LocalExecutor(Executor):
    """Runs calls in this process, one at a time, while a thread preprocesses the next one."""

    remote = False

    def worker_count(self) -> int:
        return 1

    def run(self, calls: deque[Call]) -> Generator[tuple[Call, Any], None, None]:
        preprocessed: dict[Call, Future[Any]] = {}
        with ThreadPoolExecutor(1) as thread:
            while calls:
                for call in islice(calls, 2):
                    if call.preprocess is not None and call not in preprocessed:
                        preprocessed[call] = thread.submit(
                            call.preprocess, self.extractor, call.data
                        )
                call = calls.popleft()
                with closing(call.run(self.extractor, preprocessed.pop(call, None))) as results:
                    for result in results:
                        yield call, result
