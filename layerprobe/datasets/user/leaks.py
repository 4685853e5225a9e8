"""Finding a table's duplicate and grouped rows, and warning of those that leak across a split."""

import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.chats import shared_beginnings
from layerprobe.datasets.user.columns import TEXT_ROLES
from layerprobe.datasets.user.records import Records
from layerprobe.datasets.user.splitting import connected_groups, number_distinct


@cache
def _punctuation() -> dict[int, str]:
    """Return a table for `str.translate` that drops apostrophes and turns other marks to spaces."""
    marks = (code for code in range(0x10000) if unicodedata.category(chr(code)).startswith("P"))
    return {code: "" if chr(code) in "'\u2019" else " " for code in marks}


def _normalized(text: str) -> str:
    """Return a text in NFC, without case, and with one space between words."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _words(plain: str) -> str:
    """Return a normalised text without its punctuation, unless that is all that it has."""
    return " ".join(plain.translate(_punctuation()).split()) or plain


def found_among(texts: Iterable[str], others: Iterable[str]) -> NDArray[np.bool_]:
    """Return a (texts,) mask of those among `others`, apart from case, spacing and punctuation."""
    known = {_words(_normalized(text)) for text in others}
    return np.array([_words(_normalized(text)) in known for text in texts], bool)


def number_texts(texts: Iterable[str]) -> Ints:
    """Return (texts,) numbers that are equal for texts that differ only in case or spacing."""
    return number_distinct(map(_normalized, texts))


def _number_examples(sides: Ints) -> Ints:
    """Convert (sides, rows) text numbers to (rows,) example numbers.

    A pair gets the same number as its reverse.
    """
    return number_distinct((sides.min(0) * sides.size + sides.max(0)).tolist())


class RelatedRows:
    """The rows of a table that repeat each other or share a group, marked by equal numbers."""

    def __init__(self, task: Task, records: Records) -> None:
        self._task = task
        self._records = records
        plain = [_normalized(text) for side in records.sides for text in side]
        self._words = number_distinct(map(_words, plain)).reshape(len(records.sides), -1)
        """(sides, rows): equal for texts that differ only in case, spacing or punctuation."""
        self.texts = _number_examples(number_distinct(plain).reshape(len(records.sides), -1))
        """(rows,): equal for examples that differ only in case or spacing."""
        self._vectors: Ints = np.arange(len(self.texts))
        """(rows,): equal for rows whose vectors are identical in the arrays that they label."""
        if task.arrays is not None:
            self._vectors = number_distinct(task.arrays.vector_ids[records.source_rows].tolist())
        if not records.has_text:
            self.texts = self._vectors
        self.groups = self.texts
        """(rows,): equal for rows that must stay on one side, by their text or their group."""
        if "group" in records.columns:
            self.groups = connected_groups(self.texts, self._given_groups())

    def _given_groups(self) -> Ints:
        """Return the (rows,) group numbers from the group column. A row with none is alone."""
        records = self._records
        for side, role in enumerate(TEXT_ROLES):
            if records.names.get(role) == records.names["group"]:
                return np.asarray(self._words[side])
        names = records.columns["group"]
        if "" in names:
            warn(
                f"{names.count(''):,} row(s) have no group, and may land on any side. First: "
                f"{records.place(names.index(''))}. A merged cell gives its group to its first "
                "row only."
            )
        return number_distinct(name or index for index, name in enumerate(names))

    def warn_of_leaks(self, splits: NDArray[np.str_]) -> None:
        """Warn of test rows whose text or group is in training too. 'all' is cross-validation."""
        in_folds = splits[0] == "all"

        def leaks(numbers: Ints) -> NDArray[np.bool_]:
            """Return a (rows,) mask of the rows that share a (sides, rows) number across splits."""
            if not in_folds:
                trained = np.isin(numbers, numbers[:, splits == "train"]).any(0)
                return np.asarray(trained & (splits == "test"))
            count = len(splits)
            groups_per_number = np.bincount(np.unique(numbers * count + self.groups) // count)
            return np.asarray((groups_per_number[numbers] > 1).any(0))

        kinds = {
            "their vectors": self._vectors[None],
            "their text": self.texts[None],
            "their text, apart from punctuation,": _number_examples(self._words)[None],
            "their group": self.groups[None],
            "one text": self._words,
        }
        if self._records.conversations:
            kinds["their first turns"] = shared_beginnings(self._records.conversations)[None]
        reported = np.zeros(len(splits), bool)
        for what, numbers in kinds.items():
            leaked = leaks(numbers) & ~reported
            reported |= leaked
            if leaked.any():
                name = self._task.name
                if in_folds:
                    found = f"example(s) of {name} share {what} with rows in other folds"
                else:
                    found = f"test example(s) of {name} share {what} with train"
                advice = self._advice(leaks) if what == "one text" else ""
                warn(
                    f"{leaked.sum():,} {found}. This leak may flatter scores. "
                    f"First: {self._records.place(int(leaked.argmax()))}.{advice}"
                )

    def _advice(self, leaks: Callable[[Ints], NDArray[np.bool_]]) -> str:
        """Return advice to group by the side that leaks most, or '' if the split is given."""
        if len(set(self._records.columns["split"])) > 1 and "folds" not in self._task.options:
            return ""
        side = int(np.argmax([leaks(numbers[None]).sum() for numbers in self._words]))
        return f" Keep such rows together with FILE@group={self._records.names[TEXT_ROLES[side]]}."
