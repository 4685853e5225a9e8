import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler, normalize

from layerprobe import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.pooling.variants import parse_variants

ANATOMY = LayerSpec({"0": 3, "1": 3, "output": 6}, {"output": "sentence"}, "max")


def variants(layers, pooling, **options):
    return parse_variants(layers, pooling, ANATOMY, PoolingOptions(**options))


def test_layers_are_pooled_and_then_combined_in_the_order_written():
    values = {("0", "mean"): 1.0, ("0", "max"): 2.0, ("1", "mean"): 3.0, ("1", "max"): 6.0}
    joined, averaged = variants("concat:1+0,avg:all", "mean+max")
    pooled = {i: torch.full((1, 3), values[i.layer, i.pooling]) for i in joined.pooled_layers}
    assert joined.assemble(pooled)[0, ::3].tolist() == [3, 6, 1, 2]
    assert averaged.assemble(pooled)[0, ::3].tolist() == [2, 4]
    assert (joined.width, averaged.width) == (12, 6)


def test_a_sentence_layer_goes_once_and_without_a_pooling():
    found = variants("1,output,concat:1+output", "mean,max,min/l2")
    labels = [each.pooling.label for each in found]
    assert labels == ["mean", "max", "min/l2", "none", "none/l2", "mean", "max", "min/l2"]
    assert [each.pooling.label for each in variants("all", None)] == ["max", "max"]


@pytest.mark.parametrize(
    ("layers", "pooling", "message"),
    [
        ("avg:1+output", "mean", "1 is 3 wide, output is 6 wide"),
        ("mix:1+output", "mean", "Use concat:"),
        ("1", "none", "has a vector for each token"),
    ],
)
def test_impossible_variants_are_explained(layers, pooling, message):
    with pytest.raises(LayerprobeError, match=message):
        variants(layers, pooling)


def test_steps_act_on_each_layer_and_are_fitted_on_the_given_rows_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("layerprobe.pooling.variants.BLOCK_VALUES", 100)
    (tmp_path / "counts").write_text("a 1")
    (variant,) = variants("avg:all", "sif+max/standardize/l2", word_counts=tmp_path / "counts")
    raw = np.random.default_rng(0).normal(2, 1, (50, 12)).astype(np.float32)
    raw[:, 4] = 7  # a constant feature must not become NaN
    training, layers = np.arange(5, 35), []
    for layer in np.split(raw.astype(np.float64), 2, 1):
        top = np.linalg.svd(layer[training, :3])[2][:1]
        layer[:, :3] -= layer[:, :3] @ top.T @ top
        layers.append(normalize(StandardScaler().fit(layer[training]).transform(layer)))
    found = np.empty((50, variant.width), np.float32)
    variant.finish(raw, training, found)
    np.testing.assert_allclose(found, np.mean(layers, 0), atol=1e-5)


def test_a_row_without_tokens_stays_zeros():
    raw, found = np.array([[1, 2, 3], [0, 0, 0], [2, 5, 1]], "f4"), np.empty((3, 3), "f4")
    variants("0", "mean/standardize")[0].finish(raw, np.arange(3), found)
    assert found.any(1).tolist() == [True, False, True]
