"""A cell is one variant of one encoder on one task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

SEED_ROLE = "seed"
"""The role of a cell that repeats a result under a further seed."""


@dataclass(frozen=True)
class Cell:
    """A cell's key, and the labels that it has in this run."""

    key: str
    """Covers the store, the data, the variant, the protocol and the seed."""
    encoder: str
    layers: str
    pooling: str
    task: str
    protocol: str
    metric: str
    """The task's main one."""
    data: str
    """'official', 'unofficial', 'synthetic' or 'own'."""
    limit: int | None
    seed: int
    comparable: bool
    """With published scores: the official data, whole, under a published protocol."""
    role: str
    """Empty for a result. Else `SEED_ROLE` or a control, with the labels of the result it tests."""


class CellResult(NamedTuple):
    """All that is saved of a cell. It is small, and can be pickled."""

    cell: Cell
    metrics: Mapping[str, float]
    details: Mapping[str, object]
    predictions: pd.DataFrame
    arrays: Mapping[str, NDArray[Any]]
