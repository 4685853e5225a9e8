"""A table as an encoder consults it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.core.ragged import Strings
from layerprobe.encoders.vectors.tables import VectorTable


@dataclass(frozen=True)
class Lexicon:
    """Which words have a vector, and what it is."""

    table: VectorTable
    twin: tuple[int, int] | None = None
    """For random vectors: the seed, and a number that tells an encoder's tables apart."""
    lowercase: bool = False
    limit: int | None = None
    """How many of the first rows count."""
    always: Collection[str] = ()
    """Words that count wherever they lie."""

    def _rows(self, words: Sequence[str]) -> NDArray[np.int64]:
        keys = [word.lower() for word in words] if self.lowercase else words
        rows = self.table.find(keys, self.limit)
        late = [i for i, key in enumerate(keys) if key in self.always and rows[i] < 0]
        rows[late] = self.table.find([keys[i] for i in late])
        return rows

    def knows(self, words: Sequence[str]) -> NDArray[np.bool_]:
        """(words,)"""
        return self._rows(words) >= 0

    def covers(self, text: Strings) -> NDArray[np.bool_]:
        """(items,) whether each word of the text has a vector."""
        return self.knows(text.vocabulary)[text.ids]

    def vectors(self, words: Sequence[str]) -> Tensor:
        """(words, width) in float32, with zeros for the unknown."""
        rows, width = self._rows(words), self.table.vectors.shape[1]
        vectors = np.zeros((len(words), width), np.float32)
        known = np.flatnonzero(rows >= 0)
        if self.twin is None:
            known = known[np.argsort(rows[known])]  # so that the disk is read in order
            vectors[known] = self.table.vectors[rows[known]]
        else:
            for place in known:
                generator = np.random.default_rng([*self.twin, int(rows[place])])
                vectors[place] = generator.standard_normal(width, np.float32)
        return torch.from_numpy(vectors)


def twin_of(seed: int | None, table: int = 0) -> tuple[int, int] | None:
    """`Lexicon.twin` for an encoder's seed."""
    return None if seed is None else (seed, table)
