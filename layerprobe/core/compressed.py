"""Opening a file that may be zipped or compressed, as told by its content and not its name."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from layerprobe.core.errors import LayerprobeError, first_line

ZIP_MAGIC = b"PK\x03\x04"
SUFFIXES = (".gz", ".zip", ".bz2", ".xz")
# zipfile raises RuntimeError for encryption and for unknown compression.
READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    UnicodeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_MAX_NESTING = 3
_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of Office and OpenDocument files


def content_suffix(path: Path) -> str:
    """Return the suffix under any compression, in lower case: '.csv' for train.CSV.gz."""
    if path.suffix.lower() in SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def damaged_file_error(place: object, error: Exception) -> LayerprobeError:
    """Return the error for a file that cannot be read to its end. `place` names the file."""
    return LayerprobeError(
        f"{place}: the file is truncated or damaged ({first_line(error)}). Get it again."
    )


@contextmanager
def open_unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open a file, and yield a stream of its decompressed content and the file on disk.

    The position of the file on disk shows the progress of reading.

    A workbook is a zip archive too, and is left whole.
    """
    with ExitStack() as stack:
        try:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise LayerprobeError(
                f"Cannot read {path}: {error.strerror}. Check the path."
            ) from error
        file = stream
        try:
            for _ in range(_MAX_NESTING):
                magic = stream.read(10)
                stream.seek(0)
                if magic.startswith(ZIP_MAGIC):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    if _DOCUMENT_MEMBERS.intersection(archive.namelist()):
                        stream.seek(0)
                        break
                    stream = stack.enter_context(archive.open(_only_member(archive, path)))
                for pattern, decompress in _DECOMPRESSORS.items():
                    if re.match(pattern, magic):
                        stream = stack.enter_context(decompress(stream))
        except READ_ERRORS as error:
            raise damaged_file_error(path, error) from error
        yield stream, file


def read_unpacked(path: Path) -> bytes:
    """Return a file's whole content, unzipped and decompressed."""
    with open_unpacked(path) as (stream, _):
        try:
            return stream.read()
        except READ_ERRORS as error:
            raise damaged_file_error(path, error) from error


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    """Return the name of the one data file in a zip archive, or raise if there is not just one."""
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/")
        and not PurePosixPath(name).name.lower().startswith((".", "readme", "licen"))
    ]
    if len(names) != 1:
        raise LayerprobeError(
            f"{path} must hold exactly one data file; found {', '.join(names[:8]) or 'none'}. "
            "Unzip it, and name the file or folder that you want."
        )
    return names[0]
