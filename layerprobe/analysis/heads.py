"""Picks the best attention heads, for the figures and tables that have no room for hundreds."""

import math
from collections.abc import Sequence

import pandas as pd

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.core.layer_spec import split_head
from layerprobe.results.reading import Run

BEST_HEADS_NOTE = "Only the best heads are shown; results.csv and the report's head maps have all."
_MOST_HEADS = 12


def best_first(cells: Sequence[ScoredCell]) -> list[ScoredCell]:
    """Sort one task's cells by dev score, or by test score if none has one. Ties stay in order."""
    on_dev = any(cell.dev is not None for cell in cells)

    def sort_key(cell: ScoredCell) -> float:
        score = cell.dev if on_dev else cell.test.value
        return math.inf if score is None or math.isnan(score) else -score

    return sorted(cells, key=sort_key)


def with_best_heads(cells: Sequence[ScoredCell]) -> list[ScoredCell]:
    """Return the cells without all but about a dozen of each encoder's heads, in the same order.

    Each task picks an equal share of them, at least one. A head that is picked stays on all tasks.
    """
    heads: dict[str, dict[str, list[ScoredCell]]] = {}
    for cell in cells:
        if split_head(cell.layers):
            heads.setdefault(cell.encoder, {}).setdefault(cell.task, []).append(cell)
    kept = set()
    for by_task in heads.values():
        are_few = all(len(of_task) <= _MOST_HEADS for of_task in by_task.values())
        share = _MOST_HEADS if are_few else math.ceil(_MOST_HEADS / len(by_task))
        for of_task in by_task.values():
            kept |= {_labels(cell) for cell in best_first(of_task)[:share]}
    return [cell for cell in cells if not split_head(cell.layers) or _labels(cell) in kept]


def scores_with_best_heads(run: Run) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of `run.scores` that `with_best_heads` keeps, and a note if any are cut."""
    scores = run.scores()
    if not any(map(split_head, scores.index.get_level_values("layers"))):
        return scores, []
    kept = scores.index.isin([_labels(cell) for cell in with_best_heads(scored_cells(run))])
    return scores[kept], [] if kept.all() else [BEST_HEADS_NOTE]


def _labels(cell: ScoredCell) -> tuple[str, str, str]:
    return cell.encoder, cell.layers, cell.pooling
