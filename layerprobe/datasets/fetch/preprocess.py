"""Turning raw downloads into SentEval's files, as its `get_transfer_data.bash` does.

A preprocessor maps lines to lines, as bytes and with their ends: the files mix encodings and line
ends, and the checksums depend on both. No input makes one fail; the checksum judges the output.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from layerprobe.datasets.fetch.tokenizers import moses, treebank

Preprocessor = Callable[[Iterable[bytes]], Iterator[bytes]]

_UNPRINTABLE = re.compile(rb"[^\t\n -~]")


def escape(data: bytes) -> bytes:
    """Spell control and non-ASCII bytes as `cat -v` does: 0x0D is `^M` and 0xE9 is `M-i`."""

    def spelling(match: re.Match[bytes]) -> bytes:
        high_bit, low = divmod(match[0][0], 128)
        prefix = b"M-" if high_bit else b""
        if 32 <= low < 127:
            return prefix + b"%c" % low
        return prefix + b"^%c" % (low ^ 64)

    return _UNPRINTABLE.sub(spelling, data)


def _escaped_treebank(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Escape unprintable bytes, and tokenise each line by the Penn Treebank's rules."""
    for line in lines:
        sentence, end, _ = line.partition(b"\n")
        yield treebank(escape(sentence)) + end


def _trec(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Delete backticks and apostrophes."""
    return (line.translate(None, b"`'") for line in lines)


def _pairs(lines: Iterable[bytes], first: int, width: int, lower: bool) -> Iterator[bytes]:
    """Keep `width` columns, and tokenise column `first` and the next."""
    for line in lines:
        row = _columns(line, width)
        row[first : first + 2] = [moses(sentence, lower) for sentence in row[first : first + 2]]
        yield b"\t".join(row) + b"\n"


def _sick(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Keep the header, and tokenise both sentences of each further line."""
    rows = iter(lines)
    yield from islice(rows, 1)
    yield from _pairs(rows, first=1, width=5, lower=False)


def _snli(lines: Iterable[bytes], column: int) -> Iterator[bytes]:
    """Keep one column of the labelled rows: the label (0), or a sentence, which is tokenised."""
    for line in islice(lines, 1, None):
        row = _columns(line, 7)
        if row[0] != b"-":  # the annotators reached no majority
            yield (treebank(row[column]) if column else row[0]) + b"\n"


def _columns(line: bytes, width: int) -> list[bytes]:
    """Split a line at tabs into exactly `width` columns, padding with empty ones."""
    return (line.removesuffix(b"\n").split(b"\t", width) + [b""] * width)[:width]


PREPROCESSORS: dict[str, Preprocessor] = {
    "escaped-treebank": _escaped_treebank,
    "trec": _trec,
    "sick": _sick,
    "sts": partial(_pairs, first=0, width=2, lower=True),
    "sts-benchmark": partial(_pairs, first=5, width=7, lower=True),
    "snli-labels": partial(_snli, column=0),
    "snli-premises": partial(_snli, column=5),
    "snli-hypotheses": partial(_snli, column=6),
}
