"""Rates each variant against the best, on dev data alone, and orders variants by cost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.comparison import Gap, compare
from layerprobe.recommend.variant_costs import VariantCost, VariantName

BEST, AS_GOOD, UNSURE = "best", "as good", "cannot tell"
LOWER, WORSE = "lower, perhaps within tolerance", "clearly worse"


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

    def rated(self, *ratings: str) -> list[VariantName]:
        """Return the variants that have one of these ratings."""
        return [name for name, rating in self.ratings.items() if rating in ratings]


def rank_variants(cells: Sequence[ScoredCell], tolerance: float) -> TaskRanking | None:
    """Rate the cells of one task. Return None if none has a dev score above chance."""
    scores = {cell: cell.dev for cell in cells if cell.dev is not None}
    if not any(cell.beats_chance("dev") for cell in scores):
        return None
    best, comparison = max(scores, key=scores.__getitem__), compare(list(scores), "dev")
    gaps = {name_of(cell): comparison.gap(cell, best) for cell in scores if cell is not best}
    named = {name_of(cell): cell for cell in scores}
    ratings = {name: rate_gap(gaps[name], tolerance) if name in gaps else BEST for name in named}
    return TaskRanking(named, name_of(best), gaps, ratings)


def by_cost(
    names: Iterable[VariantName], costs: Mapping[VariantName, VariantCost]
) -> list[VariantName]:
    """Sort variants, cheapest first, keeping the order of ties.

    Encoders that were not timed come last, each with its variants in order of depth.
    """

    def sort_key(name: VariantName) -> tuple[str, float, int, int]:
        cost = costs[name]
        return _cost_group(name, cost), cost.seconds or 0, cost.depth, cost.vector_count

    return sorted(names, key=sort_key)


def cheapest(
    names: Iterable[VariantName], costs: Mapping[VariantName, VariantCost]
) -> list[VariantName]:
    """Return the cheapest timed variant, and the shallowest of each encoder that was not timed.

    Depths cannot be compared between encoders. Of variants that cost the same, the first is taken.
    """
    found: dict[str, VariantName] = {}
    for name in by_cost(names, costs):
        found.setdefault(_cost_group(name, costs[name]), name)
    return list(found.values())


def _cost_group(name: VariantName, cost: VariantCost) -> str:
    """Return a key that is shared by the variants whose costs can be compared."""
    return name.encoder if cost.seconds is None else ""
