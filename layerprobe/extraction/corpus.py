"""Holds a list of sentences to extract, and deduplicates, tokenises and sorts them by length."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.conversations import (
    ConversationError,
    from_json,
    is_list,
    plain_text,
    read_conversation,
    to_json,
)
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, SPANS, TOKENS
from layerprobe.core.ragged import Ints, Spans, Tokenized, counts_in, offsets_of
from layerprobe.core.textfile import read_sentences
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.columns import SPAN_ROLES
from layerprobe.datasets.user.spans import CharacterRange, locate_span
from layerprobe.encoders.base import Encoder
from layerprobe.store.index import optional_arrays
from layerprobe.store.part import Part
from layerprobe.store.text_warnings import doubled_starts

_CHAT_VERSION = 1  # raise it when a change alters a conversation's tokens or their turns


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

    @classmethod
    def of_task(cls, examples: Examples) -> "Corpus":
        """Return a task's sentences. They are split into words, except in a user's table."""
        name = examples.task.name + (f"@limit={examples.limit}" if examples.limit else "")
        spans = examples.spans
        if spans is not None:
            spans = spans.reshape(-1, examples.spans_per_text, 2)
            examples = examples.without_spans()  # which has each row's text once
        training, conversations = examples.training_sentences, examples.conversations
        return cls(
            name,
            examples.origin,
            examples.sentences if conversations is None else list(map(to_json, conversations)),
            examples.task.format != "records",
            training if training.any() else None,
            examples.words is not None,
            conversations is not None,
            examples.places,
            spans,
            examples.span_problem,
        )

    @classmethod
    def of_text(cls, text: str | Path | Iterable[Any], pretokenized: bool) -> "Corpus":
        """Return the lines of the file `text`, or else its items, which are as for `of_rows`."""
        if isinstance(text, str | Path):
            path = Path(text).expanduser()
            return cls(path.name, "text", read_sentences(path), pretokenized)
        rows = list(text)
        if not rows:
            raise LayerprobeError("The list of sentences is empty. Pass at least one string.")
        if isinstance(rows[0], Mapping) or _is_messages(rows[0]):
            return cls.of_rows(rows, pretokenized)
        _check_texts(rows)
        return cls("text", "text", rows, pretokenized)

    @classmethod
    def of_rows(
        cls, rows: Sequence[Any], pretokenized: bool = False, places: Sequence[str] = ()
    ) -> "Corpus":
        """Return the corpus of some rows, which need no task and no labels.

        Args:
            rows: At least one, and all of one kind: texts, lists of messages, or dicts that have a
                'text' or else 'messages', and may all have a 'span', or that and a 'span2'.
            pretokenized: Whether spaces already separate the words.
            places: What to call each row in messages. By default, its number from 0.
        """
        places = places or [f"row {number}" for number in range(len(rows))]
        records = [
            row if isinstance(row, Mapping) else {"messages" if _is_messages(row) else "text": row}
            for row in rows
        ]
        is_chat = "text" not in records[0] and "messages" in records[0]
        texts: list[Any] = []
        for record, row, place in zip(records, rows, places, strict=True):
            if not is_chat:
                texts.append(record.get("text", row))
            elif conversation := read_conversation(record.get("messages", row), place):
                texts.append(to_json(conversation))
            else:
                raise LayerprobeError(f"{place} has no messages. Give at least one.")
        _check_texts(texts)
        corpus = cls("text", "text", texts, pretokenized, is_chat=is_chat, places=places)
        count = max(
            (i for i, role in enumerate(SPAN_ROLES, 1) if any(role in row for row in records)),
            default=0,
        )
        if not count:
            return corpus
        spans = [
            [_span_of(record, role, text, place) for role in SPAN_ROLES[:count]]
            for record, text, place in zip(records, corpus.plain.rows, places, strict=True)
        ]
        return replace(corpus, spans=np.array(spans))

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
        return Corpus("", "", texts, self.pretokenized, is_chat=self.is_chat, spans=spans)

    def place(self, row: int) -> str:
        """Return what to call a row in a message."""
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
        return digest(fields)

    @cached_property
    def _spans_digest(self) -> str:
        return digest(np.asarray(self.spans).tolist())


def _span_of(record: Mapping[str, Any], role: str, text: str, place: str) -> CharacterRange:
    try:
        return locate_span(record.get(role), text)
    except ValueError as error:
        raise LayerprobeError(f"{place}: the {role} {error}. Mend it.") from error


def _is_messages(row: Any) -> bool:
    return is_list(row) and len(row) > 0 and isinstance(row[0], Mapping)


def _check_texts(rows: Sequence[Any]) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, str) or row.encode(errors="ignore").decode() != row:
            raise LayerprobeError(
                f"Sentence {number} is {row!r:.60}, which is not valid text. "
                "Pass one string for each row, and '' for an empty one."
            )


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
    def axes(self) -> dict[str, Tokenized]:
        """The text under each token index."""
        text = self.tokenized
        return {TOKENS: text} | {name: text.only(kept) for name, kept in text.subsets.items()}

    @cached_property
    def edges(self) -> dict[str, Ints]:
        """For each axis, (sentences + 1,) where each sentence's rows begin."""
        tokens = {name: offsets_of(text.tokens.lengths) for name, text in self.axes.items()}
        if self.tokenized.spans is not None:
            tokens[SPANS] = self.tokenized.spans.offsets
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
            **self._optional_summary(),
        }

    def _optional_summary(self) -> dict[str, object]:
        """Return the attributes that the part of a plain text does not have."""
        flagged = {name: mask[self.rows] for name, mask in self.tokenized.flagged.items()}
        found: dict[str, object] = {name: int(mask.sum()) for name, mask in flagged.items()}
        if firsts := {name: int(mask.argmax()) for name, mask in flagged.items() if mask.any()}:
            found["first_rows"] = firsts
        if names := list(optional_arrays(self.axes)):
            found["optional_index"] = names
        return found


def _tokenize(corpus: Corpus, texts: list[str], encoder: Encoder) -> Tokenized:
    """Tokenise some of a corpus's rows, as the texts or conversations that they are."""
    if not corpus.is_chat:
        tokenize = encoder.tokenize if corpus.spans is None else encoder.tokenize_with_offsets
        return tokenize(texts, corpus.pretokenized)
    try:
        tokenized = encoder.tokenize_chats(list(map(from_json, texts)))
    except ConversationError as error:
        place = corpus.place(corpus.rows.index(texts[error.index]))
        raise LayerprobeError(f"{place}: {error}") from error
    return replace(tokenized, characters=None) if corpus.spans is None else tokenized


def _with_spans(plan: CorpusPlan, corpus: Corpus) -> CorpusPlan:
    """Return the plan with the corpus's spans, if it has any and the tokens have offsets."""
    text = plan.tokenized
    if corpus.spans is None or text.characters is None:
        return plan
    per_row = corpus.spans.shape[1]
    given = np.column_stack([np.repeat(plan.rows, per_row), corpus.spans.reshape(-1, 2)])
    distinct, firsts, numbers = np.unique(given, axis=0, return_index=True, return_inverse=True)
    cut = np.zeros(len(distinct), bool)
    for span in np.flatnonzero(text.truncated[distinct[:, 0]]):
        sentence, start, stop = distinct[span]
        read = text.characters[plan.offsets[sentence] : plan.offsets[sentence + 1]]
        read = read[read[:, 0] >= 0]
        plain = corpus.plain.rows[firsts[span] // per_row]
        before = plain[start : min(stop, read[:, 0].min(initial=stop))]
        after = plain[max(start, read[:, 1].max(initial=0)) : stop]
        cut[span] = bool((before + after).strip())
    offsets = np.searchsorted(distinct[:, 0], np.arange(len(plan.text) + 1))
    spans = Spans(offsets, distinct[:, 1:], cut, numbers.reshape(-1, per_row))
    return replace(plan, tokenized=replace(text, spans=spans))


def make_plan(corpus: Corpus, encoder: Encoder) -> CorpusPlan:
    """Deduplicate, tokenise and sort a text. For a stateful encoder, only tokenise it.

    The longest sentences come first, so that a lack of memory shows at once. Ties are sorted by
    text, so that the file's order changes nothing and sentences that begin alike are neighbours.
    """
    if encoder.stateful:
        text = list(corpus.rows)
        plan = CorpusPlan(text, np.arange(len(text)), _tokenize(corpus, text, encoder))
        return _with_spans(plan, corpus)
    distinct = sorted(set(corpus.rows))
    tokenized = _tokenize(corpus, distinct, encoder)
    order = np.argsort(-tokenized.tokens.lengths, kind="stable")
    text = [distinct[i] for i in order.tolist()]
    place = dict(zip(text, range(len(text)), strict=True))
    rows = np.fromiter(map(place.__getitem__, corpus.rows), np.int64)
    return _with_spans(CorpusPlan(text, rows, tokenized.reordered(order)), corpus)


def read_plan(part: Part, encoder: Encoder, pretokenized: bool) -> CorpusPlan:
    """Return the plan that a part's index holds. That is far quicker than tokenising again."""
    text, rows = part.index("text").tolist(), part.index("rows")
    if part.summary().get("axes", [TOKENS]) == [TOKENS]:
        return CorpusPlan(text, rows, part.tokenized(TOKENS))
    # The index lists a further axis's tokens, but not which of the main ones they are.
    corpus = Corpus("", "", [text[row] for row in rows], pretokenized)
    if (spans := part.spans()) is not None:
        corpus = replace(corpus, spans=spans.characters[spans.rows])
    return make_plan(corpus, encoder)
