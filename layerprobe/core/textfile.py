"""Reading a text file as lines, however it was saved."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_bytes(path: Path, size: int = -1) -> bytes:
    """A user's file or its first `size` bytes, or an error that says why not."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise LayerprobeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def lines_of(data: bytes, path: Path, *, latin_1: bool = False) -> list[str]:
    """Decode `data` and split it at line ends only, keeping blank lines.

    `str.splitlines` would also break at U+0085, U+2028 and form feeds, and so shift every later
    row. A lone carriage return ends a line only in a file without line feeds. `latin_1` is the
    encoding of a file that has no byte order mark, where its format says so.
    """
    unmarked = not data.startswith(tuple(_MARKS))
    text = data.decode("latin-1") if latin_1 and unmarked else _decode(data, path)
    if "\0" in text:
        raise LayerprobeError(
            f"{path} holds NUL bytes, so it is either not text, or UTF-16 without a byte order "
            "mark. Save it as plain UTF-8 text."
        )
    lines = re.split(r"\r*\n" if "\n" in text else r"\r", text)
    if inside := next((number for number, line in enumerate(lines, 1) if "\r" in line), None):
        notice(f"{path}, line {inside}: a carriage return inside a line does not start a new row.")
    return lines[:-1] if lines[-1] == "" else lines


def _decode(data: bytes, path: Path) -> str:
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    try:
        return data.decode(marked or "utf-8")
    except UnicodeDecodeError as error:
        # A file that has UTF-8 characters elsewhere is damaged or mixed, not Windows-1252.
        if not marked and data.decode("utf-8", "ignore").isascii():
            text = data.decode("cp1252", "replace")
            if "\ufffd" not in text:
                notice(f"{path} is not UTF-8; reading it as Windows-1252.")
                return text
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise LayerprobeError(
            f"{path}, line {line}: byte 0x{error.object[error.start]:02X} is not valid "
            f"{error.encoding.upper()}. Mend that line, or save the file as UTF-8."
        ) from error


def read_sentences(path: Path) -> list[str]:
    """The rows of a `--text` file: one per line."""
    lines = lines_of(read_bytes(path), path)
    if not lines:
        raise LayerprobeError(f"{path} is empty. Put one sentence on each line.")
    return lines


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file, however it was saved."""
    try:
        return tomllib.loads("\n".join(lines_of(read_bytes(path), path)))
    except tomllib.TOMLDecodeError as error:
        raise LayerprobeError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and a Windows path single ones."
        ) from error
