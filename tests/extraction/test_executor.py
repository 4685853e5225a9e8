"""The executor that runs calls in this process."""

import threading
from collections import deque

import pytest

from layerprobe import LayerprobeError
from layerprobe.extraction.executor import Call, Failure, LocalExecutor
from layerprobe.extraction.failures import ClusterError


def results_of(*calls):
    return [result for _, result in LocalExecutor(None).run(deque(calls))]


def test_just_the_next_call_is_preprocessed_while_this_one_runs():
    preprocessed = [threading.Event() for _ in range(3)]

    def preprocess(_, number):
        preprocessed[number].set()
        return number

    def look_ahead(_, number):
        if number == 0:
            return preprocessed[1].wait(60), preprocessed[2].wait(0.1)
        return number

    calls = [Call("test", "", look_ahead, number, preprocess) for number in range(3)]
    assert results_of(*calls) == [(True, False), 1, 2]


def test_a_tasks_error_ends_only_its_call_and_keeps_earlier_results():
    def fail(_, error):
        yield "first"
        raise error

    errors = LayerprobeError("Bad data."), MemoryError("8 GB")
    assert results_of(*(Call("test", "", fail, error) for error in errors)) == [
        "first",
        Failure("Bad data."),
        "first",
        Failure("Out of memory: 8 GB."),
    ]
    with pytest.raises(ClusterError):
        results_of(Call("test", "", fail, ClusterError()))
