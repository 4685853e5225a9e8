"""The paired tests among many variants, against a plain version and where the truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from layerprobe.analysis import comparison
from layerprobe.analysis.comparison import MANY_VARIANTS, PairedTests, compare_with_chosen
from layerprobe.metrics.resampling import Draws

EXAMPLES = 200


def accuracies(right, rng, resamples=500):
    """The draws of each row of (variants, examples) hits."""
    counts = rng.multinomial(EXAMPLES, np.full(EXAMPLES, 1 / EXAMPLES), resamples)
    values = right @ np.vstack([np.ones(EXAMPLES), counts]).T * (100 / EXAMPLES)
    return [Draws(row, 100 / EXAMPLES) for row in values]


def equal_variants(rng, count):
    """They find the same examples hard."""
    return rng.random((count, EXAMPLES)) < rng.beta(4, 1, EXAMPLES)


@pytest.mark.parametrize("references", [None, [70], [3, 70]])
def test_intervals_are_those_of_a_plain_max_t(references):
    rng = np.random.default_rng(0)
    draws = accuracies(equal_variants(rng, 80), rng)
    noise = [drawn.values[1:] - drawn.values[0] for drawn in draws]
    pairs = [(a, b) for a in references or range(80) for b in range(80) if a != b]
    errors = {(a, b): np.sqrt(np.mean((noise[a] - noise[b]) ** 2) + 0.5**2) for a, b in pairs}
    largest = np.max([abs(noise[a] - noise[b]) / errors[a, b] for a, b in pairs], 0)
    margin = 0.5 + np.quantile(largest, 0.95, method="higher") * errors[70, 9]
    gap = PairedTests(draws, references).gap(70, 9)
    assert gap.high - gap.value == pytest.approx(margin, rel=1e-5)


def test_a_pair_that_the_correction_does_not_cover_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="does not cover"):
        PairedTests(accuracies(equal_variants(rng, 3), rng), [0]).gap(1, 2)


def test_of_270_equal_variants_one_differs_from_the_chosen_at_most_5_percent_of_the_time():
    rng, trials, alarms = np.random.default_rng(0), 200, 0
    for _ in range(trials):
        tests = PairedTests(accuracies(equal_variants(rng, 270), rng), [0])
        alarms += any(tests.gap(0, other).significant for other in range(1, 270))
    print(f"270 variants: {alarms / trials:.1%}")
    assert alarms / trials <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize(
    ("count", "dev", "folds", "all_pairs"),
    [
        (MANY_VARIANTS + 1, 80.0, [], False),
        (MANY_VARIANTS, 80.0, [], True),
        (MANY_VARIANTS + 1, None, [], True),
        (MANY_VARIANTS + 1, 80.0, ["devacc:fold-0"], True),
    ],
)
def test_all_pairs_count_if_the_choice_saw_the_test_rows(count, dev, folds, all_pairs, monkeypatch):
    monkeypatch.setattr(comparison, "compare", lambda cells, chosen: chosen)
    cells = [SimpleNamespace(dev=dev, folds=folds)] * count
    assert (compare_with_chosen(cells, cells[:1]) is None) == all_pairs
