"""Rates each variant against the best, on dev data alone, and orders variants by cost."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.comparison import Gap, compare
from layerprobe.recommend.variant_costs import VariantCost, VariantName

BEST, AS_GOOD, UNSURE = "best", "as good", "cannot tell"
LOWER, WORSE = "lower, perhaps within tolerance", "clearly worse"
_ROUNDING = 1e-4  # so that a loss of exactly the tolerance is within it, even in float32


def name_of(cell: ScoredCell) -> VariantName:
    """Return the labels of the variant that a cell scored."""
    return VariantName(cell.encoder, cell.layers, cell.pooling)


def rate_gap(gap: Gap, tolerance: float) -> str:
    """Rate a variant by `gap`, its dev score minus the best one.

    It is as good only if the interval rules out a loss of more than `tolerance`. Failing to find a
    loss is not enough.
    """
    if gap.low >= -tolerance:
        return AS_GOOD
    if gap.high < -tolerance:
        return WORSE
    return LOWER if gap.high < 0 else UNSURE


@dataclass(frozen=True)
class TaskRanking:
    """The variants that have a dev score on one task, each rated against the best."""

    cells: Mapping[VariantName, ScoredCell]
    best: VariantName
    gaps: Mapping[VariantName, Gap]
    """Each other variant's dev score minus the best one."""
    ratings: Mapping[VariantName, str]
    tolerance: float

    @property
    def as_good(self) -> list[VariantName]:
        """The best variant, and those whose interval rules out a loss beyond the tolerance."""
        return [name for name, rating in self.ratings.items() if rating in (BEST, AS_GOOD)]

    @property
    def likely_as_good(self) -> list[VariantName]:
        """The variants whose measured loss is within the tolerance, whatever its interval."""
        floor = -self.tolerance - _ROUNDING
        return [name for name in self.cells if name == self.best or self.gaps[name].value >= floor]


def rank_variants(cells: Sequence[ScoredCell], tolerance: float) -> TaskRanking | None:
    """Rate the cells of one task. Return None if none has a dev score above chance."""
    scores = {cell: cell.dev for cell in cells if cell.dev is not None}
    if not any(cell.beats_chance("dev") for cell in scores):
        return None
    best, comparison = max(scores, key=scores.__getitem__), compare(list(scores), "dev")
    gaps = {name_of(cell): comparison.gap(cell, best) for cell in scores if cell is not best}
    named = {name_of(cell): cell for cell in scores}
    ratings = {name: rate_gap(gaps[name], tolerance) if name in gaps else BEST for name in named}
    return TaskRanking(named, name_of(best), gaps, ratings, tolerance)


def as_good_on_all(rankings: Sequence[TaskRanking]) -> list[VariantName]:
    """Return the variants that are as good as the best on every task, highest on dev first."""
    return _on_all([ranking.as_good for ranking in rankings], rankings)


def runners_up(
    rankings: Sequence[TaskRanking], costs: Mapping[VariantName, VariantCost]
) -> list[VariantName]:
    """Return the cheapest variant whose likely loss is within the tolerance on every task.

    It is left out unless it is cheaper than all that are shown to be as good. As in `cheapest`,
    each encoder that was not timed may have one of its own.
    """
    good = as_good_on_all(rankings)
    likely = _on_all([ranking.likely_as_good for ranking in rankings], rankings)
    return [name for name in cheapest([*good, *likely], costs) if name not in good]


def _on_all(
    names_by_task: Sequence[Sequence[VariantName]], rankings: Sequence[TaskRanking]
) -> list[VariantName]:
    """Return the variants that every task lists, highest on dev first."""
    if not names_by_task:
        return []
    first, *others = names_by_task
    shared = [name for name in first if all(name in names for names in others)]
    return sorted(shared, key=lambda name: -sum(task.cells[name].dev or 0 for task in rankings))


def by_cost(
    names: Iterable[VariantName], costs: Mapping[VariantName, VariantCost]
) -> list[VariantName]:
    """Sort variants, cheapest first, keeping the order of ties.

    Encoders that were not timed come last, each with its variants in order of depth. Where size
    counts first, that holds among the variants of one size.
    """

    def sort_key(name: VariantName) -> tuple[float, str, float, int, float, int]:
        cost = costs[name]
        size = cost.size or math.inf
        time = _time_group(name, cost), cost.seconds or 0, cost.depth
        return size if cost.size_first else 0, *time, size, cost.vector_count

    return sorted(names, key=sort_key)


def cheapest(
    names: Iterable[VariantName], costs: Mapping[VariantName, VariantCost]
) -> list[VariantName]:
    """Return the cheapest timed variant, and the shallowest of each encoder that was not timed.

    Depths cannot be compared between encoders. Sizes can, so where they count first, there is only
    the smallest. Of variants that cost the same, the first is taken.
    """
    found: dict[str, VariantName] = {}
    for name in by_cost(names, costs):
        found.setdefault(_cost_group(name, costs[name]), name)
    return list(found.values())


def smallest(
    names: Iterable[VariantName], costs: Mapping[VariantName, VariantCost]
) -> VariantName | None:
    """Return the cheapest variant among the smallest, or None if no size is known."""
    sized = [name for name in by_cost(names, costs) if costs[name].size]
    return min(sized, key=lambda name: costs[name].size or 0, default=None)


def _cost_group(name: VariantName, cost: VariantCost) -> str:
    """Return a key that is shared by the variants whose costs can be compared."""
    return "" if cost.size_first and cost.size else _time_group(name, cost)


def _time_group(name: VariantName, cost: VariantCost) -> str:
    """Return a key that is shared by the variants whose times, or else depths, can be compared."""
    return name.encoder if cost.seconds is None else ""
