"""Paths in object storage such as S3, through fsspec, with the `pathlib` methods that stores need.

Other processes write there too, so nothing is cached. Only the server's own "no such key" reads
as absent: `exists`, `isfile` and `glob` of fsspec take other failures for that as well.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from layerprobe.core.errors import LayerprobeError, first_line

REQUESTS_AT_ONCE = 16
PART_BYTES = 16 << 20
_PARTS_AT_ONCE = 4
_PAGE_MARKERS = ("KeyMarker", "UploadIdMarker")

Item = TypeVar("Item")
Result = TypeVar("Result")


class StorageError(LayerprobeError, OSError):
    """Object storage could not be reached, or refused a request."""


class FileInfo(NamedTuple):
    """A file's size in bytes, its modification time, and whether it is a symbolic link."""

    size: int
    modified: float
    link: bool = False


@dataclass(frozen=True, order=True)
class Url:
    """The path of an object in object storage, or of a prefix that acts as a folder."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str | PurePosixPath) -> "Url":
        return Url(f"{self.text}/{name}")

    @property
    def name(self) -> str:
        """Return the last component of the URL."""
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        """Return the URL without its last component."""
        return Url(self.text.rpartition("/")[0])

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        """Return the object's content, or only its bytes from `start` to `stop`."""
        with self._request("read") as files:
            return bytes(files.cat_file(self.text, start=start, end=stop))

    def write_bytes(self, data: bytes) -> None:
        """Create or replace the object."""
        with self._request("write") as files:
            files.pipe_file(self.text, data)

    def create(self, data: bytes) -> None:
        """Write the object, unless it exists. Not every server can promise that."""
        try:
            with self._request("write") as files:
                files.pipe_file(self.text, data, mode="create")
        except StorageError:
            if not self.is_file():
                self.write_bytes(data)

    def upload(self, file: Path, tag: str) -> None:
        """Copy a file here, a few parts at a time. It appears whole or not at all."""
        options: dict[str, object] = {}
        if self._is_s3:
            options = {
                "chunksize": PART_BYTES,
                "max_concurrency": _PARTS_AT_ONCE,
                "Metadata": {"tag": tag},
            }
        with self._request("write") as files:
            files.put_file(str(file), self.text, **options)

    def tag(self) -> str | None:
        """Return the tag that the object was uploaded with, or None if the storage has none."""
        with suppress(FileNotFoundError), self._request("read") as files:
            return files.metadata(self.text).get("tag") if self._is_s3 else None
        return None

    def unlink(self, missing_ok: bool = True) -> None:
        """Delete the object. An absent one is never an error, whatever `missing_ok` says."""
        with suppress(FileNotFoundError), self._request("delete") as files:
            files.rm_file(self.text)

    def file_info(self) -> FileInfo | None:
        """Return the object's size and modification time, or None if there is no such object."""
        with suppress(FileNotFoundError), self._request("read") as files:
            details = files.info(self.text)
            return _parse_file_info(details) if details["type"] == "file" else None
        return None

    def is_file(self) -> bool:
        """Return whether there is an object with exactly this name."""
        return self.file_info() is not None

    def listing(self, *, deep: bool) -> dict[str, FileInfo | None]:
        """Return what lies under this prefix by relative name, with None for a folder.

        With `deep`, the result has the files at every depth, and no folders.
        """
        with suppress(FileNotFoundError), self._request("list") as files:
            prefix = files._strip_protocol(self.text) + "/"
            if deep:
                found = files.find(self.text, detail=True).values()
            else:
                found = files.ls(self.text, detail=True)
            listing: dict[str, FileInfo | None] = {}
            for details in found:
                name = details["name"][len(prefix) :]
                if not details["name"].startswith(prefix) or not name:
                    continue
                if deep and name.endswith("/"):  # an empty object that stands for a folder
                    continue
                listing[name] = _parse_file_info(details) if details["type"] == "file" else None
            return listing
        return {}

    def glob(self, pattern: str) -> list["Url"]:
        """Return the URLs under this one that match `pattern`. It takes a single listing."""
        head = pattern.partition("*")[0].rpartition("/")[0]
        base, rest = (self / head, pattern[len(head) + 1 :]) if head else (self, pattern)
        names = base.listing(deep="/" in rest)
        return [base / name for name in names if PurePosixPath("/", name).match(f"/{rest}")]

    def unfinished_uploads(self) -> list[tuple[str, str]]:
        """Return the relative name and id of each unfinished multipart upload under this prefix.

        No ordinary listing shows them.
        """
        found: list[tuple[str, str]] = []
        page: dict[str, str] = {}
        with self._request("list the uploads of") as files:
            more = self._is_s3
            while more:
                bucket, key = files.split_path(self.text)[:2]
                prefix = f"{key}/" if key else ""
                reply = files.call_s3(
                    "list_multipart_uploads", Bucket=bucket, Prefix=prefix, **page
                )
                uploads = reply.get("Uploads", [])
                found += [(item["Key"][len(prefix) :], item["UploadId"]) for item in uploads]
                page = {name: reply.get(f"Next{name}", "") for name in _PAGE_MARKERS}
                more = reply.get("IsTruncated")
        return found

    def abort_upload(self, upload: str) -> None:
        """Abort this object's multipart upload with the id `upload`, which frees its parts."""
        with suppress(FileNotFoundError), self._request("abort the upload of") as files:
            bucket, key = files.split_path(self.text)[:2]
            files.call_s3("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload)

    @property
    def _is_s3(self) -> bool:
        return self.text.startswith(("s3://", "s3a://"))

    @contextmanager
    def _request(self, action: str) -> Iterator[Any]:
        """Yield the file system, and turn any failure but an absent object into a StorageError."""
        settings = tuple(
            (key, value) for key, value in os.environ.items() if key.startswith("AWS_")
        )
        root = "/".join(self.text.split("/")[:3])
        try:
            yield _file_system(root, self._is_s3, os.getpid(), settings)
        except Exception as error:
            reply = getattr(error.__cause__, "response", None)
            code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
            if isinstance(error, FileNotFoundError) and code != "NoSuchBucket":
                raise
            raise StorageError(
                f"Cannot {action} {self}: {first_line(error)}. {_next_step(error, self._is_s3)}"
            ) from error


@cache
def _file_system(root: str, s3: bool, *_renew_when_these_change: object) -> Any:
    """Return fsspec's file system for a bucket. The further arguments only key the cache."""
    import fsspec  # type: ignore[import-untyped, unused-ignore]

    # With any concurrency of its own, s3fs asks for an object's size before each read.
    pool = {**fsspec.config.conf.get("s3", {}).get("config_kwargs", {}), "max_pool_connections": 64}
    options = {"max_concurrency": 1, "config_kwargs": pool} if s3 else {}
    return fsspec.url_to_fs(root, skip_instance_cache=True, use_listings_cache=False, **options)[0]


def _parse_file_info(details: dict[str, Any]) -> FileInfo:
    """Convert fsspec's details of a file, whose keys depend on the storage."""
    times = (details.get(name) for name in ("LastModified", "last_modified", "mtime", "created"))
    when = next(filter(None, times), 0)
    return FileInfo(
        details["size"], when.timestamp() if isinstance(when, datetime) else float(when)
    )


def _next_step(error: Exception, s3: bool) -> str:
    """Return a sentence that tells the user what to do about a storage error."""
    if not s3:
        return "Check the URL, and that fsspec's package for it is installed and set up."
    if isinstance(error, ImportError):
        return "Install the extra: pip install 'layerprobe[s3]'."
    if isinstance(error, FileNotFoundError):
        return "Check the bucket's name, or create it: layerprobe makes no buckets."
    if isinstance(error, PermissionError) or "credential" in str(error).lower():
        return (
            "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and what they "
            "are allowed to do in this bucket."
        )
    return (
        "Check the URL, the network and AWS_ENDPOINT_URL, then run the command again; finished "
        "work is kept."
    )


def map_concurrently(
    place: object, call: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `call(item)` for each item, in order. If `place` is a URL, many run at once."""
    items = list(items)
    if not isinstance(place, Url) or len(items) < 2:
        return list(map(call, items))
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)
