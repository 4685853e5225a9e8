"""Choosing a variant on dev, and finding those that test cannot tell from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.comparison import Comparison, compare
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import from_frame


@dataclass(frozen=True)
class Choice:
    """Among variants on one task. The three lists set the others against `best`, on test."""

    best: ScoredCell
    """The highest on dev, the first of them in a tie; or unless `on_dev`, the highest on test."""
    on_dev: bool
    """False if the task has no dev data, so that nothing is chosen."""
    tied: list[ScoredCell]
    worse: list[ScoredCell]
    better: list[ScoredCell]
    comparison: Comparison
    held_out: float | None
    """Under cross-validation, where one fold's dev examples are another's test examples: the test
    score when the variant is chosen anew within each fold."""

    @property
    def stands_out(self) -> bool:
        """Whether the evidence supports naming a best variant."""
        return bool(self.worse) and self.above_chance and not self.best.under_trained

    @property
    def above_chance(self) -> bool:
        """Whether the best variant's test score is."""
        return self.best.beats_chance()

    @property
    def testable(self) -> bool:
        """False if no gap has an interval, as when all the test rows are one group."""
        gaps = [self.comparison.gap(self.best, cell) for cell in self.tied]
        return bool(self.worse or self.better) or not all(np.isnan(gap.low) for gap in gaps)


def choose(cells: Sequence[ScoredCell]) -> Choice | None:
    """None if no score is defined."""
    cells = [cell for cell in cells if not np.isnan(cell.test.value)]
    if not cells:
        return None
    on_dev = any(cell.dev is not None for cell in cells)
    scores = np.array([cell.dev if on_dev else cell.test.value for cell in cells], float)
    best, comparison = cells[np.nan_to_num(scores, nan=-np.inf).argmax()], compare(cells)
    gaps = {cell: comparison.gap(best, cell) for cell in cells if cell is not best}
    tied = [cell for cell, gap in gaps.items() if not gap.clear]
    worse = [cell for cell, gap in gaps.items() if gap.low > 0]
    better = [cell for cell, gap in gaps.items() if gap.high < 0]
    return Choice(best, on_dev, tied, worse, better, comparison, _held_out(cells))


def _held_out(cells: Sequence[ScoredCell]) -> float | None:
    folds = cells[0].folds
    if not folds or len(cells) == 1:
        return None
    scores = [[cell.estimates[name].value for cell in cells] for name in folds]
    winners = [cells[i] for i in np.nan_to_num(scores, nan=-np.inf).argmax(1)]
    tables = {cell: cell.predictions().query("split == 'test'") for cell in set(winners)}
    if len({tuple(table["fold"]) for table in tables.values()}) > 1:  # runs with other seeds
        return None
    pieces = [tables[cell][tables[cell]["fold"] == fold] for fold, cell in enumerate(winners)]
    return float(Measure(cells[0].metric).draws(from_frame(pd.concat(pieces))["test"]).values[0])
