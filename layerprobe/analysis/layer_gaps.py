"""Compares two encoders on a task layer by layer, with paired tests corrected over those gaps."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.comparison import Gap, compare_pairs
from layerprobe.core.layer_spec import split_layer_number


class LayerGap(NamedTuple):
    """The test score of one encoder's layer, `a`, minus that of the other's matching layer, `b`."""

    a: ScoredCell
    b: ScoredCell
    gap: Gap

    @property
    def winner(self) -> ScoredCell:
        """The one with the higher test score."""
        return self.a if self.gap.value > 0 else self.b

    @property
    def loser(self) -> ScoredCell:
        """The other one."""
        return self.b if self.gap.value > 0 else self.a

    @property
    def is_clear(self) -> bool:
        """Whether the gap is significant, and cannot come from under-training alone."""
        return bool(self.gap.significant) and not (self.a.under_trained or self.b.under_trained)


def layer_gaps(first: Sequence[ScoredCell], second: Sequence[ScoredCell]) -> list[LayerGap]:
    """Return the gaps between two encoders' numbered layers on one task, by pooling and depth.

    Each pooling that both have is compared with itself. If they share none, the first of each is
    taken. The intervals hold for all the gaps at once.
    """
    of_a, of_b = _by_pooling(first), _by_pooling(second)
    if not (of_a and of_b):
        return []
    poolings = [(pooling, pooling) for pooling in of_a if pooling in of_b]
    depths = encoder_depth(first) or 0, encoder_depth(second) or 0
    pairs = []
    for pooling_a, pooling_b in poolings or [(next(iter(of_a)), next(iter(of_b)))]:
        a, b = of_a[pooling_a], of_b[pooling_b]
        pairs += [(a[i], b[j]) for i, j in matching_layers(a, b, *depths)]
    if not pairs:
        return []
    return [LayerGap(a, b, gap) for (a, b), gap in zip(pairs, compare_pairs(pairs), strict=True)]


def matching_layers(
    first: Collection[int], second: Collection[int], first_depth: int, second_depth: int
) -> list[tuple[int, int]]:
    """Pair the scored layers of two encoders by their share of each one's depth.

    Each layer of the shallower gets the deeper one's nearest, or of two the earlier, if that is
    less than half of one of its own layers away. Equal depths thus pair equal numbers. An encoder
    with only a layer 0, such as word vectors, is paired with every layer of the other.
    """
    if first_depth > second_depth:
        return [(i, j) for j, i in matching_layers(second, first, second_depth, first_depth)]
    if first_depth == 0:
        return [(0, j) for j in sorted(second)]
    pairs = []
    for i in sorted(first):
        distance, nearest = min((abs(j * first_depth - i * second_depth), j) for j in second)
        if 2 * distance < second_depth:
            pairs.append((i, nearest))
    return pairs


def encoder_depth(cells: Sequence[ScoredCell]) -> int | None:
    """Return the number of the last layer of the cells' encoder, or None if no layer has a number.

    Runs of release 0.1 do not list an encoder's layers, so the last one scored stands in.
    """
    layers = {cell.layers for cell in cells}
    for run in {cell.run for cell in cells}:
        encoder = run.info["encoders"].get(cells[0].encoder, {})
        layers.update(encoder.get("anatomy", {}).get("widths", ()))
    numbers = [number for number, _ in map(split_layer_number, layers) if number is not None]
    return max(numbers, default=None)


def _by_pooling(cells: Sequence[ScoredCell]) -> dict[str, dict[int, ScoredCell]]:
    """Return the cells of numbered layers that have a test score, by pooling and number."""
    found: dict[str, dict[int, ScoredCell]] = {}
    for cell in cells:
        if cell.layers.isdecimal() and not math.isnan(cell.test.value):
            found.setdefault(cell.pooling, {})[int(cell.layers)] = cell
    return found
