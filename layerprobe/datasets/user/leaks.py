"""Keeping related rows on one side of a split, and warning of those that are on two."""

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.columns import TEXT_ROLES
from layerprobe.datasets.user.records import Records
from layerprobe.datasets.user.splitting import linked, numbered


@cache
def _punctuation() -> dict[int, str]:
    """For `str.translate`: an apostrophe goes, and any other mark becomes a space."""
    marks = (code for code in range(0x10000) if unicodedata.category(chr(code)).startswith("P"))
    return {code: "" if chr(code) in "'\u2019" else " " for code in marks}


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _whole_examples(sides: Ints) -> Ints:
    """Number the rows of (sides, rows) text numbers. A pair equals itself the other way round."""
    return numbered((sides.min(0) * sides.size + sides.max(0)).tolist())


class RelatedRows:
    """Which rows of a table repeat each other. Equal numbers mean related rows."""

    def __init__(self, task: Task, records: Records) -> None:
        self._task, self._records = task, records
        plain = [_plain(text) for side in records.sides for text in side]
        marks = _punctuation()
        words = (" ".join(text.translate(marks).split()) or text for text in plain)
        self._words = numbered(words).reshape(len(records.sides), -1)
        """(sides, rows): equal for texts that differ only in case, spacing or punctuation."""
        self.texts = _whole_examples(numbered(plain).reshape(len(records.sides), -1))
        """(rows,): equal for examples that differ only in case or spacing."""
        self.groups = self.texts
        """(rows,): equal for rows that must stay on one side, by their text or their group."""
        if "group" in records.columns:
            self.groups = linked(self.texts, self._given_groups())

    def _given_groups(self) -> Ints:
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
        return numbered(name or index for index, name in enumerate(names))

    def warn_of_leaks(self, splits: NDArray[np.str_]) -> None:
        """Warn of test rows whose text or group is in training too. 'all' is cross-validation."""
        in_folds = splits[0] == "all"

        def leaks(numbers: Ints) -> NDArray[np.bool_]:
            """The rows that share one of their (sides, rows) numbers across the split."""
            if not in_folds:
                trained = np.isin(numbers, numbers[:, splits == "train"]).any(0)
                return np.asarray(trained & (splits == "test"))
            count = len(splits)
            groups_of_each = np.bincount(np.unique(numbers * count + self.groups) // count)
            return np.asarray((groups_of_each[numbers] > 1).any(0))

        kinds = {
            "their text": self.texts[None],
            "their text, apart from punctuation,": _whole_examples(self._words)[None],
            "their group": self.groups[None],
            "one text": self._words,
        }
        told = np.zeros(len(splits), bool)
        for what, numbers in kinds.items():
            leaked = leaks(numbers) & ~told
            told |= leaked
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
        """How to group by the side of the pairs that leaks most, if we make the split."""
        if len(set(self._records.columns["split"])) > 1 and "folds" not in self._task.options:
            return ""
        side = int(np.argmax([leaks(each[None]).sum() for each in self._words]))
        return f" Keep such rows together with FILE@group={self._records.names[TEXT_ROLES[side]]}."
