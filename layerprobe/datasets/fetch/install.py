"""Downloading a task's missing files into a data folder, trying each of its sources in turn.

Most raw archives have no published checksum, so the test is on the result: a file gets its name
only if it is the official one, byte for byte. That also makes it safe to mix sources.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from layerprobe.core.downloads import download, download_folder
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import slug
from layerprobe.core.messages import logger
from layerprobe.core.partial_file import delete_partial_files
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.fetch.archives import read_lines
from layerprobe.datasets.fetch.checksums import verify
from layerprobe.datasets.fetch.preprocess import PREPROCESSORS
from layerprobe.datasets.fetch.sources import FileSource, file_sources


class _MissingFile(NamedTuple):
    """A data file to make: its source, its final path and its official checksum."""

    source: FileSource
    target: Path
    checksum: str


def download_task(task: Task, root: Path) -> None:
    """Put the absent files of `task` under the data folder `root`. None is ever overwritten."""
    failures = []
    for source in task.sources:
        by_url: dict[str, list[_MissingFile]] = {}
        offered = file_sources(task, source)
        for role, target in _absent(task, root).items():
            file = _MissingFile(offered[role], target, task.checksums[role])
            by_url.setdefault(file.source.url, []).append(file)
        for url, files in by_url.items():
            logger.info(f"Getting {task.name} from {url}")
            try:
                if files[0].source.member:
                    _from_archive(files)
                else:
                    _from_file(files)
            except LayerprobeError as error:
                failures.append(f"  {url}: {error}")
                logger.warning(f"That failed: {error}.")
                break  # the source's other addresses are on the same host, and time-outs are slow
            except OSError as error:
                raise LayerprobeError(
                    f"Cannot save the files of {task.name}: {error}. Check that {root} and "
                    f"{download_folder()} are writable folders with free space."
                ) from error
    if absent := _absent(task, root):
        lines = [
            f"Could not download {task.name}:",
            *failures,
            "By hand: take these files from SentEval (github.com/facebookresearch/SentEval), "
            "where data/downstream/get_transfer_data.bash makes the downstream ones, and save "
            "them as",
            *(f"  {target}" for target in absent.values()),
            "Or pass --data DIR, where DIR is a SentEval data folder that has them.",
        ]
        raise LayerprobeError("\n".join(lines))


def _absent(task: Task, root: Path) -> dict[str, Path]:
    """Return the path of each of the task's files that is not there, by role."""
    # A link counts as present even if it is broken: it is the user's, perhaps to an unmounted disk.
    return {
        role: root / name for role, name in task.files.items() if not os.path.lexists(root / name)
    }


def _from_file(files: list[_MissingFile]) -> None:
    """Make files whose source is a plain file, not an archive."""
    for file in files:
        if file.source.preprocess:
            raw = file.target.with_name(f".raw-{file.target.name}")
            _download_and_convert(raw, [file])
            raw.unlink(missing_ok=True)
        else:
            check = partial(_check_reply, file.checksum)
            download(file.source.url, file.target, check, checksummed=True)


def _from_archive(files: list[_MissingFile]) -> None:
    """Make files from one archive, which is downloaded unless it is in the download folder.

    Archives stay there, since several tasks share some, and they hold the data's licences.
    """
    url = files[0].source.url
    url_digest = hashlib.sha256(url.encode()).hexdigest()[:8]
    archive = download_folder() / "archives" / f"{url_digest}-{slug(url.rsplit('/', 1)[-1])}"
    if archive.is_file():
        # A kept copy may have been damaged since, which is no fault of its source.
        with suppress(LayerprobeError):
            _unpack(archive, files)
            return
        archive.unlink(missing_ok=True)
    _download_and_convert(archive, files)


def _download_and_convert(path: Path, files: list[_MissingFile]) -> None:
    """Download to `path` the reply that these files are made from. Making them is its check."""
    source = files[0].source

    def check(reply: Path) -> None:
        _check_reply(source.checksum, reply)
        _unpack(reply, files)

    download(source.url, path, check, checksummed=True)


def _unpack(reply: Path, files: list[_MissingFile]) -> None:
    """Make each file from a downloaded reply, and put it in place if its checksum is right."""
    for file in files:
        with _staged(file.target) as staged:
            _convert(reply, file.source, staged, file.checksum)
        delete_partial_files(file.target)


def _check_reply(expected: str, path: Path) -> None:
    """Raise if a download is empty, or if `expected` is given and is not its checksum."""
    if not path.stat().st_size:
        raise LayerprobeError("the reply is empty")
    if expected:
        verify(path, expected, "the reply")


def _convert(reply: Path, source: FileSource, staged: Path, official: str) -> None:
    """Extract and preprocess one file into `staged`, and verify it against `official`."""
    what = f"{staged.name}, once preprocessed," if source.preprocess else staged.name
    action = "Preprocessing" if source.preprocess else "Unpacking"
    with (
        closing(read_lines(reply, source.member, f"{action} {staged.name}")) as lines,
        staged.open("wb") as file,
    ):
        file.writelines(PREPROCESSORS[source.preprocess](lines) if source.preprocess else lines)
    verify(staged, official, what)


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a path that becomes `target` if the block succeeds and `target` is still absent."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".download-", dir=target.parent) as folder:
        staged = Path(folder) / target.name
        yield staged
        if not os.path.lexists(target):
            staged.replace(target)
