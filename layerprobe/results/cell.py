"""Defines a cell, which is one variant of one encoder on one task, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

from layerprobe.pooling.token_steps import SPAN_STEP

SEED_ROLE = "seed"
"""The role of a cell that repeats a result under a further seed."""


@dataclass(frozen=True)
class Cell:
    """The identity of a cell: its key, and the labels that it has in this run."""

    key: str
    """A hash of the store, the data, the variant, the protocol and the seed."""
    encoder: str
    layers: str
    pooling: str
    task: str
    protocol: str
    metric: str
    """The task's main metric."""
    data: str
    """'official', 'unofficial', 'synthetic' or 'own'."""
    limit: int | None
    seed: int
    comparable: bool
    """Whether it compares with published scores: all the official data, a published protocol."""
    role: str
    """Empty for a main cell. Else `SEED_ROLE` or a control's name, with the main cell's labels."""


def shared_labels(pooling: str) -> tuple[str, str, str]:
    """Return the encoder, layers and pooling of the shared controls that serve this pooling.

    Spans and whole texts each have their own, since a control sees what the variant sees.
    """
    return "", "", SPAN_STEP if SPAN_STEP in pooling.split("/") else ""


class TransferInfo(NamedTuple):
    """What run.json says of a task of `--test-on`, under that task's `transfer`."""

    source: str
    """The task that trained the probes, and whose dev data chooses among them."""
    target: str
    """The table that they were tested on."""
    rows: str
    """'test' if that was the target's test split, or 'all'."""
    target_as_source: str | None
    """The target's name among the sweep's own tasks, if it is one of them."""


class CellResult(NamedTuple):
    """Everything that is saved of a scored cell. It is small, and can be pickled."""

    cell: Cell
    metrics: Mapping[str, float]
    details: Mapping[str, object]
    predictions: pd.DataFrame
    arrays: Mapping[str, NDArray[Any]]
