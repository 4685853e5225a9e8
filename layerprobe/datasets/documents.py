"""Holds the corpus of a search task, and which of its documents are relevant to each query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from layerprobe.core.hashing import digest
from layerprobe.core.ragged import Ints

_TEXTS_PER_DIGEST = 4096


@dataclass(frozen=True)
class Documents:
    """The documents that a task's queries search, in file order, with the relevance judgements."""

    ids: Sequence[str]
    texts: Sequence[str]
    query_ids: Sequence[str]
    """One for each of the task's examples."""
    relevant: Sequence[Mapping[str, int]]
    """For each query, the grade of each relevant document, by id. Grades are 1 or more. A
    document that the corpus lacks is still here, as in trec_eval."""
    skips_same_id: bool = False
    """Whether a query never finds the document that has its own id."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def by_id(self) -> Ints:
        """(documents,) their positions, sorted by id. Of two that tie, the later ranks first."""
        return np.array(sorted(range(len(self.ids)), key=self.ids.__getitem__), np.int64)

    @cached_property
    def key(self) -> str:
        """A digest of all its content."""
        pieces = [
            digest([list(column[start : start + _TEXTS_PER_DIGEST]) for column in self._columns])
            for start in range(0, len(self.ids), _TEXTS_PER_DIGEST)
        ]
        judged = [sorted(grades.items()) for grades in self.relevant]
        return digest([pieces, list(self.query_ids), judged, self.skips_same_id])

    @property
    def _columns(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.ids, self.texts

    def sample(self, size: int, seed: int) -> Ints:
        """Return the positions of up to `size` random documents, whatever the file's order."""
        chosen = np.random.RandomState(seed).permutation(len(self.ids))[:size]
        return self.by_id[np.sort(chosen)]

    def best_texts(self) -> list[str]:
        """Return the text of each query's most relevant document, or '' if the corpus has none."""
        wanted = {name for grades in self.relevant for name in grades}
        texts = {name: text for name, text in zip(*self._columns, strict=True) if name in wanted}
        found = []
        for grades in self.relevant:
            present = [name for name in grades if name in texts]
            found.append(texts[max(present, key=grades.__getitem__)] if present else "")
        return found

    def subsample(self, queries: Ints, others: int, seed: int) -> "Documents":
        """Return just these queries, the documents relevant to them, and `others` more."""
        relevant = [self.relevant[query] for query in queries]
        wanted = {name for grades in relevant for name in grades}
        is_kept = np.array([name in wanted for name in self.ids])
        rest = self.by_id[~is_kept[self.by_id]]
        is_kept[np.random.RandomState(seed).permutation(rest)[:others]] = True
        kept = np.flatnonzero(is_kept).tolist()
        return replace(
            self,
            ids=[self.ids[position] for position in kept],
            texts=[self.texts[position] for position in kept],
            query_ids=[self.query_ids[query] for query in queries],
            relevant=relevant,
        )
