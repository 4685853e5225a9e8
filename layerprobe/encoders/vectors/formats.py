"""Detecting a vector file's format and text encoding from its first bytes."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode
from typing import IO

from layerprobe.core.compressed import (
    READ_ERRORS,
    content_suffix,
    damaged_file_error,
    open_unpacked,
)
from layerprobe.core.errors import LayerprobeError

NUMBER = re.compile(rb"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+([1-9]\d{0,5})\s*")
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_HEAD_BYTES = 1 << 18
_SAMPLE_LINES = 50


@dataclass(frozen=True)
class VectorFormat:
    """The layout of a vector file: its width, its header if any, and whether it is binary."""

    width: int
    count: int | None
    """The number of vectors, if it has a header."""
    binary: bool
    head: bytes = field(repr=False)
    """The file's first bytes, decompressed."""


def utf8_lines(stream: IO[bytes], head: bytes) -> Iterator[bytes]:
    """Stream the lines of a file whose first bytes are `head`, as UTF-8 bytes.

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


def _trailing_numbers(line: bytes) -> int:
    """Count the numbers that end a line, not counting its first field."""
    return len(list(takewhile(NUMBER.fullmatch, reversed(line.split()[1:]))))


def _head(path: Path) -> bytes:
    """Return the file's first bytes, decompressed."""
    head = b""
    with open_unpacked(path) as (stream, _):
        try:
            while len(head) < _HEAD_BYTES and (more := stream.read(4096)):
                head += more
        except READ_ERRORS as error:
            if not head:  # otherwise the reader will reach the damage, and name the line
                raise damaged_file_error(path, error) from error
    return head


def detect_format(path: Path) -> VectorFormat:
    """Detect the file's format: text with or without a header, or word2vec's binary format."""
    head = _head(path)
    if head.startswith(_FASTTEXT_MODEL):
        raise LayerprobeError(
            f"{path} is a fastText model, not a table of vectors. Use the .vec file that is "
            "published with it, or write one with gensim: "
            "load_facebook_vectors(MODEL).save_word2vec_format(FILE)."
        )
    if head.startswith(_PICKLE_STARTS) and (
        b"gensim" in head or content_suffix(path) in (".kv", ".model")
    ):
        raise LayerprobeError(
            f"{path} is in gensim's own format, a pickle, which could run code if it were loaded. "
            "Convert it with gensim: KeyedVectors.load(PATH).save_word2vec_format(FILE), or for a "
            "whole model, Word2Vec.load(PATH).wv.save_word2vec_format(FILE)."
        )
    sample: list[bytes] = []
    with suppress(UnicodeError):  # the head may end within a character
        sample.extend(
            islice(filter(bytes.strip, utf8_lines(io.BytesIO(head), head)), _SAMPLE_LINES)
        )
    if sample and (header := _HEADER.fullmatch(sample[0])):
        count, width = map(int, header.groups())
        _, _, body = head.partition(b"\n")
        _, _, after_key = body.partition(b" ")
        has_numbers = len(sample) > 1 and _trailing_numbers(sample[1]) >= min(width, 3)
        is_printable = re.fullmatch(rb"[\s -~]*", after_key[: 4 * width]) is not None
        return VectorFormat(width, count, not (has_numbers or is_printable), head)
    # A vote, since the first row may be the faulty one, or have a key that ends in a number.
    width = mode(map(_trailing_numbers, sample)) if sample else 0
    if not width:
        start = sample[0].strip().decode(errors="replace") if sample else ""
        problem = f"line 1 is {start!r:.60}" if sample else "it is empty"
        raise LayerprobeError(
            f"{path} is not a vector file: {problem}. Give word2vec's binary format, or text with "
            "a word and its numbers on each line, separated by spaces: cat 0.25 -1.5"
        )
    return VectorFormat(width, None, False, head)
