import numpy as np
import pytest
from scipy import stats

from layerprobe.analysis.cka import gram_of


def hsic(x, y):
    """Song et al. 2012, equation 5."""
    n, (k, m) = len(x), ((vectors @ vectors.T) * (1 - np.eye(len(x))) for vectors in (x, y))
    return np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)


def cka(x, y):
    a, b = (gram_of(vectors.astype(np.float32)).astype(float) for vectors in (x, y))
    return a @ b / np.sqrt((a @ a) * (b @ b))


def test_cka_is_the_unbiased_estimator():
    x, noise = np.random.default_rng(0).normal(size=(2, 200, 500))
    y = x + noise + 3
    assert cka(x, y) == pytest.approx(hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)), abs=1e-4)
    assert cka(x, 1e4 * x @ stats.ortho_group.rvs(500, random_state=0)) == pytest.approx(
        1, abs=1e-4
    )
    assert abs(cka(x, noise)) < 0.03
    assert not gram_of(np.full((9, 4), 0.1, np.float32)).any()
