"""A vector file's bytes, whatever it is packed in. Content decides, never the name."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from layerprobe.core.errors import LayerprobeError, first_line

HEAD_BYTES = 1 << 18
# zipfile raises RuntimeError for encryption and for unknown compression.
DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    UnicodeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)
_PACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_MAX_NESTING = 3


def damaged(place: object, error: Exception) -> LayerprobeError:
    """The error for a file that cannot be read to its end."""
    return LayerprobeError(
        f"{place}: the file is truncated or damaged ({first_line(error)}). Get it again."
    )


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file on disk, whose position shows the progress."""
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
                if magic.startswith(b"PK\x03\x04"):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(_member(archive, path)))
                for pattern, unpack in _PACKERS.items():
                    if re.match(pattern, magic):
                        stream = stack.enter_context(unpack(stream))
        except DAMAGE as error:
            raise damaged(path, error) from error
        yield stream, file


def _member(archive: zipfile.ZipFile, path: Path) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/")
        and not PurePosixPath(name).name.lower().startswith((".", "readme", "licen"))
    ]
    if len(names) != 1:
        raise LayerprobeError(
            f"{path} must hold exactly one vector file; found {', '.join(names[:8]) or 'none'}. "
            "Unzip it, and name the file that you want."
        )
    return names[0]


def lines(stream: IO[bytes], head: bytes) -> Iterator[bytes]:
    """The lines of text that begins with `head`, in UTF-8.

    Keys may hold U+0085, U+2028 or a carriage return, so only line feeds end lines, if it has any.
    """
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide and head.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    if not wide and b"\n" in head:
        # The line reading of zip members is written in Python, and is far slower than this.
        return iter(io.BufferedReader(stream, 1 << 16))  # type: ignore[type-var]
    encoding = "utf-16" if wide else "latin-1"
    text = io.TextIOWrapper(stream, encoding, newline="\n" if b"\n" in head else None)
    return (line.encode("utf-8" if wide else encoding) for line in text)
