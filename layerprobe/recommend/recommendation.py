"""Defines what `Results.recommend` returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd


class RecommendedVariant(NamedTuple):
    """A variant that `recommend` names, by its labels in results.csv."""

    encoder: str
    layers: str
    pooling: str
    export_arguments: dict[str, Any] | None
    """All that `layerprobe.export` needs but `out`, or None if it cannot be exported."""


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation:
    """The variant to ship, and the evidence. Printing it gives what the command prints.

    Tasks on which nothing can be chosen, such as those without dev data, do not count. Encoders
    that could not be timed come after all others, each with its variants in order of depth.

    Attributes:
        choice: The cheapest variant that is shown to be as good as the best on every task, or None.
        runner_up: The cheapest variant whose likely loss is within the tolerance on every task, or
            None if that is no cheaper than `choice`. A larger loss is not ruled out.
        table: A row for each task and variant, cheapest first. `gap` is the dev score minus the
            best one, with the 95% interval `ci_low` to `ci_high`.
    """

    choice: RecommendedVariant | None
    runner_up: RecommendedVariant | None
    table: pd.DataFrame
    _text: str

    def __repr__(self) -> str:
        return self._text
