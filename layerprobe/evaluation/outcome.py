"""What every validation scheme gives."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples

Item = TypeVar("Item")


@dataclass(frozen=True)
class Outcome:
    """One variant's result on one task."""

    variant: int
    metrics: dict[str, float]
    """Named and scaled as in results.csv. NaN is an undefined score."""
    predictions: Mapping[str, tuple[Ints, NDArray[Any]]]
    """For each split: examples, and what was predicted for them."""
    penalty: float | None = None
    """The one that won, if there was a single choice."""
    notes: list[str] = field(default_factory=list)
    mix: NDArray[np.float64] | None = None
    """The winning probe's; under nested validation, the mean over the outer folds."""

    def prediction_rows(self, examples: Examples) -> list[tuple[Any, ...]]:
        """By source row: that row, split, label, prediction, and a word's sentence and form."""
        rows: list[tuple[Any, ...]] = []
        for split, (which, predicted) in self.predictions.items():
            columns = [examples.labels[which], predicted]
            if examples.classes:
                columns = [np.array(examples.classes)[column] for column in columns]
            source, (gold, found) = (
                examples.source_rows[which].tolist(),
                (c.tolist() for c in columns),
            )
            words = examples.words
            more = [words.sentence[which].tolist(), words.forms[which]] if words else []
            rows += zip(source, [split] * len(which), gold, found, *more, strict=True)
        return sorted(rows, key=lambda row: row[0])


def in_groups(
    items: Iterable[Item], key: Callable[[Item], Hashable], size: int
) -> Iterator[list[Item]]:
    """Yield the items of each key together, as soon as `size` of them have come."""
    waiting: defaultdict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        waiting[key(item)].append(item)
        if len(waiting[key(item)]) == size:
            yield waiting.pop(key(item))
