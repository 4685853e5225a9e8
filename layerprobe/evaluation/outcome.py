"""What every validation scheme gives."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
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
    extra: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    """Further columns of the predictions, each by split."""
    folds: Sequence[Mapping[str, float]] = ()
    """Under cross-validation, each outer fold's dev scores."""
    converged: bool = True
    """False if a probe that was tested had stopped at its solver's iteration limit."""

    def columns(self, examples: Examples) -> dict[str, NDArray[Any]]:
        """The predictions as they are saved: by source row, with classes under their names."""
        which, found = map(np.concatenate, zip(*self.predictions.values(), strict=True))
        sizes = [len(rows) for rows, _ in self.predictions.values()]
        columns = {
            "row": examples.source_rows[which],
            "split": np.repeat(list(self.predictions), sizes),
            "label": examples.labels[which],
            "prediction": found if found.dtype.kind != "f" else found.astype(float),
        }
        if examples.words:
            columns |= {"sentence": examples.words.sentence[which]}
            columns |= {"word": examples.words.forms[which]}
        if examples.groups is not None:
            columns["group"] = examples.groups[which]
        for name, by_split in self.extra.items():
            columns[name] = np.concatenate([by_split[split] for split in self.predictions])
        for name in {"label", "prediction", "baseline"} & set(columns) if examples.classes else ():
            columns[name] = np.array(examples.classes, object)[columns[name]]
        order = np.argsort(columns["row"], kind="stable")
        return {name: column[order] for name, column in columns.items()}


def in_groups(
    items: Iterable[Item], key: Callable[[Item], Hashable], size: int
) -> Iterator[list[Item]]:
    """Yield the items of each key together, as soon as `size` of them have come."""
    waiting: defaultdict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        waiting[key(item)].append(item)
        if len(waiting[key(item)]) == size:
            yield waiting.pop(key(item))
