"""Looking words up in a table of vectors, under an encoder's options."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Strings
from layerprobe.encoders.vectors.tables import VectorTable

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Lexicon:
    """A table of word vectors, with an encoder's rules for looking words up in it."""

    table: VectorTable
    random_seed: tuple[int, int] | None = None
    """If set, the vectors are random. It is a seed, and the table's number within the encoder."""
    lowercase: bool = False
    limit: int | None = None
    """If set, only this many of the table's first rows are used."""
    always: Collection[str] = ()
    """Words that are used even if they lie beyond `limit`."""

    def _rows(self, words: Sequence[str]) -> NDArray[np.int64]:
        """Return each word's row in the table, (words,), or -1 if it has none."""
        keys = [word.lower() for word in words] if self.lowercase else words
        rows = self.table.find(keys, self.limit)
        exempt = [i for i, key in enumerate(keys) if key in self.always and rows[i] < 0]
        rows[exempt] = self.table.find([keys[i] for i in exempt])
        return rows

    def knows(self, words: Sequence[str]) -> NDArray[np.bool_]:
        """Return whether each word has a vector, (words,)."""
        return self._rows(words) >= 0

    def covers(self, text: Strings) -> NDArray[np.bool_]:
        """Return whether each running word of `text` has a vector, (tokens,)."""
        return self.knows(text.vocabulary)[text.ids]

    def vectors(self, words: Sequence[str]) -> Tensor:
        """Return the words' vectors, (words, width) in float32, with zeros for unknown words."""
        rows, width = self._rows(words), self.table.vectors.shape[1]
        vectors = np.zeros((len(words), width), np.float32)
        known = np.flatnonzero(rows >= 0)
        if self.random_seed is None:
            known = known[np.argsort(rows[known])]  # so that the disk is read in order
            vectors[known] = self.table.vectors[rows[known]]
        else:
            for i in known:
                rng = np.random.default_rng([*self.random_seed, int(rows[i])])
                vectors[i] = rng.standard_normal(width, np.float32)
        return torch.from_numpy(vectors)


def table_seed(seed: int | None, table: int = 0) -> tuple[int, int] | None:
    """Return the `Lexicon.random_seed` of an encoder's table, or None for trained vectors."""
    return None if seed is None else (seed, table)
