"""A body of text to extract, and the plan that fixes every offset before anything is computed."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.ragged import Ints, Tokenized, offsets_of
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.textfile import read_sentences
from layerprobe.encoders.base import Encoder


@dataclass(frozen=True)
class Corpus:
    """Rows of text, in the input's order."""

    name: str
    origin: str
    rows: Sequence[str]
    pretokenized: bool

    @classmethod
    def of_task(cls, examples: Examples) -> "Corpus":
        """SentEval's sentences are already split into words."""
        name = examples.task.name + (f"@limit={examples.limit}" if examples.limit else "")
        return cls(name, examples.origin, examples.sentences, True)

    @classmethod
    def of_text(cls, text: str | Path | Iterable[str], pretokenized: bool) -> "Corpus":
        """A file's lines, or the strings themselves."""
        if isinstance(text, str | Path):
            path = Path(text).expanduser()
            return cls(path.name, "text", read_sentences(path), pretokenized)
        rows = list(text)
        if not rows:
            raise LayerprobeError("The list of sentences is empty. Pass at least one string.")
        for number, row in enumerate(rows):
            if not isinstance(row, str) or row.encode(errors="ignore").decode() != row:
                raise LayerprobeError(
                    f"Sentence {number} is {row!r:.60}, which is not valid text. "
                    "Pass one string for each row, and '' for an empty one."
                )
        return cls("text", "text", rows, pretokenized)

    @property
    def title(self) -> str:
        """Its name in messages."""
        return f"{self.name} (synthetic)" if self.origin == "synthetic" else self.name

    @cached_property
    def _text_digest(self) -> str:
        return digest(list(self.rows))

    def key(self, encoder: Encoder) -> str:
        """Names its part: the text, and how it is split into words."""
        splitter = "moses" if encoder.word_level and not self.pretokenized else "spaces"
        return digest([self._text_digest, splitter])


@dataclass(frozen=True)
class Plan:
    """The distinct sentences in the order in which they are computed and stored."""

    text: list[str]
    rows: Ints
    """For each input row, its sentence."""
    tokenized: Tokenized

    @cached_property
    def offsets(self) -> Ints:
        """(sentences + 1,) where each sentence's tokens begin."""
        return offsets_of(self.tokenized.tokens.lengths)

    def summary(self) -> dict[str, object]:
        """The part's attributes. Oddities are counted by input row."""
        text, count = self.tokenized, len(self.text)
        ordinary = np.diff(offsets_of(~text.special)[self.offsets])
        first_word = np.repeat(offsets_of(text.words.lengths)[:-1], text.tokens.lengths)
        bare = np.ones(len(text.words.ids), bool)
        bare[(first_word + text.token_word)[text.token_word >= 0]] = False
        bare_words = np.diff(offsets_of(bare)[offsets_of(text.words.lengths)])
        fingerprint = hashlib.sha256(self.offsets.tobytes() + text.tokens.ids.tobytes())
        return {
            "rows": len(self.rows),
            "sentences": count,
            "tokens": len(text.tokens.ids),
            "empty_rows": int((ordinary == 0)[self.rows].sum()),
            "truncated_rows": int(text.truncated[self.rows].sum()),
            "words_without_tokens": int(np.where(text.truncated, 0, bare_words)[self.rows].sum()),
            "tokens_digest": fingerprint.hexdigest()[:20],
        }


def make_plan(corpus: Corpus, encoder: Encoder) -> Plan:
    """Longest first, so that a lack of memory shows at once; then by text, so that the file's order
    changes nothing and sentences that begin alike are neighbours."""
    if encoder.stateful:
        text = list(corpus.rows)
        return Plan(text, np.arange(len(text)), encoder.tokenize(text, corpus.pretokenized))
    distinct = sorted(set(corpus.rows))
    tokenized = encoder.tokenize(distinct, corpus.pretokenized)
    order = np.argsort(-tokenized.tokens.lengths, kind="stable")
    text = [distinct[i] for i in order.tolist()]
    place = dict(zip(text, range(len(text)), strict=True))
    rows = np.fromiter(map(place.__getitem__, corpus.rows), np.int64)
    return Plan(text, rows, tokenized.reordered(order))
