"""Finding out quickly whether the hub answers, so that a cached model never waits for it.

The hub's client retries a refused connection for 23 seconds a file, and some of the requests that
transformers makes have no time limit.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

from layerprobe.core.errors import first_line

WAIT_SECONDS = 3.0
_REMEMBER_SECONDS = 60

# For each endpoint and time limit: when a request last went unanswered.
_timed_out: dict[tuple[str, float], float] = {}


def hub_failure(name: str, revision: str, file: str, *, patient: bool = False) -> str | None:
    """Ask the hub about one file, once, and return why it cannot be used, or None if it can.

    The wait is at most `WAIT_SECONDS`, or with `patient` the client's own HF_HUB_ETAG_TIMEOUT.
    A hub that let the time run out is not asked again for a minute.
    """
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    seconds = constants.HF_HUB_ETAG_TIMEOUT if patient else WAIT_SECONDS
    key, no_answer = (constants.ENDPOINT, seconds), f"no answer in {seconds:g} s"
    if key in _timed_out and time.monotonic() - _timed_out[key] < _REMEMBER_SECONDS:
        return no_answer
    failure: Future[str | None] = Future()

    def ask() -> None:
        try:
            get_hf_file_metadata(hf_hub_url(name, file, revision=revision), timeout=seconds + 1)
        except Exception as error:  # noqa: BLE001  (the client's HTTP library differs by version)
            failure.set_result(None if _is_answer(error) else first_line(error))
        else:
            failure.set_result(None)

    # A thread, because the client's time limit does not cover looking up the host's name.
    Thread(target=ask, daemon=True).start()
    try:
        return failure.result(seconds)
    except TimeoutError:
        _timed_out[key] = time.monotonic()
        return no_answer


def _is_answer(error: Exception) -> bool:
    return is_absent(error) or isinstance(error, errors.RevisionNotFoundError)


def is_absent(error: BaseException) -> bool:
    """Return whether the error means that the server answered, and has no such file."""
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    wider = errors.RepositoryNotFoundError | errors.RevisionNotFoundError
    return response is not None and response.status_code == 404 and not isinstance(error, wider)


@contextmanager
def offline() -> Iterator[None]:
    """Act as under HF_HUB_OFFLINE=1 for a while.

    `local_files_only=True` is not enough: transformers does not pass it on to every request.
    """
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
