"""Defines the one probe that stands for a variant, which is saved and scored on other tables."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any, NamedTuple

from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.probes.fit_types import FittedProbe


class FinalProbe(NamedTuple):
    """The probe that was tested, or under cross-validation one that was refitted on all rows."""

    fitted: FittedProbe
    train: Ints
    """The examples that it, and any fitted pooling, learned from."""
    penalty: float
    is_refitted: bool = False
    """If so, it has seen the rows that were tested, and the task's scores are the folds'."""
    offset: float = 0.0
    scale: float = 1.0
    """A regressor learns (label - offset) / scale."""
    thresholds: NDArray[Any] | None = None
    """(labels,) in a multi-label task, where a label is predicted if its score is above its own."""

    def scores(self, rows: Ints) -> NDArray[Any]:
        """Return (rows, classes) scores, or (rows,) numbers on the scale of the labels."""
        found = self.fitted.scores(rows)
        return found if found.ndim == 2 else self.offset + self.scale * found


def middle_penalty(chosen: Sequence[float | None]) -> float:
    """Return the penalty for a refit on all rows: the median of those that the folds chose."""
    return median_low(penalty for penalty in chosen if penalty is not None)
