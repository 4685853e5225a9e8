"""Reading a user's text file, whatever its encoding and line ends."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger, warn

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
"""In order of preference. UTF-16 and UTF-32 need a byte order mark."""


def read_bytes(path: Path) -> bytes:
    """Return the content of a user's file, or raise an error that says why it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise LayerprobeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode(data: bytes) -> CharsetMatch | None:
    """Decode `data` in the first of `_ENCODINGS` in which it is valid, or return None.

    `str` of the result is the text.
    """
    # The library's own ranking, and any finite threshold, take some valid UTF-8 for Windows-1252.
    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)


def decode_text(data: bytes, path: Path, *, latin_1: bool = False) -> str:
    """Decode `data`, the content of the file `path`, and warn if it is not UTF-8.

    With `latin_1`, a file that has no byte order mark is read as Latin-1, as some formats specify.
    """
    match = decode(data)
    if latin_1 and not (match and match.bom):
        text = data.decode("latin-1")
    elif match is None:
        raise LayerprobeError(
            f"{_first_bad_line(data, path)} is not UTF-8, and the file is not Windows-1252 "
            "either. Mend that line, or save the file as UTF-8."
        )
    else:
        text = str(match)
    if "\0" in text:
        raise LayerprobeError(
            f"{path} holds NUL bytes, so it is not text, or is UTF-16 that is cut short or lacks "
            "a byte order mark. Save it as plain UTF-8 text."
        )
    if match and match.encoding == "cp1252" and not latin_1:
        warn(
            f"{_first_bad_line(data, path)} is not UTF-8, so the whole file is read as "
            "Windows-1252. If accents or other scripts come out wrong, save it as UTF-8."
        )
    elif match and match.encoding in ("utf_16", "utf_32"):
        logger.warning(
            f"{path} is not UTF-8; reading it as {match.encoding.upper().replace('_', '-')}."
        )
    return text


def _first_bad_line(data: bytes, path: Path) -> str:
    """Return the file and the number of its first line that is not UTF-8, for a message."""
    valid = re.split("[\udc80-\udcff]", data.decode(errors="surrogateescape"), maxsplit=1)[0]
    number = valid.count("\n") + 1
    return f"{path}, line {number}"


def split_lines(text: str, path: Path) -> list[str]:
    """Split a file's text at line ends only, keeping blank lines.

    `str.splitlines` would also break at U+0085, U+2028 and form feeds, and so shift every later
    row. A lone carriage return ends a line only in a file without line feeds.
    """
    if "\r" not in text:  # several times as fast
        return text.removesuffix("\n").split("\n") if text else []
    lines = re.split(r"\r*\n" if "\n" in text else r"\r", text)
    if inside := next((number for number, line in enumerate(lines, 1) if "\r" in line), None):
        warn(f"{path}, line {inside}: a carriage return inside a line does not start a new row.")
    return lines[:-1] if lines[-1] == "" else lines


def decode_lines(data: bytes, path: Path, *, latin_1: bool = False) -> list[str]:
    """Decode `data`, the content of the file `path`, and split it into lines."""
    return split_lines(decode_text(data, path, latin_1=latin_1), path)


def read_sentences(path: Path) -> list[str]:
    """Return the lines of a file with one sentence on each, or raise if it is empty."""
    lines = decode_lines(read_bytes(path), path)
    if not lines:
        raise LayerprobeError(f"{path} is empty. Put one sentence on each line.")
    return lines


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a user's TOML file, whatever its encoding and line ends."""
    try:
        return tomllib.loads("\n".join(decode_lines(read_bytes(path), path)))
    except tomllib.TOMLDecodeError as error:
        raise LayerprobeError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and a Windows path single ones."
        ) from error
