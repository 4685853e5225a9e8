"""Downloading files, with retries and resumption. A file gets its name only once it is checked."""

import os
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path

import pooch
import requests
import urllib3

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.files import path_in_errors
from layerprobe.core.hashing import digest
from layerprobe.core.messages import logger
from layerprobe.core.partial_file import FileVersion, PartialFile, delete_partial_files
from layerprobe.core.progress import progress
from layerprobe.core.units import human_bytes

FileCheck = Callable[[Path], object]
"""A function that raises LayerprobeError for a bad file."""

TIMEOUT_SECONDS = 30
RETRY_SECONDS = (1, 3)
"""The waits between attempts. They start over whenever an attempt gets further than before."""
_RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
_RANGE_STATUSES = (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
_BLOCK_BYTES = 1 << 20


class _TransientError(LayerprobeError):
    """A failure that may not recur, so that another attempt is worthwhile."""


def download_folder() -> Path:
    """Return layerprobe's folder within the user's cache folder."""
    return Path(pooch.os_cache("layerprobe"))


def fetch(
    urls: Sequence[str], target: Path, check: FileCheck, manual: str, *, checksummed: bool = False
) -> Path:
    """Return `target`, downloading it from the first of `urls` that works if it is absent.

    `manual` tells the user how to do without the download. For the rest, see `download`.
    """
    if target.is_file():
        return target
    if target.is_symlink():  # a broken one, which `download` would leave in place
        target.unlink()
    failures = []
    for url in urls:
        try:
            download(url, target, check, checksummed=checksummed)
        except LayerprobeError as error:
            failures.append(f"  {url}: {error}")
        else:
            return target
    raise LayerprobeError("\n".join([f"Could not download {target.name}:", *failures, manual]))


def download(url: str, target: Path, check: FileCheck, *, checksummed: bool = False) -> None:
    """Download `target` from one address, or raise an error whose message is a one-line reason.

    What has arrived is kept when the download fails or is interrupted, and the next call goes on
    from there if the server's file is still the same. Where the server gives no means to tell,
    it goes on only if `checksummed`, which says that `check` notices any wrong byte. A resumed
    file that fails `check` is downloaded once more from its start.

    A file that appears at `target` meanwhile is not overwritten.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    transfer = _Transfer(url, target, checksummed)
    try:
        transfer.complete()
        reason = transfer.failure_of(check)
        if reason and transfer.resumed:
            logger.warning(
                f"The resumed {target.name} failed its check. Downloading all of it again."
            )
            transfer.complete()
            reason = transfer.failure_of(check)
        if reason:
            raise LayerprobeError(reason)
        if os.path.lexists(target):
            transfer.file.restart(FileVersion())
        else:
            transfer.file.path.replace(target)
        delete_partial_files(target)
    finally:
        transfer.close()


class _Transfer:
    """One download from one address: the HTTP requests that fill a partial file."""

    def __init__(self, url: str, target: Path, checksummed: bool) -> None:
        self._url = url
        self._name = target.name
        self._checksummed = checksummed
        self.file = PartialFile(url, target)
        self.resumed = False
        """Whether the file's bytes are from more than one reply, or from an earlier command."""

    def complete(self) -> None:
        """Get all the bytes that are missing, in as many attempts as keep making progress."""
        furthest = self.file.size
        waits = iter(RETRY_SECONDS)
        while True:
            try:
                self._attempt()
                return
            except _TransientError as error:
                if self._resumable_bytes() > furthest:
                    furthest = self.file.size
                    waits = iter(RETRY_SECONDS)
                if (seconds := next(waits, None)) is None:
                    raise LayerprobeError(f"{error}{self._resume_hint()}") from error
                logger.warning(f"{self._name}: {error}. Trying again in {seconds} s.")
                time.sleep(seconds)

    def failure_of(self, check: FileCheck) -> str | None:
        """Check the file. If it fails, delete it and return the reason."""
        try:
            check(self.file.path)
        except LayerprobeError as error:
            reason = first_line(error).replace(str(self.file.path), "the reply")
        else:
            return None
        # Only now, since the error's traceback may have kept the file open or mapped.
        self.file.restart(FileVersion())
        return reason

    def close(self) -> None:
        """Leave the file for a later command if that can resume it, and else delete it."""
        if self._resumable_bytes():
            self.file.release()
        else:
            self.file.restart(FileVersion())

    def _resumable_bytes(self) -> int:
        """Return the number of bytes received that a further request can safely continue from."""
        version = self.file.version
        return self.file.size if version.size and (version.tag or self._checksummed) else 0

    def _resume_hint(self) -> str:
        """Return a clause for an error message that says how much is kept, or '' if nothing is."""
        if size := self._resumable_bytes():
            whole = human_bytes(self.file.version.size)
            return f"; {human_bytes(size)} of {whole} is kept, so run the command again to resume"
        return ""

    def _attempt(self) -> None:
        """Make one attempt. A failure that is worth another is raised as `_TransientError`."""
        try:
            self._request(self._resumable_bytes())
        except requests.ConnectTimeout as error:  # TCP has been trying again all that time
            raise LayerprobeError(f"the connection failed{self._resume_hint()}") from error
        except requests.ConnectionError as error:
            raise _TransientError("the connection failed") from error
        except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
            raise _TransientError("the server stopped sending") from error
        except urllib3.exceptions.HTTPError as error:
            raise _TransientError("the reply was cut short") from error
        except requests.RequestException as error:
            if error.response is not None and error.response.status_code in _RETRY_STATUSES:
                raise _TransientError(first_line(error)) from error
            raise LayerprobeError(first_line(error)) from error

    def _request(self, start: int) -> None:
        """Ask for the file from byte `start` on, and save the reply."""
        self.resumed = start > 0
        if start and start >= self.file.version.size:  # a command was interrupted in the check
            return
        headers = {"Accept-Encoding": "identity"}  # or a range would count compressed bytes
        if start:
            headers["Range"] = f"bytes={start}-"
        with requests.get(
            self._url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
        ) as reply:
            if start and _continues(reply, start, self.file.version):
                self._append(reply)
                return
            if not start or reply.status_code not in _RANGE_STATUSES:
                reply.raise_for_status()
                self.resumed = False  # a server without ranges sends the whole file
                self.file.restart(_version_of(reply))
                self._append(reply)
                return
        self._request(0)  # the server's file has changed

    def _append(self, reply: requests.Response) -> None:
        """Stream the reply's body to the end of the partial file."""
        expected = self.file.version.size
        megabytes = (expected - self.file.size) / 1e6 if expected else None
        with (
            progress(self._name, megabytes, "MB") as advance,
            path_in_errors(self.file.path),
            self.file.path.open("ab") as file,
        ):
            # Unlike iter_content, read1 does not lose the last bytes before a cut.
            while block := reply.raw.read1(_BLOCK_BYTES, decode_content=True):
                file.write(block)
                file.flush()
                advance(len(block) / 1e6)
        if self.file.size < expected:
            raise _TransientError("the reply was cut short")


def _continues(reply: requests.Response, start: int, version: FileVersion) -> bool:
    """Return whether the reply holds `version` of the file from byte `start` on."""
    return (
        reply.status_code == HTTPStatus.PARTIAL_CONTENT
        and reply.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        and _version_of(reply) == version
    )


def _version_of(reply: requests.Response) -> FileVersion:
    """Read the version of the whole file from a reply that holds all or part of it."""
    headers = reply.headers
    if headers.get("Content-Encoding", "identity") != "identity":
        return FileVersion()
    size = headers.get("Content-Length", "")
    if reply.status_code == HTTPStatus.PARTIAL_CONTENT:
        size = headers.get("Content-Range", "").rpartition("/")[2]
    tag = headers.get("ETag")
    if not tag or tag.startswith("W/"):  # a weak ETag does not promise the same bytes
        tag = headers.get("Last-Modified")
    return FileVersion(int(size) if size.isdecimal() else 0, digest(tag) if tag else "")
