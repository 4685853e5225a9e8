"""The `tfidf` control, against scikit-learn's logistic regression on the sparse weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import layerprobe
from layerprobe.evaluation.tfidf import tfidf_vectors
from tests.support.user_data import NOUNS


def cued(count, seed=0):
    """A text's label is the order of two of its words, for nine texts in ten."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    cues = np.where(labels ^ (rng.random(count) < 0.1), "man bites", "bites man")
    texts = [" ".join([*rng.choice(NOUNS, 2), cue, *rng.choice(NOUNS, 2)]) for cue in cues]
    return pd.DataFrame({"text": texts, "label": labels})


def sparse_weights(training, texts):
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    return vectorizer.fit(training).transform(texts).toarray()


SPLITS = ["train"] * 200 + ["dev"] * 50 + ["test"] * 100
TABLE = cued(350).assign(split=SPLITS)


def test_the_reduction_keeps_the_products_with_training_texts():
    texts = TABLE["text"].tolist()
    (found,), expected = (
        tfidf_vectors(texts, np.arange(200), None),
        sparse_weights(texts[:200], texts),
    )
    products = found @ found[:200].T
    np.testing.assert_allclose(products / products[0, 0], expected @ expected[:200].T, atol=1e-3)


def test_other_texts_than_the_training_ones_change_nothing():
    texts = TABLE["text"].tolist()
    (found,) = tfidf_vectors(texts, np.arange(200), None)
    (other,) = tfidf_vectors([*texts[:300], *["man zebra"] * 50], np.arange(200), None)
    np.testing.assert_array_equal(found[:300], other[:300])


def test_it_scores_as_the_sparse_weights_do_on_the_task_and_on_a_target():
    target = cued(100, seed=1).assign(label=lambda frame: 1 - frame["label"])
    results = layerprobe.sweep(
        "random-vectors", tasks=TABLE, test_on=target, controls="tfidf,majority"
    )
    x = sparse_weights(TABLE["text"][:200], [*TABLE["text"], *target["text"]])
    model = LogisticRegression(C=3).fit(x[:200], TABLE["label"][:200])
    expected = model.score(x[250:350], TABLE["label"][250:]), model.score(x[350:], target["label"])
    assert results.scores("tfidf_acc").iloc[0].tolist() == pytest.approx(
        100 * np.array(expected), abs=6
    )
    assert results.scores().iloc[0, 0] < 70 < 100 * expected[0]  # a mean of words has no order


@pytest.mark.parametrize("protocol", ["logistic", "senteval-fast"])
def test_it_is_cross_validated_once_for_all_encoders(protocol, computed):
    encoders = ["random-vectors", "random-vectors@init_seed=2"]
    results = layerprobe.sweep(encoders, tasks=cued(150), controls="tfidf", protocol=protocol)
    first, second = results.scores("tfidf_acc").iloc[:, 0]
    assert first == second > 72
    assert len(list((results.path / "cells").glob("*.json"))) == 3


def test_texts_without_a_common_word_score_as_chance():
    frame = TABLE.assign(text=[f"w{row}" for row in range(350)])
    results = layerprobe.sweep("random-vectors", tasks=frame, controls="tfidf,majority")
    assert results.scores("tfidf_acc").iloc[0, 0] == results.scores("majority_acc").iloc[0, 0]
