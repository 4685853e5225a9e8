"""Holds the texts or conversations to extract, with any spans, and gives their key in a store."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.conversations import from_json, plain_text, to_json
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.ragged import Ints
from layerprobe.core.textfile import read_sentences
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.input_rows import read_input_rows
from layerprobe.datasets.user.spans import names_spans
from layerprobe.encoders.base import Encoder

_CHAT_VERSION = 1  # raise it when a change alters a conversation's tokens or their turns
NAME_ENDINGS = {"": "", "query": " (queries)", "document": " (documents)"}
"""What follows a task's name in that of its texts with each prompt."""


class RowSource(NamedTuple):
    """The corpus from which some rows were selected, and their sorted numbers in it."""

    corpus: "Corpus"
    rows: Ints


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
    is_chat: bool = False
    """Whether each row is a conversation, in JSON. Only this says so, never a row's look."""
    places: Sequence[str] = ()
    """Each row's file and line, where messages may need them."""
    spans: Ints | None = None
    """(rows, 1 or 2, 2) the start and stop of each row's spans, in its `plain` text."""
    span_problem: str = ""
    """Why a table that has a span column has no `spans`."""
    spans_are_named: bool = False
    """Whether an option names their column, so that whole texts may not take their place."""
    prompt: str = ""
    """'query' or 'document' for texts that take the encoder's prompt of that name."""
    others: tuple["Corpus", ...] = ()
    """Its task's texts with other prompts, such as documents. Each is a part of its own."""
    selected_from: RowSource | None = None
    """Set if it has only some rows of a task's text."""

    @classmethod
    def of_task(cls, examples: Examples) -> "Corpus":
        """Return a task's sentences. They are split into words, except in a user's table."""
        name = examples.task.name + (f"@limit={examples.limit}" if examples.limit else "")
        if examples.documents is not None:
            queries, documents = (
                cls(name + NAME_ENDINGS[prompt], examples.origin, texts, False, prompt=prompt)
                for prompt, texts in (
                    ("query", examples.sentences),
                    ("document", examples.documents.texts),
                )
            )
            return replace(queries, others=(documents,))
        if examples.external is not None:
            return cls._by_prompt(examples, examples.external.prompts)
        spans = examples.spans
        if spans is not None:
            spans = spans.reshape(-1, examples.spans_per_text, 2)
            examples = examples.without_spans()  # which has each row's text once
        training, conversations = examples.training_sentences, examples.conversations
        return cls(
            name,
            examples.origin,
            examples.sentences if conversations is None else list(map(to_json, conversations)),
            examples.is_pretokenized,
            training if training.any() else None,
            examples.words is not None,
            conversations is not None,
            examples.places,
            spans,
            examples.span_problem,
            names_spans(examples.task.options),
        )

    @classmethod
    def _by_prompt(cls, examples: Examples, prompts: Sequence[str]) -> "Corpus":
        """Return the texts of the first of the sorted `prompts`, with the rest as its `others`."""
        corpora, start = [], 0
        for prompt, count in Counter(prompts).items():
            name = examples.task.name + NAME_ENDINGS[prompt]
            texts = examples.sentences[start : start + count]
            mask = examples.splits[start : start + count] == "train"
            training = mask if mask.any() else None
            corpora.append(cls(name, examples.origin, texts, False, training, prompt=prompt))
            start += count
        return replace(corpora[0], others=tuple(corpora[1:]))

    @classmethod
    def of_row_numbers(cls, examples: Examples) -> "Corpus":
        """Return a table's row numbers, for an encoder that reads no text.

        They are padded with zeros, so that they sort as numbers do.
        """
        rows = [f"{row:012d}" for row in examples.source_rows.tolist()]
        return replace(cls.of_task(examples), rows=rows, is_chat=False, spans=None)

    @classmethod
    def of_text(cls, text: str | Path | Iterable[Any], pretokenized: bool) -> "Corpus":
        """Return the lines of the file `text`, or else its rows, as in `read_input_rows`."""
        if isinstance(text, str | Path):
            path = Path(text).expanduser()
            return cls(path.name, "text", read_sentences(path), pretokenized)
        if isinstance(text, Mapping):
            raise LayerprobeError(
                "The text is one dict, whose keys would be read as the sentences. Give a list "
                "with an item for each row."
            )
        texts, conversations, spans = read_input_rows(list(text))
        is_chat = conversations is not None
        if conversations is not None:
            texts = list(map(to_json, conversations))
        return cls("text", "text", texts, pretokenized, is_chat=is_chat, spans=spans)

    @cached_property
    def with_others(self) -> list["Corpus"]:
        """Each corpus that must be extracted for it: its own rows, and then the `others`."""
        return [self, *self.others]

    @cached_property
    def plain(self) -> "Corpus":
        """The same rows as plain text: of a conversation, its messages' contents."""
        if not self.is_chat:
            return self
        return replace(self, rows=[plain_text(from_json(row)) for row in self.rows], is_chat=False)

    def sample(self, texts: Sequence[str]) -> "Corpus":
        """Return a nameless corpus of the same kind, with just these of its texts."""
        spans = None
        if self.spans is not None:
            wanted = set(texts)
            rows = [number for number, row in enumerate(self.rows) if row in wanted]
            texts, spans = [self.rows[number] for number in rows], self.spans[rows]
        return Corpus(
            "", "", texts, self.pretokenized, is_chat=self.is_chat, spans=spans, prompt=self.prompt
        )

    def select(self, rows: Ints) -> "Corpus":
        """Return a corpus of just these sorted rows, which are all that a sweep uses."""
        assert not self.others
        return replace(
            self,
            name=f"{self.name} (used rows)",
            rows=[self.rows[row] for row in rows.tolist()],
            training=None,
            places=(),
            spans=None if self.spans is None else self.spans[rows],
            selected_from=RowSource(self, rows),
        )

    def place(self, row: int) -> str:
        """Return what to call a row in a message."""
        if (source := self.selected_from) is not None:
            return source.corpus.place(int(source.rows[row]))
        return self.places[row] if self.places else f"row {row}"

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
        fields: list[object] = [self._text_digest, splitter]
        fields.append(encoder.text_key(self.rows, self._text_digest))
        if self.is_chat:
            fields.append({"chat": [_CHAT_VERSION, encoder.chat_key()]})
        if self.spans is not None:
            fields.append({"spans": self._spans_digest})
        if self.prompt and (prompt_key := encoder.prompt_key(self.prompt)):
            fields.append({"prompt": prompt_key})
        return digest(fields)

    @cached_property
    def _spans_digest(self) -> str:
        return digest(np.asarray(self.spans).tolist())
