"""Word counts and token weights for smooth inverse frequency, SIF (Arora, Liang and Ma 2017)."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.core.hashing import digest, file_sha256
from layerprobe.core.ragged import Tokenized
from layerprobe.core.textfile import read_sentences

SMOOTHING = 1e-3
URL = (
    "https://raw.githubusercontent.com/PrincetonML/SIF/84b5b4c1c1ca20b6af19fc78cae005a1818ec571"
    "/auxiliary_data/enwiki_vocab_min200.txt"
)
SHA256 = "472326d0b31161ecd316f10fdb548f4cd812b6ff0b7c030b6cc0cbaf5de8b7cd"


@dataclass(frozen=True)
class WordCounts:
    """How often each lower-cased word occurs in some large text."""

    counts: dict[str, float]
    checksum: str
    custom: bool = False

    @classmethod
    def read(cls, path: str | Path | None) -> "WordCounts":
        """Read a file of `word count` lines. For None, download the authors' Wikipedia list."""
        file = _download() if path is None else local_path(path)
        counts: Counter[str] = Counter()
        for number, line in enumerate(read_sentences(file), 1):
            fields = [field for field in line.replace("\t", " ").split(" ") if field]
            if not fields:
                continue
            if len(fields) != 2 or not (fields[1].isascii() and fields[1].isdecimal()):
                raise LayerprobeError(
                    f"{file}, line {number}: {line!r:.60} is not a word and its count. "
                    "On each line write only a word, a space or a tab, and a whole number."
                )
            counts[fields[0].lower()] += int(fields[1])
        if not counts.total():
            raise LayerprobeError(f"{file} counts no word. Write lines such as 'the 5000'.")
        return cls(dict(counts), digest(counts), path is not None)

    def token_weights(self, text: Tokenized) -> NDArray[np.float32]:
        """Return the (tokens,) weights a / (a + p), where p is the frequency of the token's word.

        `a` is `SMOOTHING`. A token weighs 1 if it has no word, or if its word has no count.
        """
        counts = np.array([self.counts.get(word.lower(), 0) for word in text.words.vocabulary])
        by_type = SMOOTHING / (SMOOTHING + counts / sum(self.counts.values()))
        weights = np.ones(len(text.token_word), np.float32)
        has_word = text.token_word >= 0
        weights[has_word] = by_type[text.words.ids[text.word_indices()[has_word]]]
        return weights


def _download() -> Path:
    """Return the path of the authors' word counts, downloading them if needed."""

    def check(path: Path) -> None:
        if file_sha256(path) != SHA256:
            raise LayerprobeError(f"{path} has the wrong checksum")

    target = download_folder() / "sif" / Path(URL).name
    manual = "Get that file, or any list of `word count` lines, and pass --word-counts FILE."
    return fetch([URL], target, check, manual, checksummed=True)
