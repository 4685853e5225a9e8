"""Parsing and validating a vector file as a stream, one block of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.compressed import READ_ERRORS, damaged_file_error, open_unpacked
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.core.progress import progress
from layerprobe.encoders.vectors.formats import NUMBER, VectorFormat, detect_format, utf8_lines

VectorBlock = tuple[list[str], NDArray[np.float32]]
"""Keys, and their vectors: (keys, width)."""
_UnparsedRow = tuple[int, bytes, bytes]
"""An unparsed row: its line or record number, its key, and its values as the file has them."""

BLOCK_VALUES = 1 << 20
_MAX_KEY_BYTES = 1 << 16


def read_blocks(path: Path, *, lenient: bool = False) -> Iterator[VectorBlock]:
    """Yield all the file's keys and vectors in order, in blocks.

    A faulty row is an error. With `lenient`, faulty lines of text are skipped, as p-mean's authors
    do.
    """
    reader = _VectorFileReader(path, detect_format(path), lenient)
    size = path.stat().st_size
    with (
        open_unpacked(path) as (stream, file),
        progress(f"Converting {path.name}", size / 1e6, "MB") as advance,
    ):
        done = 0
        try:
            for block in reader.blocks(stream):
                yield block
                before, done = done, size if file.closed else file.tell()
                advance((done - before) / 1e6)
        except READ_ERRORS as error:
            raise damaged_file_error(reader.location(reader.position + 1), error) from error


class _VectorFileReader:
    """A parser for one pass over one vector file, which tracks its position for messages."""

    def __init__(self, path: Path, layout: VectorFormat, lenient: bool) -> None:
        self._path, self._format, self._lenient = path, layout, lenient
        self._warnings: dict[str, list[int]] = {}  # each one's first position, and its count
        self.position = 0
        """The last line or record that was read whole."""

    def location(self, position: int) -> str:
        """Name the file and a line or record of it, for a message."""
        return f"{self._path}, {'record' if self._format.binary else 'line'} {position}"

    def blocks(self, stream: IO[bytes]) -> Iterator[VectorBlock]:
        """Yield the keys and vectors in blocks, then check their count and log any warnings."""
        binary, declared = self._format.binary, self._format.count
        rows = self._records(stream) if binary else self._lines(stream)
        parse = self._parse_binary if binary else self._parse_text
        total = 0
        while batch := list(islice(rows, max(1, BLOCK_VALUES // self._format.width))):
            batch, vectors = parse(batch)
            if not (finite := np.isfinite(vectors).all(1)).all():
                position, _, _ = batch[finite.argmin()]
                raise LayerprobeError(
                    f"{self.location(position)}: a value is NaN, infinite or too "
                    "large for float32. Mend or delete that row."
                )
            total += len(batch)
            yield [self._decode(position, key) for position, key, _ in batch], vectors
        if declared not in (None, total) and not self._lenient:
            raise LayerprobeError(
                f"{self.location(self.position)}: the file ends after {total:,} vectors, but its "
                f"header says {declared:,}. If it is truncated, get it again. If you removed or "
                "added rows, correct the header."
            )
        if not total:
            raise LayerprobeError(f"{self._path} holds no vectors. Get it again.")
        for warning, (first, count) in self._warnings.items():
            more = f" and {count - 1:,} more" if count > 1 else ""
            logger.warning(f"{self.location(first)}{more}: {warning}.")

    def _note_warning(self, warning: str, position: int) -> None:
        """Count an text_warning, so that one warning can cover all the rows that have it."""
        self._warnings.setdefault(warning, [position, 0])[1] += 1

    def _decode(self, position: int, key: bytes) -> str:
        try:
            return key.decode()
        except UnicodeDecodeError:
            self._note_warning("the key is not UTF-8; reading it as Windows-1252", position)
            return key.decode("cp1252", "replace")

    def _records(self, stream: IO[bytes]) -> Iterator[_UnparsedRow]:
        """Yield the rows of word2vec's binary format."""
        stream.readline()
        size, data, start = 4 * self._format.width, b"", 0
        while True:
            space = data.find(b" ", start)
            if 0 <= space < len(data) - size:
                self.position += 1
                key, start = data[start:space].lstrip(b"\r\n"), space + 1 + size
                yield self.position, key, data[space + 1 : start]
            elif len(data) - start < size + _MAX_KEY_BYTES and (more := stream.read(1 << 16)):
                data, start = data[start:] + more, 0
            elif data[start:].strip():
                raise EOFError(f"the record is not a key and {self._format.width} binary values")
            else:
                return

    def _parse_binary(
        self, rows: list[_UnparsedRow]
    ) -> tuple[list[_UnparsedRow], NDArray[np.float32]]:
        """Return binary rows, and their vectors, (rows, width)."""
        data = b"".join(values for _, _, values in rows)
        return rows, np.frombuffer(data, "<f4").reshape(len(rows), -1)

    def _lines(self, stream: IO[bytes]) -> Iterator[_UnparsedRow]:
        """Yield the rows of a text file, without its header and blank lines."""
        header, width = self._format.count is not None, self._format.width
        raw = b"\n"
        for position, raw in enumerate(utf8_lines(stream, self._format.head), 1):
            self.position = position
            if not (line := raw.rstrip()):
                continue
            if header:
                header = False
                continue
            key, _, values = line.partition(b" ")
            plain = key and b"\t" not in line and b"\r" not in line
            if plain and values.count(b" ") == width - 1:
                yield position, key, values
            else:
                with self._skip_if_lenient(position):
                    yield position, *self._split(line)
        if not raw[-1:].isspace():
            self._note_warning(
                "no line end follows; check that the file is not truncated", self.position
            )

    def _split(self, line: bytes) -> tuple[bytes, bytes]:
        """Split an irregular line into its key and its vector, the last `width` fields."""
        width, position = self._format.width, self.position
        fields = line.rsplit(None, width)
        if len(fields) == width and line[:1].isspace():  # the key is itself a space
            fields.insert(0, b"")
        key, values = fields[0].strip(), fields[1:]
        if len(values) < width or not NUMBER.fullmatch(values[0]):
            self._check(position, line.split()[1:])
        *others, last = key.split() or [b""]
        if others and NUMBER.fullmatch(last):
            # 'Apollo 11' among decimals is a key. 'cat 0.5' is a row with a value too many.
            if not last.isdigit() or any(value.lstrip(b"-").isdigit() for value in values):
                self._check(position, line.split()[1:])
            self._note_warning(
                "a whole number before the vector is read as part of the key", position
            )
        return key, b" ".join(values)

    def _check(self, position: int, fields: list[bytes]) -> None:
        """Raise unless `fields` are a vector."""
        width = self._format.width
        wrong = [field for field in fields if not NUMBER.fullmatch(field)]
        if wrong and len(fields) == width:
            raise LayerprobeError(
                f"{self.location(position)}: {wrong[0].decode(errors='replace')!r:.40} is not a "
                f"number. A row is a key and {width} numbers such as -0.25. Mend or delete it."
            )
        if len(fields) != width:
            source = "the other rows have" if self._format.count is None else "the header says"
            raise LayerprobeError(
                f"{self.location(position)} has {len(fields) - len(wrong)} numbers after its key, "
                f"but {source} {width}. If the file is truncated, get it again. Otherwise mend or "
                "delete that line."
            )

    def _parse_text(
        self, rows: list[_UnparsedRow]
    ) -> tuple[list[_UnparsedRow], NDArray[np.float32]]:
        """Return the rows of text that are valid, and their vectors, (valid rows, width).

        Rows are checked one by one only if parsing them together fails.
        """
        width = self._format.width
        with suppress(ValueError):
            vectors = np.loadtxt(
                [values for _, _, values in rows], np.float32, None, encoding="ascii"
            )
            return rows, vectors.reshape(len(rows), width)
        valid = []
        for position, key, values in rows:
            with self._skip_if_lenient(position):
                self._check(position, values.split())
                valid.append((position, key, values))
        fields = [values.split() for _, _, values in valid]
        return valid, np.array(fields, np.float32).reshape(-1, width)

    @contextmanager
    def _skip_if_lenient(self, position: int) -> Iterator[None]:
        """In lenient mode, turn an error about this row into a warning that it was skipped."""
        try:
            yield
        except LayerprobeError:
            if not self._lenient:
                raise
            self._note_warning(
                f"skipped, as it is not a key and {self._format.width} numbers", position
            )
