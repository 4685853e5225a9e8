"""The lines of a vector file, streamed as bytes, since it may be larger than memory."""

import codecs
import io
from collections.abc import Iterator
from typing import IO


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
