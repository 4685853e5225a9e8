"""Filling a data folder from a task's sources.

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

from layerprobe.core.downloads import download, download_folder
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import slug
from layerprobe.core.messages import logger
from layerprobe.core.partial_file import delete_partial_files
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.fetch.archives import read_lines
from layerprobe.datasets.fetch.checksums import verify
from layerprobe.datasets.fetch.preprocess import RECIPES
from layerprobe.datasets.fetch.sources import FileSource, file_sources

_Wanted = tuple[FileSource, Path, str]
"""A file's origin, its place and its official checksum."""


def download_task(task: Task, root: Path) -> None:
    """Put the absent files of `task` under the data folder `root`. None is ever overwritten."""
    failures = []
    for source in task.sources:
        by_url: dict[str, list[_Wanted]] = {}
        offered = file_sources(task, source)
        for role, target in _absent(task, root).items():
            origin = offered[role]
            by_url.setdefault(origin.url, []).append((origin, target, task.checksums[role]))
        for url, wanted in by_url.items():
            logger.info(f"Getting {task.name} from {url}")
            try:
                if wanted[0][0].member:
                    _from_archive(wanted)
                else:
                    _from_file(wanted)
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
    # A link counts as present even if it is broken: it is the user's, perhaps to an unmounted disk.
    return {
        role: root / name for role, name in task.files.items() if not os.path.lexists(root / name)
    }


def _from_file(wanted: list[_Wanted]) -> None:
    """Make files that each have an address of their own."""
    for origin, target, official in wanted:
        if origin.preprocess:
            raw = target.with_name(f".raw-{target.name}")
            _download_and_convert(raw, [(origin, target, official)])
            raw.unlink(missing_ok=True)
        else:
            download(origin.url, target, partial(_check_reply, official), checksummed=True)


def _from_archive(wanted: list[_Wanted]) -> None:
    """Archives stay in the cache: several tasks share some, and they hold the data's licences."""
    origin = wanted[0][0]
    address = hashlib.sha256(origin.url.encode()).hexdigest()[:8]
    archive = download_folder() / "archives" / f"{address}-{slug(origin.url.rsplit('/', 1)[-1])}"
    if archive.is_file():
        # A kept copy may have been damaged since, which is no fault of its source.
        with suppress(LayerprobeError):
            _unpack(archive, wanted)
            return
        archive.unlink(missing_ok=True)
    _download_and_convert(archive, wanted)


def _download_and_convert(path: Path, wanted: list[_Wanted]) -> None:
    """Download to `path` the reply that these files are made from. Making them is its check."""
    origin = wanted[0][0]

    def check(reply: Path) -> None:
        _check_reply(origin.checksum, reply)
        _unpack(reply, wanted)

    download(origin.url, path, check, checksummed=True)


def _unpack(archive: Path, wanted: list[_Wanted]) -> None:
    for origin, target, official in wanted:
        with _staged(target) as staged:
            _convert(archive, origin, staged, official)
        delete_partial_files(target)


def _check_reply(expected: str, path: Path) -> None:
    if not path.stat().st_size:
        raise LayerprobeError("the reply is empty")
    if expected:
        verify(path, expected, "the reply")


def _convert(reply: Path, origin: FileSource, staged: Path, official: str) -> None:
    what = f"{staged.name}, once preprocessed," if origin.preprocess else staged.name
    action = "Preprocessing" if origin.preprocess else "Unpacking"
    with (
        closing(read_lines(reply, origin.member, f"{action} {staged.name}")) as lines,
        staged.open("wb") as file,
    ):
        file.writelines(RECIPES[origin.preprocess](lines) if origin.preprocess else lines)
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
