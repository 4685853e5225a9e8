"""Two encoders layer by layer: which layers are paired, and the correction over those gaps."""

import numpy as np
import pytest

from layerprobe.analysis.comparison import PairedTests
from layerprobe.analysis.layer_gaps import matching_layers
from tests.analysis.test_many_variants import accuracies, equal_variants


@pytest.mark.parametrize(
    ("first", "second", "depths", "expected"),
    [
        ([0, 1, 3], [1, 2, 3], (3, 3), [(1, 1), (3, 3)]),
        (range(4), range(7), (3, 6), [(0, 0), (1, 2), (2, 4), (3, 6)]),
        (range(7), range(4), (6, 3), [(0, 0), (2, 1), (4, 2), (6, 3)]),
        (range(3), range(6), (2, 5), [(0, 0), (1, 2), (2, 5)]),  # 2.5 goes to the earlier
        ([2, 4], [2, 4], (6, 12), [(2, 4)]),  # nothing near layer 8 of 12 was scored
        ([1], [3], (2, 4), []),  # it lies half-way to the next layer
        ([1, 2], [0], (2, 0), [(1, 0), (2, 0)]),
    ],
)
def test_layers_are_matched_by_their_share_of_the_depth(first, second, depths, expected):
    assert matching_layers(first, second, *depths) == expected


def test_a_list_of_pairs_gives_narrower_intervals_and_covers_no_other():
    rng = np.random.default_rng(0)
    draws = accuracies(equal_variants(rng, 20), rng)
    listed = PairedTests(draws, pairs=[(i, 10 + i) for i in range(10)])
    assert listed.gap(3, 13).high < PairedTests(draws).gap(3, 13).high
    assert listed.gap(13, 3).high == pytest.approx(-listed.gap(3, 13).low)
    with pytest.raises(ValueError, match="does not cover"):
        listed.gap(3, 14)


def test_equal_encoders_differ_at_some_layer_at_most_5_percent_of_the_time():
    rng, trials, alarms = np.random.default_rng(0), 200, 0
    pairs = [(layer, 33 + layer) for layer in range(33)]
    for _ in range(trials):
        tests = PairedTests(accuracies(equal_variants(rng, 66), rng, 300), pairs=pairs)
        alarms += any(tests.gap(*pair).significant for pair in pairs)
    print(f"33 layers: {alarms / trials:.1%}")
    assert alarms / trials <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / trials)
