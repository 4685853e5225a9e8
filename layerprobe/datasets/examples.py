"""Holds a task's labelled examples, in file order."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.conversations import Conversation
from layerprobe.core.hashing import digest
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.documents import Documents
from layerprobe.datasets.mteb_tasks.data import MtebData

DataOrigin = Literal["official", "unofficial", "synthetic", "own"]
CAPTIONS_PER_IMAGE = 5


class WordIndex(NamedTuple):
    """The position of each example in its sentence, for tasks whose examples are words."""

    sentence: Ints
    first: Ints
    stop: Ints
    """It covers the whitespace-separated pieces from `first` to `stop`."""
    forms: NDArray[Any]
    punctuation: NDArray[np.bool_]

    def at(self, rows: Ints) -> "WordIndex":
        """Return the index of these examples only."""
        return WordIndex(*(column[rows] for column in self))  # type: ignore[arg-type]


def rarest_labels(labels: NDArray[np.bool_]) -> Ints:
    """Return (rows,) the rank by rarity of each row's rarest label. Rows without any come last."""
    by_rarity = labels[:, np.argsort(labels.sum(0), kind="stable")]
    return np.asarray(np.where(labels.any(1), by_rarity.argmax(1), labels.shape[1]))


@dataclass(frozen=True)
class Examples:
    """A task's data, once read. An example is a sentence, a pair, a caption, a word or a query."""

    task: Task
    origin: DataOrigin
    sentences: list[str]
    """The two sides of a pair stand one after the other. A conversation has its plain text here."""
    classes: list[str]
    """In SentEval's numbering. Empty where the labels are not classes."""
    labels: NDArray[Any]
    """Each example's class, score, head, depth, or row of `images`. In a multi-label task it is
    (examples, classes), and says whether each example has each."""
    splits: NDArray[np.str_]
    """'train', 'dev' or 'test'; 'all' under nested validation; the subset in STS12 to STS16."""
    source_rows: Ints
    """Each example's place among those of the task's files, from 0; it differs in a subsample."""
    images: NDArray[np.float32] | None = None
    limit: int | None = None
    groups: Ints | None = None
    """Examples with the same number must stay in one fold."""
    words: WordIndex | None = None
    folds: int | None = None
    """The number of outer folds, if the user chose it."""
    unused_columns: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    """A table's names for its one or two columns of text."""
    is_trimmed: bool = False
    """Whether reading took the whitespace off the ends of any text."""
    warnings: tuple[str, ...] = ()
    """What reading the data brought up that a reader of the scores must know."""
    named_positive: str | None = None
    """The positive class, if the user chose another than the default."""
    conversations: list[Conversation] | None = None
    """For a table of conversations, the one that each of `sentences` stands for."""
    places: tuple[str, ...] = ()
    """The file and line of each of `sentences`, where an encoder may yet refuse one."""
    spans: Ints | None = None
    """(sentences, 2) the start and stop of a span in each of `sentences`."""
    spans_per_text: int = 1
    """With 2, an example is a pair of spans, and its text stands in `sentences` for each."""
    span_problem: str = ""
    """Why a table that has a span column has no `spans`."""
    documents: Documents | None = None
    """The corpus of a search. A query's label is then its number of relevant documents."""
    external: MtebData | None = None
    """For a task of another package, such as mteb, which keeps its labels to itself."""

    @property
    def is_pretokenized(self) -> bool:
        """Whether spaces separate the words of its sentences, as in all but users' and mteb's."""
        return self.task.format_rules.is_pretokenized

    @property
    def is_multilabel(self) -> bool:
        """Whether an example may have any number of the `classes`."""
        return self.labels.ndim == 2

    @property
    def is_binary(self) -> bool:
        """Whether each example has one of two classes, of which one is `positive`."""
        return len(self.classes) == 2 and not self.is_multilabel

    @property
    def strata(self) -> NDArray[Any]:
        """The (examples,) values that a sample keeps in proportion: labels, or the rarest ones."""
        return rarest_labels(self.labels) if self.is_multilabel else self.labels

    @property
    def positive(self) -> str:
        """The class that metrics for two classes are about: by default the last in sorted order.

        A task that declares SentEval's F1 keeps its class 1. It is empty without classes.
        """
        if self.named_positive is not None:
            return self.named_positive
        return self.classes[1] if self.task.f1 else max(self.classes, default="")

    @property
    def vector_count(self) -> int:
        """The number of vectors that a variant has: one for each sentence, or for each word."""
        return self.sides * len(self.labels)

    @property
    def document_count(self) -> int:
        """The number of documents that its queries search, or 0 if it is no search."""
        return 0 if self.documents is None else len(self.documents)

    @property
    def training_sentences(self) -> NDArray[np.bool_]:
        """A mask over `sentences` of those that training examples come from."""
        if self.words is None:
            return np.repeat(self.splits == "train", self.sides)
        return np.isin(np.arange(len(self.sentences)), self.words.sentence[self.splits == "train"])

    @property
    def sides(self) -> int:
        """The number of sentences in an example: 2 for pairs, otherwise 1."""
        return 2 if self.task.pairs else 1

    @cached_property
    def key(self) -> str:
        """A digest of all in the data that could change a score or a saved prediction."""
        optional = [*(self.words or ()), *([] if self.groups is None else [self.groups])]
        arrays = [
            array.tolist() for array in (self.labels, self.splits, self.source_rows, *optional)
        ]
        images = [] if self.images is None else [hashlib.sha256(self.images.data).hexdigest()]
        folds = [] if self.folds is None else [self.folds]
        positive = [] if self.named_positive is None else [{"positive": self.named_positive}]
        texts = self.sentences if self.conversations is None else self.conversations
        spans = [] if self.spans is None else [{"spans": self.spans.tolist()}]
        documents = [] if self.documents is None else [{"documents": self.documents.key}]
        external = [] if self.external is None else [self.external.identity, self.external.prompts]
        optional = [*images, *folds, *positive, *spans, *documents, *external]
        return digest([texts, self.classes, *arrays, *optional])

    def plain_texts(self) -> list[str]:
        """Return the words that each vector stands for: a text's, a conversation's or a span's.

        There are `vector_count` strings, with no role and no template in them.
        """
        if self.words is not None:
            return list(map(str, self.words.forms))
        if self.spans is None:
            return self.sentences
        spans = zip(self.sentences, self.spans.tolist(), strict=True)
        return [text[start:stop] for text, (start, stop) in spans]

    def without_spans(self) -> "Examples":
        """Return the examples as their table gives them with `@span=none`."""
        step = self.spans_per_text
        return replace(
            self,
            task=self.task if step == 1 else replace(self.task, pairs=""),
            sentences=self.sentences[::step],
            conversations=self.conversations and self.conversations[::step],
            places=self.places[::step],
            spans=None,
            spans_per_text=1,
        )

    def scored_labels(self, split: str) -> NDArray[Any]:
        """Return the labels of the rows that are scored as 'dev' or as 'test'."""
        rows = self.splits == split
        if not rows.any():  # cross-validation scores all the other rows
            rows = self.splits != "test"
        return np.asarray(self.labels[rows])

    def sentence_numbers(self, rows: Ints) -> Ints:
        """Return the (rows * sides,) positions of these examples' vectors."""
        return (self.sides * rows[:, None] + np.arange(self.sides)).ravel()

    def class_counts(self, labels: NDArray[Any]) -> Ints:
        """Return (classes,) how many of these rows of `labels` have each class."""
        if self.is_multilabel:
            return np.asarray(labels.sum(0))
        return np.bincount(labels, minlength=len(self.classes))

    def scored_texts(self) -> dict[int, str]:
        """Return the texts outside the training split, by source row or, for words, sentence.

        A query is one line, and its most relevant document a second.
        """
        rows = np.flatnonzero(self.splits != "train")
        if self.documents is not None:
            pairs = zip(self.sentences, self.documents.best_texts(), strict=True)
            lines = ("\n".join(" ".join(text.split()) for text in pair) for pair in pairs)
            return dict(zip(self.source_rows.tolist(), lines, strict=True))
        if self.words is not None:
            return {i: self.sentences[i] for i in np.unique(self.words.sentence[rows]).tolist()}
        sides = map(self.quoted, rows.tolist())
        return dict(zip(self.source_rows[rows].tolist(), map("\n".join, sides), strict=True))

    def quoted(self, row: int) -> list[str]:
        """Return an example for a reader: its one or two texts, or its turns with their roles.

        Any spans are quoted first, since a long text is cut short.
        """
        lines = []
        for first in range(self.sides * row, self.sides * (row + 1), self.spans_per_text):
            text, opening = self.sentences[first], ""
            if self.spans is not None:
                spans = self.spans[first : first + self.spans_per_text]
                opening = " and ".join(f"[{text[start:stop]}]" for start, stop in spans) + " in: "
            turns = [text]
            if self.conversations is not None:
                turns = [f"{role}: {content}" for role, content in self.conversations[first]]
            lines += [opening + turns[0], *turns[1:]]
        return lines

    def rows(self, split: str) -> Ints:
        """Return a split's examples in SentEval's order, which fixes its folds and minibatches.

        That is a stable sort by word count, side by side, and then by label.
        """
        rows = np.flatnonzero(self.splits == split)
        if self.images is not None or self.words is not None or self.is_multilabel:
            return rows
        keys = [
            np.array([len(self.sentences[self.sides * row + side].split()) for row in rows])
            for side in range(self.sides)
        ]
        labels = self.labels[rows]
        if self.task.rules.sorts_by_hypothesis:
            keys, labels = keys[::-1], np.array(self.classes)[labels]
        return rows[np.lexsort([*keys, labels][::-1])]

    def subsample(self, limit: int, seed: int) -> "Examples":
        """Return `limit` examples of each split, with labels in proportion.

        The training split keeps every class. A search keeps the documents that are relevant to its
        queries, and `limit` others. A task whose examples another package chooses stays whole.
        """
        if self.task.format_rules.loaded_by:
            return self
        rng = np.random.RandomState(seed)
        kept = []
        for split in dict.fromkeys(self.splits.tolist()):
            rows = np.flatnonzero(self.splits == split)
            if self.images is not None:  # whole images, with all their captions
                images = rng.permutation(np.unique(self.labels[rows]))
                kept.append(
                    rows[np.isin(self.labels[rows], images[: -(-limit // CAPTIONS_PER_IMAGE)])]
                )
                continue
            if self.words is not None:  # whole sentences
                sentences = self.words.sentence[rows]
                kept.append(rows[np.isin(sentences, rng.permutation(np.unique(sentences))[:limit])])
                continue
            rows = rng.permutation(rows)
            rows = rows[np.argsort(self.strata[rows], kind="stable")]
            size = min(limit, len(rows))
            # Even steps through rows sorted by label give each its share, to within one.
            kept.append(rows[(2 * np.arange(size) + 1) * len(rows) // (2 * size)])
            if self.is_multilabel and split in ("train", "all"):
                lost = self.labels[rows].any(0) & ~self.labels[kept[-1]].any(0)
                kept.append(np.unique(rows[self.labels[rows].argmax(0)[lost]]))
            elif self.classes and split in ("train", "all"):
                firsts = rows[np.unique(self.labels[rows], return_index=True)[1]]
                kept.append(firsts[~np.isin(self.labels[firsts], self.labels[kept[-1]])])
        chosen = np.sort(np.concatenate(kept))
        documents = self.documents and self.documents.subsample(chosen, limit, seed)
        if len(chosen) == len(self.labels) and len(documents or ()) == self.document_count:
            return self
        positions = (self.sides * chosen[:, None] + np.arange(self.sides)).ravel()
        words = self.words and self.words.at(chosen)
        if words:
            positions, renumbered = np.unique(words.sentence, return_inverse=True)
            words = words._replace(sentence=renumbered)
        return replace(
            self,
            sentences=[self.sentences[position] for position in positions],
            labels=self.labels[chosen],
            splits=self.splits[chosen],
            source_rows=self.source_rows[chosen],
            limit=limit,
            groups=None if self.groups is None else self.groups[chosen],
            words=words,
            documents=documents,
            conversations=self.conversations and [self.conversations[i] for i in positions],
            spans=None if self.spans is None else self.spans[positions],
            places=self.places and tuple(self.places[i] for i in positions),
        )
