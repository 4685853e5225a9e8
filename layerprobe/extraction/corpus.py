"""Holds a list of sentences to extract, and deduplicates, tokenises and sorts them by length."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, TOKENS
from layerprobe.core.prefix_tree import shared_prefix_lengths
from layerprobe.core.ragged import Ints, Tokenized, counts_in, offsets_of
from layerprobe.core.textfile import read_sentences
from layerprobe.datasets.examples import Examples
from layerprobe.encoders.base import Encoder
from layerprobe.store.part import Part
from layerprobe.store.text_warnings import doubled_starts


@dataclass(frozen=True)
class Corpus:
    """A text to extract: the rows of a task or a file, in the input's order."""

    name: str
    origin: str
    """Where the rows come from, such as 'official' or 'synthetic'."""
    rows: Sequence[str]
    pretokenized: bool
    training: NDArray[np.bool_] | None = None
    """The rows of the training split, where there is one."""
    by_word: bool = False
    """Its examples are words, so its tokens must be kept."""

    @classmethod
    def of_task(cls, examples: Examples) -> "Corpus":
        """Return a task's sentences. They are split into words, except in a user's table."""
        name = examples.task.name + (f"@limit={examples.limit}" if examples.limit else "")
        training = examples.training_sentences
        return cls(
            name,
            examples.origin,
            examples.sentences,
            examples.task.format != "records",
            training if training.any() else None,
            examples.words is not None,
        )

    @classmethod
    def of_row_numbers(cls, examples: Examples) -> "Corpus":
        """Return a table's row numbers, for an encoder that reads no text.

        They are padded with zeros, so that they sort as numbers do.
        """
        rows = [f"{row:012d}" for row in examples.source_rows.tolist()]
        return replace(cls.of_task(examples), rows=rows)

    @classmethod
    def of_text(cls, text: str | Path | Iterable[str], pretokenized: bool) -> "Corpus":
        """Return the lines of the file `text`, or else the strings that it holds."""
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
        """Return the key of its part in a store: a digest of the text and how it is split."""
        splitter = "spaces" if self.pretokenized else encoder.splitter
        return digest([self._text_digest, splitter, encoder.text_key(self.rows, self._text_digest)])


@dataclass(frozen=True)
class CorpusPlan:
    """A text's distinct sentences with their tokens, in the order of computing and storing.

    It fixes every offset in the store before anything is computed.
    """

    text: list[str]
    rows: Ints
    """(rows,) for each input row, its index in `text`."""
    tokenized: Tokenized

    @cached_property
    def offsets(self) -> Ints:
        """(sentences + 1,) where each sentence's tokens begin."""
        return offsets_of(self.tokenized.tokens.lengths)

    @cached_property
    def shared_prefixes(self) -> Ints:
        """(sentences,) how many tokens each sentence begins with that the one before does too."""
        return shared_prefix_lengths(self.tokenized.tokens.ids, self.tokenized.tokens.lengths)

    @cached_property
    def axes(self) -> dict[str, Tokenized]:
        """The text under each token index."""
        text = self.tokenized
        return {TOKENS: text} | {name: text.only(kept) for name, kept in text.subsets.items()}

    @cached_property
    def edges(self) -> dict[str, Ints]:
        """For each axis, (sentences + 1,) where each sentence's rows begin."""
        tokens = {name: offsets_of(text.tokens.lengths) for name, text in self.axes.items()}
        return {**tokens, SENTENCE: np.arange(len(self.text) + 1)}

    def summary(self) -> dict[str, object]:
        """Return the attributes of its part. Oddities and coverage are counted by input row."""
        text = self.tokenized
        bare = np.ones(len(text.words.ids), bool)
        bare[text.word_indices()[text.token_word >= 0]] = False
        bare_words = np.where(text.truncated, 0, counts_in(bare, text.words.lengths))
        words = int(text.words.lengths[self.rows].sum())
        fingerprint = hashlib.sha256(self.offsets.tobytes() + text.tokens.ids.tobytes())
        return {
            "rows": len(self.rows),
            "sentences": len(self.text),
            "tokens": len(text.tokens.ids),
            "empty_rows": int(
                (counts_in(~text.special, text.tokens.lengths) == 0)[self.rows].sum()
            ),
            "truncated_rows": int(text.truncated[self.rows].sum()),
            "tokens_read": int(text.tokens.lengths[self.rows].sum()),
            "tokens_lost": 0 if text.lost is None else int(text.lost[self.rows].sum()),
            "words_without_tokens": int(bare_words[self.rows].sum()),
            "doubled_start_rows": int(doubled_starts(text)[self.rows].sum()),
            "coverage": {
                name: 1 - int(unknown[self.rows].sum()) / max(words, 1)
                for name, unknown in text.unknown.items()
            },
            "axes": list(self.axes),
            "tokens_digest": fingerprint.hexdigest()[:20],
        }


def make_plan(corpus: Corpus, encoder: Encoder) -> CorpusPlan:
    """Deduplicate, tokenise and sort a text. For a stateful encoder, only tokenise it.

    The longest sentences come first, so that a lack of memory shows at once. Ties are sorted by
    text, so that the file's order changes nothing and sentences that begin alike are neighbours.
    """
    if encoder.stateful:
        text = list(corpus.rows)
        return CorpusPlan(text, np.arange(len(text)), encoder.tokenize(text, corpus.pretokenized))
    distinct = sorted(set(corpus.rows))
    tokenized = encoder.tokenize(distinct, corpus.pretokenized)
    order = np.argsort(-tokenized.tokens.lengths, kind="stable")
    text = [distinct[i] for i in order.tolist()]
    place = dict(zip(text, range(len(text)), strict=True))
    rows = np.fromiter(map(place.__getitem__, corpus.rows), np.int64)
    return CorpusPlan(text, rows, tokenized.reordered(order))


def read_plan(part: Part, encoder: Encoder, pretokenized: bool) -> CorpusPlan:
    """Return the plan that a part's index holds. That is far quicker than tokenising again."""
    text, rows = part.index("text").tolist(), part.index("rows")
    if part.summary().get("axes", [TOKENS]) == [TOKENS]:
        return CorpusPlan(text, rows, part.tokenized(TOKENS))
    # The index lists a further axis's tokens, but not which of the main ones they are.
    return make_plan(Corpus("", "", [text[row] for row in rows], pretokenized), encoder)
