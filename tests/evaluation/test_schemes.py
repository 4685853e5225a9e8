import numpy as np
import pytest
from scipy import stats

from layerprobe import LayerprobeError
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.probes.ranker import _rank


def outcome(task, vectors, labels, splits, classes=()):
    text = [f"sentence {i}" for i in range(len(vectors))]
    arrays = np.array(labels), np.array(splits), np.arange(len(labels))
    examples = Examples(catalogue()[task], "synthetic", text, list(classes), *arrays)
    (found,) = evaluate(np.array([vectors], np.float32), examples, PROTOCOLS["senteval"], 1)
    return found


def test_a_zero_vector_has_cosine_0_and_is_counted():
    vectors = [[0, 0], [1, 0], [1, 0], [1, 0], [1, 0], [1, 1]]
    found = outcome("STS13", vectors, [0.0, 5.0, 2.0], ["FNWN"] * 3)
    assert found.metrics["pearson_all"] == pytest.approx(
        100 * stats.pearsonr([0, 1, 0.5**0.5], [0, 5, 2])[0]
    )
    assert found.notes == ["1 pair(s) have a zero vector, and so a cosine of 0"]


def test_constant_scores_are_undefined_not_zero():
    found = outcome("STS13", np.zeros((6, 2)), [0.0, 5.0, 2.0], ["FNWN"] * 3)
    assert np.isnan(list(found.metrics.values())).all()
    assert "undefined" in found.notes[1]


def test_the_three_aggregations_differ_as_they_should():
    rng = np.random.default_rng(0)
    vectors, gold = rng.normal(size=(60, 4)), rng.uniform(0, 5, 30)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = (unit[::2] * unit[1::2]).sum(1)
    a, b, both = (100 * stats.spearmanr(cosines[s], gold[s])[0] for s in np.s_[:10, 10:, :])
    found = outcome("STS13", vectors, gold, ["a"] * 10 + ["b"] * 20).metrics
    names = [f"spearman{end}" for end in (":a", "_mean", "_wmean", "_all")]
    assert [found[name] for name in names] == pytest.approx([a, (a + b) / 2, (a + 2 * b) / 3, both])
    found = outcome("STSBenchmark-cosine", vectors, gold, ["dev"] * 10 + ["test"] * 20).metrics
    assert (found["devspearman"], found["spearman"]) == pytest.approx((a, b))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_features_must_be_finite(bad):
    with pytest.raises(LayerprobeError, match=r"'sentence 1' holds NaN or infinite"):
        outcome("STS13", [[1, 0], [bad, 0]], [1.0], ["FNWN"])


def test_a_class_too_small_for_the_folds_is_named():
    with pytest.raises(LayerprobeError, match="Class 'rare' of CR has 1 training example"):
        outcome("CR", np.ones((50, 2)), [0] * 49 + [1], ["all"] * 50, ["common", "rare"])


def test_tied_scores_rank_at_chance_not_first():
    assert _rank(np.zeros((4, 4), np.float32), np.arange(4)).tolist() == [0, 1, 2, 3]
