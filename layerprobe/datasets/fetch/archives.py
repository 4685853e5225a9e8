"""Reading one file out of a downloaded zip or tar archive.

Nothing is ever written to a path that an archive names.
"""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.progress import progress

_BLOCK_BYTES = 1 << 16
# zipfile raises RuntimeError for encryption and for unknown compression, ValueError for bad names.
_READ_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_lines(path: Path, member: str, description: str) -> Generator[bytes, None, None]:
    """Yield the lines, with their ends, of an archive's `member`, or of `path` if that is ''.

    It streams and shows progress, since SNLI's training file is hundreds of megabytes.
    """
    try:
        with (
            _open_member(path, member) as (file, size),
            progress(description, size / 1e6, "MB") as advance,
        ):
            while block := file.readlines(_BLOCK_BYTES):
                yield from block
                advance(sum(map(len, block)) / 1e6)
    except _READ_ERRORS as error:
        raise LayerprobeError(f"the reply is damaged ({first_line(error)})") from error


@contextmanager
def _open_member(path: Path, member: str) -> Iterator[tuple[IO[bytes], int]]:
    """Open an archive's `member`, or `path` if that is '', and yield the file and its size."""
    with path.open("rb") as reply:
        if not member:
            yield reply, path.stat().st_size
            return
        # Tar goes first: a zip is recognised by its end, and so is a tar that ends with one.
        if tarfile.is_tarfile(reply):
            with tarfile.open(fileobj=reply) as tar:
                for entry in tar:
                    wanted = entry.isfile() and entry.name.removeprefix("./") == member
                    if wanted and (file := tar.extractfile(entry)):
                        yield file, entry.size
                        return
        elif zipfile.is_zipfile(reply):
            with zipfile.ZipFile(reply) as archive:
                if member in archive.namelist():
                    with archive.open(member) as file:
                        yield file, archive.getinfo(member).file_size
                    return
        else:
            raise LayerprobeError("the reply is not a whole zip or tar archive")
    raise LayerprobeError(f"the archive has no file {member}")
