"""Which variants are as good as the best, by dev data alone, and which of those is cheapest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.comparison import Gap, compare
from layerprobe.recommend.candidates import Candidate, VariantName

BEST, AS_GOOD, UNSURE = "best", "as good", "cannot tell"
LOWER, WORSE = "lower, perhaps within tolerance", "clearly worse"


def name_of(cell: ScoredCell) -> VariantName:
    """The variant that was scored."""
    return VariantName(cell.encoder, cell.layers, cell.pooling)


def verdict(gap: Gap, tolerance: float) -> str:
    """`gap` is a variant less the best. Failing to find a loss does not make it as good."""
    if gap.low >= -tolerance:
        return AS_GOOD
    if gap.high < -tolerance:
        return WORSE
    return LOWER if gap.high < 0 else UNSURE


@dataclass(frozen=True)
class TaskRanking:
    """The variants that have a dev score on one task."""

    cells: Mapping[VariantName, ScoredCell]
    best: VariantName
    gaps: Mapping[VariantName, Gap]
    """Each of the others less the best."""
    verdicts: Mapping[VariantName, str]

    def judged(self, *verdicts: str) -> list[VariantName]:
        """Those with one of these verdicts."""
        return [name for name, each in self.verdicts.items() if each in verdicts]


def rank_variants(cells: Sequence[ScoredCell], tolerance: float) -> TaskRanking | None:
    """One task's cells; None if none has a dev score above chance."""
    scores = {cell: cell.dev for cell in cells if cell.dev is not None}
    if not any(cell.beats_chance("dev") for cell in scores):
        return None
    best, comparison = max(scores, key=scores.__getitem__), compare(list(scores), "dev")
    gaps = {name_of(cell): comparison.gap(cell, best) for cell in scores if cell is not best}
    named = {name_of(cell): cell for cell in scores}
    verdicts = {name: verdict(gaps[name], tolerance) if name in gaps else BEST for name in named}
    return TaskRanking(named, name_of(best), gaps, verdicts)


def by_cost(
    names: Iterable[VariantName], candidates: Mapping[VariantName, Candidate]
) -> list[VariantName]:
    """Cheapest first. Encoders without times follow, each in order of depth. Ties keep theirs."""

    def cost(name: VariantName) -> tuple[str, float, int, int]:
        each = candidates[name]
        return _scale(name, each), each.seconds or 0, each.depth, each.pieces

    return sorted(names, key=cost)


def cheapest(
    names: Iterable[VariantName], candidates: Mapping[VariantName, Candidate]
) -> list[VariantName]:
    """One of those that were timed, and one for each encoder that was not: depths do not compare.

    Of variants that cost the same, the first is taken.
    """
    found: dict[str, VariantName] = {}
    for name in by_cost(names, candidates):
        found.setdefault(_scale(name, candidates[name]), name)
    return list(found.values())


def _scale(name: VariantName, candidate: Candidate) -> str:
    return name.encoder if candidate.seconds is None else ""
