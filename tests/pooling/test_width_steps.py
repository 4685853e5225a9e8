"""The steps /dimN and /whiten, against scikit-learn's PCA and plain NumPy."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from layerprobe import LayerprobeError
from layerprobe.analysis.sizes import bytes_per_vector
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.pooling.dominance import dominance
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.pooling.variants import parse_variants
from layerprobe.pooling.whitening import fit_whitening, whiten, whitening_notes
from layerprobe.trained.steps import saved_step_bytes, step_arrays

LAYERS = LayerSpec(
    {"0": 6, "1": 6, "1.heads": 6, "output": 10}, {"output": "sentence"}, head_counts={"1.heads": 2}
)


def variant_of(layers, pooling, layer_spec=LAYERS, **options):
    (variant,) = parse_variants(layers, pooling, layer_spec, PoolingOptions(**options))
    return variant


def correlated(rng, rows, width):
    """Vectors off the origin, whose principal components have clearly different variances."""
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    spread = rng.normal(size=(rows, width)) * np.geomspace(3, 0.3, width)
    return (spread @ rotation + rng.normal(size=width)).astype(np.float32)


def pca(training, components):
    return PCA(components, whiten=True, svd_solver="full").fit(training.astype(float))


def whitened(training, vectors, blocks=1):
    parameters = fit_whitening(torch.from_numpy(training).chunk(blocks))
    return whiten(torch.from_numpy(vectors), **parameters).numpy()


@given(st.integers(0, 2**16), st.integers(2, 60), st.integers(1, 24), st.integers(1, 5))
def test_whitening_is_scikit_learns_pca_in_any_shape_and_order(seed, rows, width, blocks):
    rng = np.random.default_rng(seed)
    vectors = correlated(rng, rows + 10, width)
    training, rank = vectors[:rows], min(rows - 1, width)
    fitted, found = pca(training, rank), whitened(training, vectors, blocks)
    # With about as many rows as dimensions, the last component may have next to no variance.
    clear = int((fitted.explained_variance_ > 1e-3).sum())
    expected = fitted.transform(vectors.astype(float))[:, :clear]
    np.testing.assert_allclose(found[:, :clear], expected, atol=1e-3)  # and so with the same signs
    assert found.shape == vectors.shape and not found[:, rank:].any()
    np.testing.assert_allclose(whitened(rng.permutation(training), vectors), found, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_layer_norms_null_direction_is_not_amplified(dtype):
    rng = np.random.default_rng(0)
    gain, shift = (torch.from_numpy(rng.uniform(0.5, 1.5, 16)).float() for _ in range(2))
    exact = torch.layer_norm(torch.from_numpy(correlated(rng, 500, 16)), [16], gain, shift - 1)
    rounded = exact.to(dtype).float().numpy()
    found = whitened(rounded, exact.numpy())
    assert not found[:, 15].any()
    np.testing.assert_allclose(found[:, :15], pca(rounded, 15).transform(exact.double()), atol=1e-3)


def test_a_huge_dimension_or_mean_hides_no_direction():
    vectors = correlated(np.random.default_rng(0), 300, 8)
    vectors[:, 2] *= 1e4
    vectors[:, 5] += 300
    np.testing.assert_allclose(np.cov(whitened(vectors, vectors).T), np.eye(8), atol=1e-3)


@pytest.mark.parametrize("rows", [1, 5])
def test_equal_vectors_give_zeros_and_a_note(rows):
    same = torch.full((rows, 4), 0.1)
    parameters = fit_whitening([same])
    assert not whiten(same + 1, **parameters).any()
    assert "vary in only 0 directions" in whitening_notes(parameters, False)[0]


def test_the_note_on_float16_gives_the_share_of_variance_that_rounding_has():
    rng = np.random.default_rng(0)
    exact = (rng.uniform(1, 2, 64) + rng.normal(0, 0.002, (2000, 64))).astype(np.float32)
    rounded = exact.astype(np.float16).astype(np.float32)
    share = np.mean((whitened(rounded, rounded) - whitened(rounded, exact)) ** 2)
    parameters = fit_whitening([torch.from_numpy(rounded)])
    (note,) = whitening_notes(parameters, True)
    assert float(re.search(r"([0-9.]+)%", note)[1]) == pytest.approx(100 * share, rel=0.25)
    assert not whitening_notes(parameters, False)


@pytest.mark.parametrize(
    ("layers", "join"),
    [("avg:0+1", lambda x: np.mean(x, 0)), ("concat:0+1", np.hstack), ("mix:0+1", np.hstack)],
)
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("dim4", lambda x, rows: x[:, :4]),
        ("dim4/l2", lambda x, rows: normalize(x[:, :4])),
        ("l2/dim4", lambda x, rows: normalize(x)[:, :4]),
        ("whiten/dim4", lambda x, rows: pca(x[rows], 4).transform(x)),
        ("dim4/whiten", lambda x, rows: pca(x[rows, :4], 4).transform(x[:, :4])),
        ("whiten/l2/dim4", lambda x, rows: normalize(pca(x[rows], 6).transform(x))[:, :4]),
    ],
)
def test_steps_narrow_each_layer_before_layers_are_combined(layers, join, steps, expected):
    rng, training = np.random.default_rng(0), np.arange(5, 45)
    pooled = [correlated(rng, 50, 6) for _ in range(2)]
    variant = variant_of(layers, f"mean/{steps}")
    raw = variant.assemble(dict(zip(variant.pooled_layers, map(torch.tensor, pooled), strict=True)))
    found = np.empty((50, variant.width), np.float32)
    assert raw.shape[1] == variant.raw_width
    variant.finish(raw.numpy(), training, found)
    np.testing.assert_allclose(found, join([expected(x, training) for x in pooled]), atol=1e-4)


def test_only_the_components_that_are_used_are_saved():
    variant = variant_of("0", "mean/whiten/dim8", LayerSpec({"0": 64}))
    raw = correlated(np.random.default_rng(0), 80, 64)
    arrays = step_arrays(variant.fit(raw, np.arange(80)))
    assert arrays["step.0.matrix"].shape == (64, 8)
    size = sum(array.nbytes for array in arrays.values())
    assert size <= saved_step_bytes(variant) <= 1.25 * size


@pytest.mark.parametrize(
    ("layers", "pooling", "width"),
    [
        ("1", "mean+max", 12),
        ("1", "sif+max/dim7", 7),
        ("1", "max+sif", 12),
        ("1.head0", "mean", 3),
        ("avg:1+output", "mean/dim5", 5),
        ("concat:all", "mean/whiten/dim2", 4),
        ("mix:all", "mean/dim2", 2),
        ("output", "none/dim8", 8),
    ],
)
def test_sizes_follow_from_labels(layers, pooling, width, tmp_path):
    assert bytes_per_vector(layers, pooling, LAYERS) == 4 * width
    assert bytes_per_vector(layers, "a-lost-plugin", LAYERS) is None
    assert not (tmp_path / "downloads").exists()


@pytest.mark.parametrize(
    ("layers", "pooling", "message"),
    [
        ("1", "mean/dim7", "/dim7 asks for 7 dimensions, but .* layer 1 have only 6"),
        ("concat:output+1", "mean/whiten/dim7", "layer 1 have only 6"),
        ("1.head1", "mean/dim4", "layer 1.head1 have only 3"),
        ("1", "mean/dim2/l2/dim3", "have only 2"),
        *(("1", f"mean/{step}", "mean/dim128") for step in ("dim", "dim0", "dim-1", "dimN")),
    ],
)
def test_impossible_widths_are_named(layers, pooling, message):
    with pytest.raises(LayerprobeError, match=message):
        variant_of(layers, pooling)


def test_a_dimension_that_is_dropped_or_whitened_does_not_dominate(tmp_path):
    (tmp_path / "counts").write_text("a 1")
    raw = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
    raw[:, 20] *= 100
    for pooling, dominates in {"sif/dim21": True, "sif/dim20": False, "mean/whiten": False}.items():
        variant = variant_of("0", pooling, LayerSpec({"0": 32}), word_counts=tmp_path / "counts")
        assert ("dimension" in dominance(variant, lambda layer: 0, raw)) == dominates
