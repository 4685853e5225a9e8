"""Computes the `tfidf` control, which knows only a text's words: as vectors, or for a search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.core.scratch import allocate_vectors
from layerprobe.evaluation.cosines import DOCUMENTS_AT_ONCE, CosineBlock, query_slices

WIDTH = 1024
"""The most dimensions that a vector has."""
_MOST_TERMS, _MOST_DECOMPOSED_TEXTS, _TEXTS_AT_ONCE = 50_000, 20_000, 8192
_LENGTH = 4  # of a vector. SentEval's optimiser stops too early on unit vectors.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Chinese characters
_WORD = rf"[^\W{_UNSPACED}]+|\S"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents, and the vowel signs of Indic scripts
# Without punctuation: a question mark is rare in documents, and would count as a telling word.
_SEARCH_WORD = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|[{_UNSPACED}]"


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


def tfidf_cosines(queries: Sequence[str], documents: Sequence[str]) -> Iterator[CosineBlock]:
    """Yield the cosines of sparse TF-IDF weights, fitted on the documents and all their words."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(token_pattern=_SEARCH_WORD, sublinear_tf=True)
    try:
        of_documents, of_queries = (
            vectorizer.fit_transform(documents),
            vectorizer.transform(queries),
        )
    except ValueError:  # no document has a word
        of_documents, of_queries = csr_array((len(documents), 1)), csr_array((len(queries), 1))
    for start in range(0, len(documents), DOCUMENTS_AT_ONCE):
        by_word = of_documents[start : start + DOCUMENTS_AT_ONCE].T.tocsr()
        positions = start + np.arange(by_word.shape[1])
        for some in query_slices(len(queries), len(positions)):
            cosines = torch.from_numpy((of_queries[some] @ by_word).toarray())
            yield CosineBlock(0, some, positions, cosines.float())
