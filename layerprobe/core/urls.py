"""Places in object storage, through fsspec, with as much of `pathlib.Path` as stores need.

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
_MARKERS = ("KeyMarker", "UploadIdMarker")

Item = TypeVar("Item")
Result = TypeVar("Result")


class StorageError(LayerprobeError, OSError):
    """Object storage could not be reached, or refused."""


class FileInfo(NamedTuple):
    """A file in a listing."""

    size: int
    modified: float
    link: bool = False


@dataclass(frozen=True, order=True)
class Url:
    """An object, or a prefix of objects."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str | PurePosixPath) -> "Url":
        return Url(f"{self.text}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0])

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        with self._asking("read") as files:
            return bytes(files.cat_file(self.text, start=start, end=stop))

    def write_bytes(self, data: bytes) -> None:
        with self._asking("write") as files:
            files.pipe_file(self.text, data)

    def create(self, data: bytes) -> None:
        """Write the object, unless it exists. Not every server can promise that."""
        try:
            with self._asking("write") as files:
                files.pipe_file(self.text, data, mode="create")
        except StorageError:
            if not self.is_file():
                self.write_bytes(data)

    def upload(self, file: Path, tag: str) -> None:
        """Copy a file here, a few parts at a time. It appears whole or not at all."""
        s3 = {"chunksize": PART_BYTES, "max_concurrency": _PARTS_AT_ONCE, "Metadata": {"tag": tag}}
        with self._asking("write") as files:
            files.put_file(str(file), self.text, **s3 if self._is_s3 else {})

    def tag(self) -> str | None:
        """What the object was uploaded with, where the storage keeps that."""
        with suppress(FileNotFoundError), self._asking("read") as files:
            return files.metadata(self.text).get("tag") if self._is_s3 else None
        return None

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError), self._asking("delete") as files:
            files.rm_file(self.text)

    def entry(self) -> FileInfo | None:
        """The object's size and time, if there is one."""
        with suppress(FileNotFoundError), self._asking("read") as files:
            about = files.info(self.text)
            return _entry(about) if about["type"] == "file" else None
        return None

    def is_file(self) -> bool:
        return self.entry() is not None

    def entries(self, *, deep: bool) -> dict[str, FileInfo | None]:
        """What lies under this prefix, by relative name. A folder has no entry."""
        with suppress(FileNotFoundError), self._asking("list") as files:
            prefix = files._strip_protocol(self.text) + "/"
            found = (
                files.find(self.text, detail=True).values()
                if deep
                else files.ls(self.text, detail=True)
            )
            return {
                name: _entry(each) if each["type"] == "file" else None
                for each in found
                if each["name"].startswith(prefix) and (name := each["name"][len(prefix) :])
                if not (deep and name.endswith("/"))  # an empty object that stands for a folder
            }
        return {}

    def glob(self, pattern: str) -> list["Url"]:
        """One listing, from the first wildcard on."""
        head = pattern.partition("*")[0].rpartition("/")[0]
        base, rest = (self / head, pattern[len(head) + 1 :]) if head else (self, pattern)
        names = base.entries(deep="/" in rest)
        return [base / name for name in names if PurePosixPath("/", name).match(f"/{rest}")]

    def unfinished_uploads(self) -> list[tuple[str, str]]:
        """The relative name and the id of each multipart upload. No listing shows them."""
        found: list[tuple[str, str]] = []
        page: dict[str, str] = {}
        with self._asking("list the uploads of") as files:
            more = self._is_s3
            while more:
                bucket, key = files.split_path(self.text)[:2]
                prefix = f"{key}/" if key else ""
                reply = files.call_s3(
                    "list_multipart_uploads", Bucket=bucket, Prefix=prefix, **page
                )
                uploads = reply.get("Uploads", [])
                found += [(each["Key"][len(prefix) :], each["UploadId"]) for each in uploads]
                page = {name: reply.get(f"Next{name}", "") for name in _MARKERS}
                more = reply.get("IsTruncated")
        return found

    def abort_upload(self, upload: str) -> None:
        with suppress(FileNotFoundError), self._asking("abort the upload of") as files:
            bucket, key = files.split_path(self.text)[:2]
            files.call_s3("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload)

    @property
    def _is_s3(self) -> bool:
        return self.text.startswith(("s3://", "s3a://"))

    @contextmanager
    def _asking(self, action: str) -> Iterator[Any]:
        """Yield the file system. Each failure but an absent object becomes a StorageError."""
        settings = tuple(each for each in os.environ.items() if each[0].startswith("AWS_"))
        root = "/".join(self.text.split("/")[:3])
        try:
            yield _file_system(root, self._is_s3, os.getpid(), settings)
        except Exception as error:
            reply = getattr(error.__cause__, "response", None)
            code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
            if isinstance(error, FileNotFoundError) and code != "NoSuchBucket":
                raise
            raise StorageError(
                f"Cannot {action} {self}: {first_line(error)}. {_advice(error, self._is_s3)}"
            ) from error


@cache
def _file_system(root: str, s3: bool, *_renew_when_these_change: object) -> Any:
    import fsspec  # type: ignore[import-untyped, unused-ignore]

    # With any concurrency of its own, s3fs asks for an object's size before each read.
    pool = {**fsspec.config.conf.get("s3", {}).get("config_kwargs", {}), "max_pool_connections": 64}
    options = {"max_concurrency": 1, "config_kwargs": pool} if s3 else {}
    return fsspec.url_to_fs(root, skip_instance_cache=True, use_listings_cache=False, **options)[0]


def _entry(about: dict[str, Any]) -> FileInfo:
    times = (about.get(name) for name in ("LastModified", "last_modified", "mtime", "created"))
    when = next((each for each in times if each), 0)
    return FileInfo(about["size"], when.timestamp() if isinstance(when, datetime) else float(when))


def _advice(error: Exception, s3: bool) -> str:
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
    """`map`, with many requests under way at once if `place` is a URL."""
    items = list(items)
    if not isinstance(place, Url) or len(items) < 2:
        return list(map(call, items))
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)
