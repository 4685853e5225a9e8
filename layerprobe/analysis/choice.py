"""Chooses the best variant on dev, and tests the others against it on test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from layerprobe.analysis.cells import Score, ScoredCell
from layerprobe.analysis.comparison import Comparison, compare_with_chosen
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import from_frame


class FoldChoices(NamedTuple):
    """The outcome of choosing a variant anew within each fold of cross-validation."""

    test: Score
    chosen: list[ScoredCell]
    """Those that some fold chose, each once."""


@dataclass(frozen=True)
class VariantChoice:
    """The variant that is chosen for one task, and how the others compare with it on test.

    `worse` and `better` differ significantly from `best`, and `tied` do not.
    """

    best: ScoredCell
    """The first with the highest dev score, or with the highest test score unless `on_dev`."""
    on_dev: bool
    """False if the task has no dev data, so that nothing is chosen."""
    tied: list[ScoredCell]
    worse: list[ScoredCell]
    better: list[ScoredCell]
    comparison: Comparison
    in_folds: FoldChoices | None
    """Only cross-validation has these, since there one fold's dev examples are another's test
    examples."""

    @property
    def held_out(self) -> float | None:
        """The test score when the variant is chosen anew within each fold, if there are folds."""
        return self.in_folds.test.value if self.in_folds else None

    @property
    def stands_out(self) -> bool:
        """Whether `best` significantly beats another, is above chance and is not under-trained."""
        return bool(self.worse) and self.above_chance and not self.best.under_trained

    @property
    def above_chance(self) -> bool:
        """Whether the best variant's test score is above chance."""
        return self.best.beats_chance()

    @property
    def testable(self) -> bool:
        """Whether any gap has an interval. None has if all the test rows are one group."""
        gaps = [self.comparison.gap(self.best, cell) for cell in self.tied]
        return bool(self.worse or self.better) or not all(np.isnan(gap.low) for gap in gaps)


def choose_variant(cells: Sequence[ScoredCell]) -> VariantChoice | None:
    """Choose among the variants of one encoder on one task. Return None if no score is defined."""
    if cells and cells[0].transfer and not _source_can_choose(cells):
        return None
    cells = [cell for cell in cells if not np.isnan(cell.test.value)]
    if not cells:
        return None
    on_dev = any(cell.dev is not None for cell in cells)
    scores = np.array([cell.dev if on_dev else cell.test.value for cell in cells], float)
    best = cells[np.nan_to_num(scores, nan=-np.inf).argmax()]
    comparison = compare_with_chosen(cells, [best])
    gaps = {cell: comparison.gap(best, cell) for cell in cells if cell is not best}
    tied = [cell for cell, gap in gaps.items() if not gap.significant]
    worse = [cell for cell, gap in gaps.items() if gap.low > 0]
    better = [cell for cell, gap in gaps.items() if gap.high < 0]
    return VariantChoice(best, on_dev, tied, worse, better, comparison, _choose_in_folds(cells))


def _source_can_choose(cells: Sequence[ScoredCell]) -> bool:
    """Return whether the source's dev data prefers a variant, and that has a score on the target.

    To fall back on another variant would let the target choose.
    """
    scores = {cell: cell.dev for cell in cells if cell.dev is not None}
    return bool(scores) and not np.isnan(max(scores, key=scores.__getitem__).test.value)


def _choose_in_folds(cells: Sequence[ScoredCell]) -> FoldChoices | None:
    """Choose a variant within each fold, if there are folds, and score those choices together."""
    folds = cells[0].folds
    if not folds or len(cells) == 1:
        return None
    scores = [[cell.scores[name].value for cell in cells] for name in folds]
    winners = [cells[i] for i in np.nan_to_num(scores, nan=-np.inf).argmax(1)]
    tables = {cell: cell.predictions().query("split == 'test'") for cell in set(winners)}
    if len({tuple(table["fold"]) for table in tables.values()}) > 1:  # runs with other seeds
        return None
    pieces = [tables[cell][tables[cell]["fold"] == fold] for fold, cell in enumerate(winners)]
    draws = Measure(cells[0].metric).draws(from_frame(pd.concat(pieces))["test"])
    score = Score(float(draws.values[0]), *draws.interval())
    return FoldChoices(score, [cell for cell in cells if cell in tables])
