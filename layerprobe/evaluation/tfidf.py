"""Computes the vectors of the `tfidf` control, which know only a text's words and word pairs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.core.scratch import allocate_vectors

WIDTH = 1024
"""The most dimensions that a vector has."""
_MOST_TERMS, _MOST_DECOMPOSED_TEXTS, _TEXTS_AT_ONCE = 50_000, 20_000, 8192
_LENGTH = 4  # of a vector. SentEval's optimiser stops too early on unit vectors.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Chinese characters
_WORD = rf"[^\W{_UNSPACED}]+|\S"


def tfidf_vectors(
    texts: Sequence[str], training: Ints, scratch: Path | None
) -> NDArray[np.float32]:
    """Return (1, texts, width) vectors of TF-IDF weights, fitted on the `training` texts alone.

    Probes take dense vectors, so the weights are projected on their top singular vectors. `scratch`
    takes the result if it does not fit in memory.
    """
    from scipy.fft import dct
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.utils.extmath import randomized_svd

    vectorizer = TfidfVectorizer(
        token_pattern=_WORD,
        ngram_range=(1, 2),
        min_df=2,
        max_features=_MOST_TERMS,
        sublinear_tf=True,
        dtype=np.float32,
    )
    # Sorted, so that the order of the file changes nothing.
    fitted_on = sorted(texts[row] for row in training)
    try:
        weights = vectorizer.fit_transform(fitted_on)
    except ValueError:  # no word is in two training texts
        return np.zeros((1, len(texts), 1), np.float32)
    sample = weights[np.random.RandomState(0).permutation(len(training))[:_MOST_DECOMPOSED_TEXTS]]
    _, sizes, axes = randomized_svd(sample, min(WIDTH, *sample.shape), n_iter=2, random_state=0)
    # This rotation keeps all distances, and gives the dimensions similar variances. A probe that
    # standardises would otherwise stretch the weakest axes, which are mostly noise.
    projection = _LENGTH * dct(axes[sizes > 1e-4 * sizes[0]].T, type=4, norm="ortho")
    vectors = allocate_vectors((1, len(texts), projection.shape[1]), scratch)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = slice(start, start + _TEXTS_AT_ONCE)
        vectors[0, some] = vectorizer.transform(texts[some]) @ projection
    return vectors
